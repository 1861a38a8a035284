"""Our label-free score: one pass, no labels, one formula for every model.

A model remembers in two ways. A file that it saw once surprises it less than it expects to be
surprised. A file that it saw many times surprises it far less than the file's tokens would out of
context. The score has a term for each.

Run records name this formula and stored detectors hold weights for its terms, so it never changes.
A better one gets the next number, and becomes `DEFAULT_FORMULA`.
"""

import numpy as np

from aftertaste.attacks.record import attack
from aftertaste.attacks.tokens import ends_new_ngram
from aftertaste.tracing import Trace

DEFAULT_FORMULA = "label_free/1"
"""The attack that gives `membership_score` when there is no detector."""
OFTEN_WEIGHT = 0.5
# Surprise with no context, in nats: where a token counts as rare, and the most that is believed.
RARE_PRIOR_SURPRISE, MOST_PRIOR_SURPRISE = 12.0, 20.0


@attack(name="label_free/1", cites="Aftertaste")
def label_free_1(trace: Trace) -> float:
    """Both terms leave out tokens that the file has already spelled out: any model can copy."""
    new = ends_new_ngram(trace.sequence, 3)
    return seen_once(trace, new * token_weights(trace)) + OFTEN_WEIGHT * seen_often(trace, new)


def label_free_terms(trace: Trace) -> np.ndarray:
    """For `fit` to weigh anew. Rare tokens don't tell more in every model, hence the third term."""
    new = ends_new_ngram(trace.sequence, 3)
    once, evenly = (seen_once(trace, new * w) for w in (token_weights(trace), trace.distance))
    return np.array([once, seen_often(trace, new), evenly])


def seen_once(trace: Trace, weights: np.ndarray) -> float:
    """Log of expected over observed surprise.

    The constants, here and below, are a few tokens' worth: a very short file can't win by luck.
    """
    return float(np.log((20 - weights @ trace.mean) / (20 - weights @ trace.log_prob)))


def seen_often(trace: Trace, counted: np.ndarray) -> float:
    """Log of the surprise with no context over the surprise in context, raised for far states."""
    without_context = prior_surprise(trace) * np.sqrt(trace.distance)
    return float(np.log((40 + counted @ without_context) / (10 - counted @ trace.log_prob)))


def token_weights(trace: Trace) -> np.ndarray:
    """Few other files pull on a rare token or an unusual state, so one look leaves more there."""
    return (1 + (prior_surprise(trace) - RARE_PRIOR_SURPRISE).clip(min=0)) * trace.distance


def prior_surprise(trace: Trace) -> np.ndarray:
    return np.minimum(-trace.prior_log_prob, MOST_PRIOR_SURPRISE)


def token_evidence(trace: Trace) -> np.ndarray:
    """By how much each token surprised the model less than expected, weighted as in the score."""
    return (trace.log_prob - trace.mean) * token_weights(trace) * ends_new_ngram(trace.sequence, 3)
