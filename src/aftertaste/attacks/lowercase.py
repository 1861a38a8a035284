"""Calibration by the same text in lower case."""

from collections.abc import Sequence

import numpy as np

from aftertaste.attacks.context import Context
from aftertaste.attacks.record import attack, passes
from aftertaste.attacks.tokens import loss_ratio
from aftertaste.tracing import Trace


@attack(cost=passes(2), cites="Carlini et al., arXiv 2012.07805")
def lowercase(traces: Sequence[Trace], context: Context) -> np.ndarray:
    """The loss of the text in lower case, over its own: a model remembers the exact spelling.

    A text without capitals scores 1.
    """
    cased = [i for i, trace in enumerate(traces) if trace.text != trace.text.lower()]
    # In lower case, the same text may take more tokens than a file gets.
    most = 16 * context.tracer.max_tokens
    lowered = context.log_probs(context.encode(traces[i].text.lower(), most) for i in cased)
    scores = np.ones(len(traces))
    for i, log_prob in zip(cased, lowered, strict=True):
        scores[i] = loss_ratio(log_prob.mean(), traces[i].log_prob.mean())
    return scores
