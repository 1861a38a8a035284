"""The keys and values of a prefix that many sequences share, computed once."""

from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from aftertaste._util.errors import is_out_of_memory
from aftertaste.tracing.runtime.head import Head

# Con-ReCall alternates between two prefixes, and may run beside ReCaLL with a third.
_MOST_KEPT = 4


class PrefixCache(DynamicCache):
    """One sequence's keys and values, which every row of a batch continues from.

    Unlike its parent it doesn't grow, so it serves again, and a batch's own keys and values
    are freed block by block.
    """

    is_filled = False

    @classmethod
    def of(cls, head: Head, ids: torch.Tensor) -> "PrefixCache":
        cache = cls()
        head.states(ids[None], cache)
        cache.is_filled = True
        return cache

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, ...]:
        if not self.is_filled:
            return super().update(keys, values, layer_idx, *args, **kwargs)
        layer = self.layers[layer_idx]
        return tuple(
            torch.cat([before.expand(len(own), -1, -1, -1), own], dim=2)
            for before, own in ((layer.keys, keys), (layer.values, values))
        )


class Prefixes:
    """A model's caches of the prefixes that it has met last."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._kept: OrderedDict[bytes, PrefixCache] = OrderedDict()

    def cache_of(self, ids: np.ndarray) -> PrefixCache:
        key = ids.tobytes()
        if key not in self._kept:
            tokens = torch.tensor(ids, dtype=torch.long, device=self._head.device)
            self._kept[key] = PrefixCache.of(self._head, tokens)
        self._kept.move_to_end(key)
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return self._kept[key]

    def clear(self) -> None:
        self._kept.clear()

    @cached_property
    def can_be_shared(self) -> bool:
        """Whether the model gives the same from a cache. A recurrent one has no keys to keep."""
        head = self._head
        ids = torch.tensor([[5, 6, 7, 8, 9, 10], [5, 6, 7, 11, 12, 13]], device=head.device)
        whole = head.states(ids)[:, 3:].float()
        try:
            cache = PrefixCache.of(head, ids[0, :3])
            # Twice, since a model may keep more state in the cache than keys and values.
            gaps = [(head.states(ids[:, 3:], cache) - whole).abs().mean() for _ in range(2)]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        rounding = max(8 * torch.finfo(head.model.dtype).eps, 1e-4) * whole.abs().mean()
        return cache.get_seq_length() == 3 and not any(gap > rounding for gap in gaps)
