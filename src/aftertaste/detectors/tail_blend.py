"""Blend weights for the competition's score, half of which comes from the 1% FPR tail."""

from collections.abc import Sequence

import numpy as np

from aftertaste.stats.linear import Linear, blend, moments
from aftertaste.stats.metrics import LOW_FPR, detected

# For a normal score, the mean of the top 2.6% equals the threshold of the top 1%, and is smoother.
_TAIL_FRACTION = 2.6 * LOW_FPR
_MIN_ROWS_IN_TAIL = 5
_TEMPERATURE = 0.25


def tail_blend(scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray]) -> Linear:
    """Fit weights that maximise a smooth surrogate of AUC plus novelty, and scale them to logits.

    A member counts for less, the more of the `references` detect it too. The search starts from
    the logistic regression's weights.
    """
    from scipy import optimize, special

    centre, scale = moments(scores)
    members, non_members = ((scores[rows] - centre) / scale for rows in (labels, ~labels))
    found = [detected(reference, labels)[labels] for reference in references]
    novelty = 1 - np.mean(found, axis=0) if found else np.ones(len(members))
    count = len(non_members)
    tail_size = min(max(round(_TAIL_FRACTION * count), _MIN_ROWS_IN_TAIL), count)

    def loss(weights: np.ndarray) -> float:
        positive, negative = members @ weights, non_members @ weights
        spread = np.sqrt(positive.var() + negative.var()) + 1e-12
        smooth_auc = special.ndtr((positive.mean() - negative.mean()) / spread)
        threshold = np.partition(negative, -tail_size)[-tail_size:].mean()
        detection = special.expit((positive - threshold) / (_TEMPERATURE * negative.std() + 1e-12))
        return -smooth_auc - np.mean(novelty * detection)

    start = blend(scores, labels).weights * scale
    bounds = [(1e-3, None)] * len(start)
    weights = optimize.minimize(loss, start / start.max(), bounds=bounds).x / scale
    calibration = blend((scores @ weights)[:, None], labels)
    return Linear(weights * calibration.weights[0], calibration.bias)
