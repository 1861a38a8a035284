"""Where a model's weights go: a copy on each device, or one copy spread evenly over the GPUs."""

import copy
import gc
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.identity import blocks

# The share of a GPU that weights may take; the rest is for activations and the head's slices.
_SHARE_FOR_A_COPY = 0.8
# A spread model has nowhere else to go, and batches can shrink.
_SHARE_WHEN_SPREAD = 0.9


def free_memory(gpus: list[torch.device]) -> dict[int, int]:
    """Each GPU's free bytes. Blocks that PyTorch has cached count, since it uses them again."""
    gc.collect()  # A spread model's hooks hold it in cycles after its run has ended.
    cuda = torch.cuda
    return {
        gpu.index or 0: cuda.mem_get_info(gpu)[0]
        + cuda.memory_reserved(gpu)
        - cuda.memory_allocated(gpu)
        for gpu in gpus
    }


def device_map(
    skeleton: Any, dtype: torch.dtype, free: dict[int, int], block_bytes: float | None = None
) -> dict[str, str] | None:
    """None if each GPU can hold a copy. Otherwise a map that fills them to equal shares.

    All that lies outside the blocks goes to the first GPU, so a tied head is with its embedding.
    `block_bytes` is what all the blocks take, if they are quantised.
    """

    def count(module: torch.nn.Module) -> int:
        return sum(weight.numel() for weight in module.parameters())

    stack = blocks(skeleton)
    per_weight = block_bytes / count(stack) if block_bytes else dtype.itemsize
    outside = (count(skeleton) - count(stack)) * dtype.itemsize
    total = outside + count(stack) * per_weight
    if total <= _SHARE_FOR_A_COPY * min(free.values()):
        return None
    gpus, share = list(free), total / max(sum(free.values()), 1)
    used = dict.fromkeys(gpus, 0.0) | {gpus[0]: outside}
    places = dict.fromkeys(_outside(skeleton, stack), gpus[0])
    prefix = next(name for name, module in skeleton.named_modules() if module is stack)
    for name, block in stack.named_children():
        # A block goes to the GPU in whose share its middle lies.
        size = count(block) * per_weight
        middle, filled = sum(used.values()) + size / 2, 0.0
        gpu = next((g for g in gpus if middle <= (filled := filled + share * free[g])), gpus[-1])
        places[f"{prefix}.{name}"] = gpu
        used[gpu] += size
    if any(used[gpu] > _SHARE_WHEN_SPREAD * free[gpu] for gpu in gpus):
        raise AftertasteError(
            f"The model's {total / 2**30:.1f} GiB of weights don't fit on the {len(gpus)} GPUs "
            f"together, which have {sum(free.values()) / 2**30:.1f} GiB free and need room to "
            f"work. Use more GPUs, {'' if block_bytes else '--quantize 4bit, '}or --device cpu."
        )
    return {name: f"cuda:{gpu}" for name, gpu in places.items()}


def replicas_of(model: Any, devices: list[torch.device], dtype: torch.dtype) -> list[Any]:
    """A caller's model on each of `devices`. Where it already is as asked, it serves itself."""
    homes = {weight.device for weight in model.parameters()}
    if len(homes) > 1:
        if homes <= set(devices) and dtype == model.dtype:
            return [model]
        raise AftertasteError(
            "This model is spread over several devices, and can't be copied. "
            "Leave out device= and dtype=, or give its folder."
        )
    own = devices.index(model.device) if model.device in devices and dtype == model.dtype else None
    return [model if i == own else _copied(model, each, dtype) for i, each in enumerate(devices)]


def _copied(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Each weight goes straight to `device`, so the source never holds a second copy."""
    # Only the weights are cast, as in loading: rotary tables lose too much in half precision.
    moved = {
        id(weight): torch.nn.Parameter(
            weight.detach().to(device, dtype if weight.is_floating_point() else None, copy=True),
            weight.requires_grad,
        )
        for weight in model.parameters()
        if type(weight) is torch.nn.Parameter  # A quantised weight knows how to move itself.
    }
    return copy.deepcopy(model, moved).to(device)


def _outside(module: torch.nn.Module, stack: torch.nn.Module, prefix: str = "") -> Iterator[str]:
    """The names of the largest parts of `module` that hold nothing of `stack`."""
    own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
    yield from (prefix + name for name, _ in own)
    for name, child in module.named_children():
        if stack not in child.modules():
            yield prefix + name
        elif child is not stack:
            yield from _outside(child, stack, f"{prefix}{name}.")
