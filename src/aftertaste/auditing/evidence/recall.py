"""Finding the longest span of a text that the model would write word for word."""

import math
from typing import NamedTuple

import numpy as np

from aftertaste.syntax import Kind
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import ends_new_ngram

MIN_PROBABILITY = 0.01


class Recall(NamedTuple):
    """A span of a text's characters, and the joint log-probability of its tokens."""

    tokens: int
    """The number of new tokens. Whitespace and repeated trigrams are left out as too easy."""
    log_prob: float
    start: int
    end: int


def longest_recall(trace: Trace, span: slice) -> Recall:
    """Return the part of `span` with the most new tokens and at least `MIN_PROBABILITY`.

    If not even one token is that likely, return the best single token.
    """
    is_new = ends_new_ngram(trace.sequence, 3) & (trace.kinds != Kind.WHITESPACE)
    total_new = np.append(0, np.cumsum(is_new[span]))
    total_nll = np.append(0, np.cumsum(-trace.log_prob[span].astype(float).clip(-1e4, 0)))
    max_nll = -math.log(MIN_PROBABILITY)
    starts = np.arange(len(total_nll) - 1)
    ends = np.maximum(total_nll.searchsorted(total_nll[:-1] + max_nll, "right") - 1, starts + 1)
    nll, new = total_nll[ends] - total_nll[starts], total_new[ends] - total_new[starts]
    best = np.lexsort((nll, -new, nll > max_nll))[0]
    offsets = trace.offsets[span]
    characters = int(offsets[best, 0]), int(offsets[ends[best] - 1, 1])
    return Recall(int(new[best]), -float(nll[best]), *characters)
