"""What a model makes of code in general, against which each token of a file is measured.

The mean of the model's last states over a little ordinary code stands for "no context in
particular". It serves as a reference model that costs nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from aftertaste.tracing.head import LOWEST_LOG_PROB, Head


@dataclass(frozen=True)
class Baseline:
    state: torch.Tensor
    reach: torch.Tensor
    """The mean distance from `state` of the states that made it."""
    log_probs: torch.Tensor
    """The prediction that the head makes from `state`."""

    @classmethod
    def of(cls, head: Head, ordinary: Sequence[np.ndarray]) -> "Baseline":
        states = torch.cat([_states(head, ids) for ids in ordinary])
        state = states.float().mean(0)
        log_probs = head.logits(state[None].to(states.dtype))[0].float().log_softmax(0)
        reach = _distances(states, state).mean().clamp(min=1e-12)
        return cls(state, reach, log_probs.clamp(min=LOWEST_LOG_PROB))

    @property
    def is_finite(self) -> bool:
        return bool(self.reach.isfinite()) and bool(self.log_probs.isfinite().all())

    def measure(self, states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """A row for each of `trace.BASELINE_STATISTICS`."""
        prior = self.log_probs[targets.to(self.log_probs.device)]
        return torch.stack([prior, (_distances(states, self.state) / self.reach).to(prior.device)])


def _states(head: Head, ids: np.ndarray) -> torch.Tensor:
    """Less the first, which is outsize in many models."""
    try:
        return head.states(torch.tensor(ids[None], dtype=torch.long, device=head.device))[0, 1:]
    except IndexError:  # The model has fewer positions than it states.
        if len(ids) < 4:
            raise
        return _states(head, ids[: len(ids) // 2])


def _distances(states: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(states.float() - state, dim=1)
