"""Calibration by a second model, which cancels how hard the text is anyway."""

from collections.abc import Sequence

import numpy as np

from aftertaste.attacks.context import Context
from aftertaste.attacks.record import attack, passes
from aftertaste.attacks.tokens import loss_ratio
from aftertaste.corpus import SourceFile
from aftertaste.tracing import Trace


@attack(cost=passes(2), needs=["reference_model"], cites="Watson et al., arXiv 2111.08440")
def reference(traces: Sequence[Trace], context: Context) -> np.ndarray:
    """How much likelier the text is than the second model finds it."""
    own, theirs = mean_log_probs(traces, context)
    return own - theirs


@attack(cost=passes(2), needs=["reference_model"], cites="Carlini et al., arXiv 2012.07805")
def reference_ratio(traces: Sequence[Trace], context: Context) -> list[float]:
    """The second model's loss over this one's. Unlike their difference, it grows on easy text."""
    return [loss_ratio(theirs, own) for own, theirs in mean_log_probs(traces, context).T]


def mean_log_probs(traces: Sequence[Trace], context: Context) -> np.ndarray:
    """A row for each model: mean ℓ for each token, or for each byte if their tokenizers differ."""
    other = context.reference
    if context.shares_tokenizer(other):
        theirs = other.log_probs_of(traces)
        return np.array([[t.log_prob.mean() for t in traces], [each.mean() for each in theirs]])
    # The other tokenizer may need many more tokens for the same text.
    texts = (SourceFile("", trace.text, trace.language) for trace in traces)
    retraced = other.traces(texts, max_tokens=16 * context.tracer.max_tokens)
    return np.array([[_per_byte(trace) for trace in side] for side in (traces, retraced)])


def _per_byte(trace: Trace | None) -> float:
    if trace is None:
        return np.nan
    scored = trace.text[trace.offsets[0, 0] :]
    return float(trace.log_prob.sum()) / max(len(scored.encode("utf-8", "replace")), 1)
