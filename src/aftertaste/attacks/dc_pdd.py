"""DC-PDD, which calibrates token probabilities by the tokens' frequencies in a corpus."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np

from aftertaste._util.errors import notice
from aftertaste.attacks.base import Between, attack
from aftertaste.attacks.context import Context
from aftertaste.corpus import read
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import ends_new_ngram


@attack(needs=["frequency_corpus"], cites="Zhang et al., arXiv 2409.14781")
def dc_pdd(
    traces: Sequence[Trace], context: Context, *, cap: Annotated[float, Between(0)] = 0.01
) -> list[float]:
    """Score how much probability the model gives to rare tokens at their first occurrence.

    Common tokens are likely in any file, so they count for less.
    """
    log_frequency = context.once("log_frequencies", lambda: _log_frequencies(context))
    return [divergence(trace, log_frequency, cap) for trace in traces]


def divergence(trace: Trace, log_frequency: np.ndarray, cap: float) -> float:
    """Return the mean of min(cap, −probability × log frequency) over tokens' first occurrences."""
    first = ends_new_ngram(trace.sequence, 1)
    terms = -np.exp(trace.log_prob[first]) * log_frequency[trace.ids[first]]
    return float(np.minimum(terms, cap).mean())


def _log_frequencies(context: Context) -> np.ndarray:
    """Return each token's log frequency in the corpus, with add-one smoothing."""
    files = context.frequency_corpus
    if files is None:
        notice("dc_pdd counts tokens in Python's standard library; see --frequency-corpus.")
        files = read(sorted(Path(os.__file__).parent.glob("*.py")))
    counts = np.ones(context.info.vocabulary)
    for file in files:
        if not file.problem:
            ids = context.encode(file.content)
            np.add.at(counts, ids[ids < len(counts)], 1)
    return np.log(counts / counts.sum())
