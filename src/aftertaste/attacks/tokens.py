"""Functions of token arrays that several attacks share.

Stored detectors depend on their results, so those must not change.
"""

import numpy as np

# A floor for σ. It is near 0 where the model is almost certain, and dividing by it there would
# amplify rounding errors.
MIN_STD = 1e-4
# Token ids above which a token counts as rare. Tokenizers number tokens roughly by frequency.
RARE_IDS = (1_000, 5_000, 20_000)


def lowest(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return the lowest `fraction` of the values, and always at least one."""
    count = max(int(len(values) * fraction), 1)
    return np.partition(values, count - 1)[:count]


def moving_average(values: np.ndarray, width: int) -> np.ndarray:
    width = min(width, len(values))
    return np.convolve(values, np.full(width, 1 / width), mode="valid")


def loss_ratio(other: float, own: float) -> float:
    """Divide one mean log-probability by another, which may be 0 for a fully memorised file."""
    return other / min(own, -1e-6)
