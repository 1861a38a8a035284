"""The label-free scores that an audit tests: one for each kind of memorisation.

`summary.json` records the versioned names in `FORMULAS`. A name never changes its meaning, so a
changed formula needs the next number.
"""

from dataclasses import replace

import numpy as np

from aftertaste.attacks import default_formula, label_free
from aftertaste.auditing.inputs.units import Unit
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import ends_new_ngram, prior_nll, repeated_exposure_term
from aftertaste.tracing.statistics import STANDARD_STATISTICS

FORMULAS = {
    "either": default_formula().name,
    "once": "audit_once/1",
    "often": "audit_often/1",
    "fine-tuned": "audit_fine_tuned/1",
    "background": "audit_once_window/1",
}
"""The columns of `audit_scores`, each with its formula's name."""
EITHER, ONCE, OFTEN, FINE_TUNED, ONCE_IN_WINDOW = range(len(FORMULAS))
MEMORISATION_KINDS = tuple(FORMULAS)[:ONCE_IN_WINDOW]
"""The columns that score the whole text. `verdicts.csv` names one of them under `memory`."""

WINDOW_TOKENS = 95
"""How many tokens are compared with the background, since scores depend on the text's length."""
# Thresholds on a token's NLL with no context, in nats.
_UNCOMMON, _RARE, _RAREST = 11, 13, 14
_RAREST_WEIGHT = 0.23


def audit_scores(trace: Trace, span: slice, unit: Unit) -> np.ndarray:
    """Return each score in `FORMULAS` for the tokens in `span`. Earlier tokens are only context."""
    part, window = slice_trace(trace, span), _window(unit, span)
    new_token, new_trigram = (ends_new_ngram(trace.sequence, n) for n in (1, 3))
    once = _seen_once(part, new_trigram[span])
    # Fine-tuning makes rare tokens that its data lacks less likely, even with no context.
    prior = prior_nll(part)
    rarest = new_token[span] @ (prior - _RAREST).clip(min=0)
    uncommon = new_token[span] @ (1.0 * (prior > _UNCOMMON))
    fine_tuned = once - _RAREST_WEIGHT * np.log((3 + rarest) / (3 + uncommon))
    often = repeated_exposure_term(part, new_trigram[span])
    once_in_window = _seen_once(slice_trace(trace, window), new_trigram[window])
    return np.array([label_free(part), once, often, fine_tuned, once_in_window])


def slice_trace(trace: Trace, span: slice) -> Trace:
    """Return the trace of the tokens in `span`, still conditioned on the tokens before them."""
    if span.stop - span.start == len(trace.offsets):
        return trace
    arrays = "offsets", "kinds", "weights", *STANDARD_STATISTICS
    sliced = {name: getattr(trace, name)[span] for name in arrays}
    start, end = sliced["offsets"][0, 0], sliced["offsets"][-1, 1]
    sliced["offsets"] = sliced["offsets"] - start
    sequence = trace.sequence[span.start : span.stop + 1]
    return replace(trace, text=trace.text[start:end], sequence=sequence, **sliced)


def _seen_once(trace: Trace, counted: np.ndarray) -> float:
    """Return the log ratio of expected to observed NLL, which is near 0 on any unseen text.

    Rare tokens are upweighted, because a single exposure shows most there.
    """
    weights = counted * trace.distance * (1 + 2 * (prior_nll(trace) - _RARE).clip(min=0))
    return np.log((20 - weights @ trace.mean) / (20 - weights @ trace.log_prob))


def _window(unit: Unit, span: slice) -> slice:
    """Return the first tokens of a function or a solution, or the middle tokens of a whole file.

    A file's start is avoided because it is mostly boilerplate.
    """
    start = span.start
    if not start and unit.function is None:
        start = max(span.stop - WINDOW_TOKENS, 0) // 2
    return slice(start, min(start + WINDOW_TOKENS, span.stop))
