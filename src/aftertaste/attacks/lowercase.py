"""The lowercase attack, which calibrates a file against the same text in lower case."""

from collections.abc import Sequence

import numpy as np

from aftertaste.attacks.base import attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.tokens import loss_ratio
from aftertaste.tracing import Trace


@attack(cost=passes(2), cites="Carlini et al., arXiv 2012.07805")
def lowercase(traces: Sequence[Trace], context: Context) -> np.ndarray:
    """Return the loss of the lower-cased text divided by the loss of the original.

    A model memorises the exact spelling. A text without capitals scores 1.
    """
    cased = [i for i, trace in enumerate(traces) if trace.text != trace.text.lower()]
    # In lower case, the same text may take more than --max-tokens tokens.
    max_tokens = 16 * context.tracer.max_tokens
    lowered = context.log_probs(context.encode(traces[i].text.lower(), max_tokens) for i in cased)
    scores = np.ones(len(traces))
    for i, log_prob in zip(cased, lowered, strict=True):
        scores[i] = loss_ratio(log_prob.mean(), traces[i].log_prob.mean())
    return scores
