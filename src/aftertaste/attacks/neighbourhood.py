"""Neighbourhood comparison: a file against texts that could as well have been written."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np

from aftertaste.attacks.context import Context
from aftertaste.attacks.record import Between, attack, passes
from aftertaste.attacks.tokens import seeded_by
from aftertaste.tracing import Predictions, Trace, token_statistic

if TYPE_CHECKING:
    from torch import Tensor


@token_statistic
def alternatives(predictions: Predictions, count: int = 5) -> "Tensor":
    """The likeliest tokens but the true one: `count` ids, then their shares among themselves."""
    import torch

    others = predictions.logits.scatter(1, predictions.targets[:, None], -torch.inf)
    logits, ids = others.topk(count)
    return torch.cat([ids.float(), logits.softmax(1)], 1)


@attack(
    cost=lambda neighbours: passes(1 + neighbours),
    needs=[alternatives],
    cites="Mattern et al., arXiv 2305.18462",
)
def neighbourhood(
    traces: Sequence[Trace],
    context: Context,
    *,
    neighbours: Annotated[int, Between(0)] = 10,
    fraction: Annotated[float, Between(0, 1)] = 0.1,
) -> np.ndarray:
    """Mean log-probability, less that of near copies: training raises a peak at the exact text.

    The model proposes the replacements itself, where the source asks a masked language model.
    """
    copies = (copy for trace in traces for copy in neighbours_of(trace, neighbours, fraction))
    theirs = np.reshape([each.mean() for each in context.log_probs(copies)], (-1, neighbours))
    return [trace.log_prob.mean() for trace in traces] - theirs.mean(axis=1)


def neighbours_of(trace: Trace, count: int, fraction: float) -> Iterator[np.ndarray]:
    """Copies in which that `fraction` of the scored tokens, and at least one, is replaced."""
    ids, shares = np.hsplit(trace.statistic(alternatives), 2)
    bounds = shares.cumsum(axis=1)[:, :-1]
    random, changes = seeded_by(trace.sequence), max(int(fraction * len(ids)), 1)
    for _ in range(count):
        places = random.permutation(len(ids))[:changes]
        drawn = (bounds[places] < random.random_sample((changes, 1))).sum(axis=1)
        copy = trace.sequence.copy()
        copy[places + 1] = ids[places, drawn]
        yield copy
