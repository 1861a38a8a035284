"""Joining the parts' margins beyond a logistic blend: by a network, and for the 1% tail."""

from collections.abc import Sequence

import numpy as np

from aftertaste.detectors.evidence import LANGUAGES
from aftertaste.detectors.features import feature_set
from aftertaste.stats.linear import Linear, blend, moments
from aftertaste.stats.metrics import LOW_FPR, detected
from aftertaste.tracing import Trace

# For a normal score, the mean of this many times the top 1% lies at the 1% threshold itself.
_TAIL_SHARE = 2.6 * LOW_FPR
_FEWEST_IN_THE_TAIL = 5
_SOFTNESS = 0.25


@feature_set("covariates/1", head=False)
def covariates(trace: Trace) -> list[float]:
    """What a part's worth may depend on: how much was read, and in which language."""
    sizes = np.log([len(trace.sequence), len(trace.text) + 1])
    return [*sizes, trace.truncated, *(trace.language == name for name in LANGUAGES)]


def tail_blend(scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray]) -> Linear:
    """Weights for a smooth form of the competition's score, starting from the logistic blend's.

    A member counts for less the more of the `references` find it too. The result is log-odds.
    """
    from scipy import optimize, special

    centre, scale = moments(scores)
    members, others = ((scores[rows] - centre) / scale for rows in (labels, ~labels))
    found = [detected(reference, labels)[labels] for reference in references]
    novelty = 1 - np.mean(found, axis=0) if found else np.ones(len(members))
    in_tail = min(max(round(_TAIL_SHARE * len(others)), _FEWEST_IN_THE_TAIL), len(others))

    def loss(weights: np.ndarray) -> float:
        high, low = members @ weights, others @ weights
        spread = np.sqrt(high.var() + low.var()) + 1e-12
        threshold = np.partition(low, -in_tail)[-in_tail:].mean()
        passes = special.expit((high - threshold) / (_SOFTNESS * low.std() + 1e-12))
        return -special.ndtr((high.mean() - low.mean()) / spread) - np.mean(novelty * passes)

    start = blend(scores, labels).weights * scale
    bounds = [(1e-3, None)] * len(start)
    weights = optimize.minimize(loss, start / start.max(), bounds=bounds).x / scale
    odds = blend((scores @ weights)[:, None], labels)
    return Linear(weights * odds.weights[0], odds.bias)
