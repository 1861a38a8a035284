"""A model of how long a forward pass takes, fitted to timed trials and corrected as it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timing:
    """One timed forward pass, which did a `fraction` of a full pass's arithmetic for each token."""

    rows: int
    seconds: float
    tokens: int
    fraction: float = 1.0


@dataclass(frozen=True)
class Speed:
    """The three costs of a forward pass, in seconds. On a fast GPU, the first is the largest."""

    per_row: float
    per_token: float
    """Work that doesn't depend on the number of layers: tokenizing, parsing and pooling."""
    per_token_in_model: float
    """The model's arithmetic in a full pass. An early-exit pass does only a fraction of it."""

    @classmethod
    def fit(cls, timings: Sequence[Timing]) -> "Speed":
        """Fit the three costs by non-negative least squares on the relative errors."""
        from scipy import optimize

        work = [np.array([t.rows, t.tokens, t.tokens * t.fraction]) / t.seconds for t in timings]
        per_row, per_token, in_model = optimize.nnls(np.array(work), np.ones(len(work)))[0]
        # Short trials can make tokens look free. Charge them at least a third of the longest one.
        longest = max(timings, key=lambda t: t.fraction * t.tokens / t.rows)
        floor = longest.seconds / (3 * longest.tokens) - per_token
        return cls(per_row, per_token, max(in_model, floor))

    def seconds(self, tokens: np.ndarray, fraction: float = 1.0) -> np.ndarray:
        """Return the time for each row, given its number of tokens."""
        return self.per_row + tokens * (self.per_token + fraction * self.per_token_in_model)

    def slowed_by(self, factor: float) -> "Speed":
        return Speed(*(factor * seconds for seconds in vars(self).values()))


@dataclass
class Slowdown:
    """A moving ratio of the time taken to the time expected.

    A long chunk of rows halves the weight of all earlier ones. A short chunk changes little,
    because a pass ends in chunks that are too small to run efficiently.
    """

    expected: float = 1e-3
    taken: float = 1e-3

    def update(self, expected: float, taken: float) -> None:
        decay = 0.5 ** min(2 * taken / self.taken, 1)
        self.expected, self.taken = decay * self.expected + expected, decay * self.taken + taken

    @property
    def factor(self) -> float:
        return self.taken / self.expected
