"""Attacks that compare a file with perturbed copies: lowercase, PAC and neighbourhood."""

import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np

from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.tokens import loss_ratio
from aftertaste.tracing import Predictions, Trace, token_statistic

if TYPE_CHECKING:
    from torch import Tensor


@attack(cost=passes(2), cites="Carlini et al., arXiv 2012.07805")
def lowercase(traces: Sequence[Trace], context: Context) -> np.ndarray:
    """Return the loss of the lower-cased text divided by the loss of the original.

    A model memorises the exact spelling. A text without capitals scores 1.
    """
    cased = [i for i, trace in enumerate(traces) if trace.text != trace.text.lower()]
    # In lower case, the same text may take more than --max-tokens tokens.
    max_tokens = 16 * context.tracer.max_tokens
    lowered = context.log_probs(context.encode(traces[i].text.lower(), max_tokens) for i in cased)
    scores = np.ones(len(traces))
    for i, log_prob in zip(cased, lowered, strict=True):
        scores[i] = loss_ratio(log_prob.mean(), traces[i].log_prob.mean())
    return scores


@attack(cost=lambda copies: passes(1 + copies), cites="Ye et al., arXiv 2405.11930")
def pac(
    traces: Sequence[Trace],
    context: Context,
    *,
    copies: Annotated[int, Between(0)] = 5,
    swaps: Annotated[float, Between(0)] = 0.3,
) -> np.ndarray:
    """Polarized Augment Calibration: score how far swapping tokens spreads the log-probabilities.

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
    random = _rng_for_tokens(trace.sequence)
    swaps = max(int(swaps_per_token * len(trace.ids)), 1)
    copies = [trace.sequence.copy() for _ in range(count)]
    for copy in copies:
        for i, j in random.randint(1, len(copy), size=(swaps, 2), dtype=np.int32):
            copy[i], copy[j] = copy[j], copy[i]
    return copies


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
    random, changes = _rng_for_tokens(trace.sequence), max(int(fraction * len(ids)), 1)
    for _ in range(count):
        positions = random.permutation(len(ids))[:changes]
        drawn = (bounds[positions] < random.random_sample((changes, 1))).sum(axis=1)
        copy = trace.sequence.copy()
        copy[positions + 1] = ids[positions, drawn]
        yield copy


def _rng_for_tokens(sequence: np.ndarray) -> np.random.RandomState:
    """Return a random generator seeded by the tokens, so that a file's score is reproducible."""
    return np.random.RandomState(zlib.crc32(sequence.astype("<i4").tobytes()))
