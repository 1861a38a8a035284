"""Split sequences into overlapping windows, and group the windows into batches.

Each token after the first is scored exactly once. This example has twelve tokens with a BOS (B), a
window of 6 and an overlap of 1. Scored tokens are starred:

    sequence   B  a  b  c  d  e  f  g  h  i  j  k
    window 0   B  a* b* c* d* e*
    window 1   B              e  f* g* h* i*
    window 2   B                          i  j* k*
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aftertaste._util.errors import AftertasteError

OVERLAP_FRACTION = 1 / 8
# A shorter window starts a new batch once this fraction of its row would be padding.
_MAX_PADDING = 0.05
# Caching a shorter prefix saves less time than the attention mask that it needs would cost.
_MIN_SHARED_PREFIX = 16

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Window:
    """A window's positions: the model sees the prefix and `start:end`, and scores `first:end`."""

    start: int
    first: int
    end: int

    def tokens(self, ids: np.ndarray, prefix: int) -> np.ndarray:
        return np.concatenate([ids[:prefix], ids[self.start : self.end]])


@dataclass(frozen=True)
class ModelInput:
    """The token ids of one window. The last `scored` of them are scored."""

    ids: np.ndarray
    scored: int
    pooling: np.ndarray | None = None
    """Two rows of weights over the scored tokens, for the file's plain and weighted mean."""
    shared: int = 0
    """The length of the prefix that all windows of its batch have in common."""


class Float32Arrays(Arrays):
    """The arrays of a window that overflowed reduced precision, and was run again in float32."""


def windows(length: int, size: int, prefix: int = 0) -> list[Window]:
    """Split a sequence of `length` tokens into windows of at most `size` tokens.

    Each window repeats the first `prefix` tokens, which are the BOS if there is one.
    """
    room = size - prefix
    overlap = min(max(1, int(size * OVERLAP_FRACTION)), room - 1)
    if room < 1 or overlap + prefix < 1:
        raise AftertasteError("--window leaves no room after the special tokens. Raise it.")
    result, start, first = [], prefix, 1
    while first < length:
        end = min(start + room, length)
        result.append(Window(start, first, end))
        start, first = end - overlap, end
    return result


def shared_prefixes(inputs: Sequence[ModelInput]) -> list[int]:
    """Return the length of the prefix that each window shares with those that begin like it.

    The token before the first scored one has to be run, so it is never part of the prefix.
    """
    contexts = [each.ids[: len(each.ids) - each.scored - 1] for each in inputs]
    groups, shared = defaultdict(list), [0] * len(inputs)
    for index, context in enumerate(contexts):
        if len(context) >= _MIN_SHARED_PREFIX:
            groups[context[:_MIN_SHARED_PREFIX].tobytes()].append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        shortest = min(len(contexts[index]) for index in group)
        rows = np.stack([contexts[index][:shortest] for index in group])
        common = int(np.cumprod((rows == rows[0]).all(axis=0)).sum())
        for index in group:
            shared[index] = common
    return shared


def batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group indices into batches of similar length, longest first.

    A batch of several windows has at most `budget` tokens, padding included.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if batch:
            longest = lengths[batch[0]]
            wasteful = longest - lengths[index] > max(_MAX_PADDING * longest, budget / 64)
            if wasteful or longest * (len(batch) + 1) > budget:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch
