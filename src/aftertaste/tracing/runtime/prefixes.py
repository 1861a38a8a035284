"""A key-value cache for a prefix that many sequences share, so that it is run only once."""

from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from aftertaste._util.errors import is_out_of_memory
from aftertaste.tracing.runtime.head import Head

# Con-ReCall alternates between two prefixes, and may run beside ReCaLL with a third.
_MAX_CACHES = 4


class PrefixCache(DynamicCache):
    """The keys and values of one prefix, which every row of a batch continues from.

    Unlike `DynamicCache` it doesn't grow once it is filled. So it can be reused, and a batch's own
    keys and values are freed after each layer.
    """

    is_filled = False

    @classmethod
    def compute(cls, head: Head, ids: torch.Tensor) -> "PrefixCache":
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
    """The caches of the prefixes that one model has used most recently."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._caches: OrderedDict[bytes, PrefixCache] = OrderedDict()

    def get_cache(self, ids: np.ndarray) -> PrefixCache:
        """Return the cache for the prefix `ids`, computing it on first use."""
        key = ids.tobytes()
        if key not in self._caches:
            tokens = torch.tensor(ids, dtype=torch.long, device=self._head.device)
            self._caches[key] = PrefixCache.compute(self._head, tokens)
        self._caches.move_to_end(key)
        if len(self._caches) > _MAX_CACHES:
            self._caches.popitem(last=False)
        return self._caches[key]

    def clear(self) -> None:
        self._caches.clear()

    @cached_property
    def can_be_shared(self) -> bool:
        """Whether the model gives the same outputs from a cache. A recurrent model doesn't."""
        head = self._head
        ids = torch.tensor([[5, 6, 7, 8, 9, 10], [5, 6, 7, 11, 12, 13]], device=head.device)
        uncached = head.states(ids)[:, 3:].float()
        try:
            cache = PrefixCache.compute(head, ids[0, :3])
            # Run twice, in case the model changes other state in the cache than keys and values.
            gaps = [(head.states(ids[:, 3:], cache) - uncached).abs().mean() for _ in range(2)]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        tolerance = max(8 * torch.finfo(head.model.dtype).eps, 1e-4) * uncached.abs().mean()
        return cache.get_seq_length() == 3 and not any(gap > tolerance for gap in gaps)
