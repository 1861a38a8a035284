"""A key-value cache for a prefix that many sequences share, so that it is run only once."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache

from aftertaste._util.errors import is_out_of_memory
from aftertaste.tracing.runtime.head import Head


class PrefixCache(DynamicCache):
    """The keys and values of one prefix, which every row of a batch continues from.

    Unlike `DynamicCache` it doesn't grow once it is filled. So it can be reused, and a batch's own
    keys and values are freed after each layer.
    """

    is_filled = False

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


def compute_prefix_cache(head: Head, ids: Sequence[int]) -> PrefixCache:
    cache = PrefixCache()
    head.states(torch.tensor([ids], device=head.device), cache)
    cache.is_filled = True
    return cache


def can_share_prefixes(head: Head) -> bool:
    """Return whether the model gives the same outputs from a cache. A recurrent model doesn't."""
    ids = torch.tensor([[5, 6, 7, 8, 9, 10], [5, 6, 7, 11, 12, 13]], device=head.device)
    uncached = head.states(ids)[:, 3:].float()
    try:
        cache = compute_prefix_cache(head, (5, 6, 7))
        # Run twice, in case the model changes other state in the cache than keys and values.
        gaps = [(head.states(ids[:, 3:], cache) - uncached).abs().mean() for _ in range(2)]
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
    tolerance = max(8 * torch.finfo(head.model.dtype).eps, 1e-4) * uncached.abs().mean()
    return cache.get_seq_length() == 3 and not any(gap > tolerance for gap in gaps)
