"""A model's mean hidden state on ordinary code, which each token of a file is compared with.

The mean of the final hidden states over a few snippets stands for "no context in particular". The
LM head's prediction from it serves as a reference model that costs nothing. The snippets are part
of the definition of `prior_log_prob` and `distance`, so changing them needs new statistic names.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from aftertaste.tracing.runtime.head import LOWEST_LOG_PROB, Head

# Each snippet is run alone, and is short enough for any device and any context length.
SNIPPET_TOKENS = 64
SNIPPETS = (
    '''\
import os

def load(path, default=None):
    """Return the value stored in the given file."""
    if not os.path.exists(path):
        raise ValueError("no such file: %s" % path)
''',
    """\
// Close stops the server and waits for all of its clients.
func (s *Server) Close() error {
\tfor i := range s.conns {
\t\ts.wait(i, 10)
\t}
""",
    """\
/** Creates a node with the specified name. */
public class Node extends Base {
    private final List<String> names = new ArrayList<>();
""",
    """\
module Cache
  # Removes old entries, unless they are in use.
  def clean(options = {})
    @items.each { |key, item| delete(key) }
  end
""",
    """\
use std::fmt;

pub fn parse(input: &str) -> Option<u32> {
    let mut count = 0;
""",
)


@dataclass(frozen=True)
class Baseline:
    """A model's mean hidden state over the snippets, and what it predicts from that state."""

    state: torch.Tensor
    mean_distance: torch.Tensor
    """The mean distance of the snippets' hidden states from `state`."""
    log_probs: torch.Tensor
    """The log-probabilities that the LM head gives for `state`."""

    @classmethod
    def compute(cls, head: Head, snippets: Sequence[np.ndarray]) -> "Baseline":
        states = torch.cat([_snippet_states(head, ids) for ids in snippets])
        state = states.float().mean(0)
        log_probs = head.logits(state[None].to(states.dtype))[0].float().log_softmax(0)
        mean_distance = _distances(states, state).mean().clamp(min=1e-12)
        return cls(state, mean_distance, log_probs.clamp(min=LOWEST_LOG_PROB))

    @property
    def is_finite(self) -> bool:
        return bool(self.mean_distance.isfinite()) and bool(self.log_probs.isfinite().all())

    def token_statistics(self, states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return a row of per-token values for each of `BASELINE_STATISTICS`."""
        prior = self.log_probs[targets.to(self.log_probs.device)]
        return torch.stack(
            [prior, (_distances(states, self.state) / self.mean_distance).to(prior.device)]
        )


def _snippet_states(head: Head, ids: np.ndarray) -> torch.Tensor:
    """Return a snippet's final hidden states, except the first, which is huge in many models."""
    try:
        return head.states(torch.tensor(ids[None], dtype=torch.long, device=head.device))[0, 1:]
    except IndexError:  # The model has fewer positions than it states.
        if len(ids) < 4:
            raise
        return _snippet_states(head, ids[: len(ids) // 2])


def _distances(states: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(states.float() - state, dim=1)
