"""What one model pass leaves behind for a file. Every attack is a function of this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

STATISTICS = ("log_prob", "mean", "deviation", "top_log_prob", "logit_z")
BASELINE_STATISTICS = ("prior_log_prob", "distance")
_PER_TOKEN = ("offsets", "kinds", "weights", "top_ids", *STATISTICS, *BASELINE_STATISTICS)


@dataclass(frozen=True)
class Trace:
    """Each array has an entry for every token after the first, which nothing predicts.

    After a pass that skipped the output head, `top_ids` and the seven statistics are empty.
    """

    text: str
    """The part of the file that was read."""
    language: str | None
    truncated: bool
    sequence: np.ndarray
    """Every token id, the first included; `ids` leaves that one out."""
    offsets: np.ndarray
    """Each token's start and end in `text`."""
    kinds: np.ndarray
    """Each token's `aftertaste.syntax.Kind`."""
    weights: np.ndarray
    """Each token's SERSEM weight."""
    log_prob: np.ndarray
    """ℓ, the log-probability of the token that is really there."""
    mean: np.ndarray
    """μ, the log-probability that the model expects of its own draw: minus the entropy."""
    deviation: np.ndarray
    """σ, the standard deviation of log-probability under the model's own distribution."""
    top_log_prob: np.ndarray
    top_ids: np.ndarray
    logit_z: np.ndarray
    """The token's logit, in standard deviations from the mean logit of the whole vocabulary."""
    prior_log_prob: np.ndarray
    """π, the token's log-probability from the model's mean state over ordinary code."""
    distance: np.ndarray
    """d, how far the state that predicts the token is from that mean; 1 in the ordinary code."""
    pooled: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each block asked for, counted from 0: its plain and its weighted mean hidden state."""

    @property
    def ids(self) -> np.ndarray:
        return self.sequence[1:]

    def first(self, tokens: int) -> "Trace":
        """The trace of a shorter read: in a causal model, no token depends on those after it.

        Pooled states can't be cut, so a trace that gets shorter loses them.
        """
        if tokens >= len(self.sequence):
            return self
        return replace(
            self,
            text=self.text[: self.offsets[tokens - 2, 1]],
            truncated=True,
            sequence=self.sequence[:tokens],
            pooled={},
            **{name: getattr(self, name)[: tokens - 1] for name in _PER_TOKEN},
        )
