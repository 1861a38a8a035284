"""The neighbourhood attack, which compares a file with copies that have some tokens replaced."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np

from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.tokens import rng_for_tokens
from aftertaste.tracing import Predictions, Trace, token_statistic

if TYPE_CHECKING:
    from torch import Tensor


@token_statistic
def alternatives(predictions: Predictions, count: int = 5) -> "Tensor":
    """Compute the `count` likeliest tokens other than the true one, for each position.

    A row holds their ids, and then their probabilities, renormalised to sum to 1.
    """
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
    """Return the file's mean log-probability minus that of its perturbed copies.

    Training makes the exact text likelier than similar ones. The target model proposes the
    replacements here, whereas the paper uses a masked language model.
    """
    copies = (copy for trace in traces for copy in sample_neighbours(trace, neighbours, fraction))
    means = np.reshape([each.mean() for each in context.log_probs(copies)], (-1, neighbours))
    return [trace.log_prob.mean() for trace in traces] - means.mean(axis=1)


def sample_neighbours(trace: Trace, count: int, fraction: float) -> Iterator[np.ndarray]:
    """Yield `count` copies of the token ids, each with a `fraction` (at least one) replaced."""
    ids, probabilities = np.hsplit(trace.statistic(alternatives), 2)
    bounds = probabilities.cumsum(axis=1)[:, :-1]
    random, changes = rng_for_tokens(trace.sequence), max(int(fraction * len(ids)), 1)
    for _ in range(count):
        positions = random.permutation(len(ids))[:changes]
        drawn = (bounds[positions] < random.random_sample((changes, 1))).sum(axis=1)
        copy = trace.sequence.copy()
        copy[positions + 1] = ids[positions, drawn]
        yield copy
