"""LoRA adapters that are applied by forward hooks.

Unlike `peft`, hooks leave the model's modules as they are. So a model that belongs to the caller
can be adapted, and the entry needs no further package on Kaggle.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from aftertaste.tracing.runtime.hooks import this_thread_only

SCALE = 2.0
"""LoRA's alpha divided by its rank."""


@dataclass(frozen=True)
class Adapters:
    """The two float32 factors of a low-rank update, for each of some linear modules."""

    factors: dict[nn.Module, tuple[Tensor, Tensor]]

    @classmethod
    def initialise(
        cls, modules: Mapping[str, Any], rank: int, device: torch.device, seed: int = 0
    ) -> "Adapters":
        """Create a trainable adapter for each module. Its update starts as zero."""
        random, factors = torch.Generator().manual_seed(seed), {}
        for module in modules.values():
            if isinstance(module, Conv1D):
                inputs, outputs = module.weight.shape
            else:
                inputs, outputs = module.in_features, module.out_features
            down = (2 * torch.rand(inputs, rank, generator=random) - 1) / math.sqrt(inputs)
            down, up = (each.to(device) for each in (down, torch.zeros(rank, outputs)))
            factors[module] = down.requires_grad_(), up.requires_grad_()
        return cls(factors)

    @property
    def weights(self) -> list[Tensor]:
        return [factor for pair in self.factors.values() for factor in pair]

    @contextmanager
    def enable(self) -> Iterator[None]:
        """Apply the adapters to this thread's forward passes, inside a `with` statement."""
        with ExitStack() as hooks:
            for module in self.factors:
                hook = this_thread_only(self._add_update)
                hooks.enter_context(module.register_forward_hook(hook))
            yield

    def _add_update(self, module: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
        down, up = (each.to(output.device) for each in self.factors[module])
        return output + (arguments[0].to(down) @ (SCALE * down) @ up).to(output.dtype)
