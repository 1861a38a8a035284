"""Polarized Augment Calibration (PAC), which compares a file with copies with swapped tokens."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.tokens import rng_for_tokens
from aftertaste.tracing import Trace


@attack(cost=lambda copies: passes(1 + copies), cites="Ye et al., arXiv 2405.11930")
def pac(
    traces: Sequence[Trace],
    context: Context,
    *,
    copies: Annotated[int, Between(0)] = 5,
    swaps: Annotated[float, Between(0)] = 0.3,
) -> np.ndarray:
    """Score how much swapping tokens widens the spread of the log-probabilities.

    A member has more likelihood to lose. `swaps` is the number of swaps for each token.
    """
    shuffled = context.log_probs(
        c for trace in traces for c in swapped_copies(trace, copies, swaps)
    )
    spreads = np.reshape([polarisation(log_prob) for log_prob in shuffled], (-1, copies))
    return spreads.mean(axis=1) - [polarisation(trace.log_prob) for trace in traces]


def polarisation(log_prob: np.ndarray, highest: int = 5, lowest: int = 30) -> float:
    """Return the mean of the `highest` log-probabilities minus the mean of the `lowest`."""
    ordered = np.sort(log_prob)
    return float(ordered[-highest:].mean() - ordered[:lowest].mean())


def swapped_copies(trace: Trace, count: int, swaps_per_token: float) -> list[np.ndarray]:
    """Return `count` copies of the token ids, each with random pairs of tokens swapped.

    The first token stays where it is, since it may be the BOS.
    """
    random = rng_for_tokens(trace.sequence)
    swaps = max(int(swaps_per_token * len(trace.ids)), 1)
    copies = [trace.sequence.copy() for _ in range(count)]
    for copy in copies:
        for i, j in random.randint(1, len(copy), size=(swaps, 2), dtype=np.int32):
            copy[i], copy[j] = copy[j], copy[i]
    return copies
