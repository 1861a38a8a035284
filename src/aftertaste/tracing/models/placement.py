"""Place a model's weights: a copy on each device, or one copy sharded evenly over the GPUs."""

import copy
import gc
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.structure import find_layers

# The fraction of a GPU's free memory that a whole copy of the weights may take. The rest is for
# activations and logits.
_MAX_FRACTION_REPLICATED = 0.8
# The limit is higher for a sharded model, because there is no other option and batches can shrink.
_MAX_FRACTION_SHARDED = 0.9


def free_memory(gpus: list[torch.device]) -> dict[int, int]:
    """Return each GPU's free bytes, counting the memory that PyTorch has cached for reuse."""
    gc.collect()  # A sharded model's hooks keep it alive in reference cycles after its run.
    cuda = torch.cuda
    return {
        gpu.index or 0: cuda.mem_get_info(gpu)[0]
        + cuda.memory_reserved(gpu)
        - cuda.memory_allocated(gpu)
        for gpu in gpus
    }


def device_map(
    skeleton: Any, dtype: torch.dtype, free: dict[int, int], layer_bytes: float | None = None
) -> dict[str, str] | None:
    """Return a device map that fills the GPUs to equal fractions, or None if each can hold a copy.

    Everything outside the layers goes to the first GPU, so that a tied LM head stays with its
    embedding. `free` is each GPU's free bytes, and `layer_bytes` is the size of all the layers if
    they are quantised.
    """

    def num_parameters(module: torch.nn.Module) -> int:
        return sum(weight.numel() for weight in module.parameters())

    layers = find_layers(skeleton)
    per_weight = layer_bytes / num_parameters(layers) if layer_bytes else dtype.itemsize
    outside = (num_parameters(skeleton) - num_parameters(layers)) * dtype.itemsize
    total = outside + num_parameters(layers) * per_weight
    if total <= _MAX_FRACTION_REPLICATED * min(free.values()):
        return None
    gpus, share = list(free), total / max(sum(free.values()), 1)
    boundaries = list(accumulate(share * free[gpu] for gpu in gpus[:-1]))
    used = dict.fromkeys(gpus, 0.0) | {gpus[0]: outside}
    placement = dict.fromkeys(_names_outside(skeleton, layers), gpus[0])
    prefix = next(name for name, module in skeleton.named_modules() if module is layers)
    for name, layer in layers.named_children():
        # Each layer goes to the GPU whose share of the bytes contains the layer's midpoint.
        size = num_parameters(layer) * per_weight
        middle = sum(used.values()) + size / 2
        gpu = gpus[bisect_left(boundaries, middle)]
        placement[f"{prefix}.{name}"] = gpu
        used[gpu] += size
    if any(used[gpu] > _MAX_FRACTION_SHARDED * free[gpu] for gpu in gpus):
        raise AftertasteError(
            f"The model's {total / 2**30:.1f} GiB of weights don't fit on the {len(gpus)} GPUs "
            f"together, which have {sum(free.values()) / 2**30:.1f} GiB free and need room to "
            f"work. Use more GPUs, {'' if layer_bytes else '--quantize 4bit, '}or --device cpu."
        )
    return {name: f"cuda:{gpu}" for name, gpu in placement.items()}


def replicate(model: Any, devices: list[torch.device], dtype: torch.dtype) -> list[Any]:
    """Return a replica of a loaded model for each of `devices`.

    The model itself is used, and not a copy, where it already has the right device and dtype.
    """
    current_devices = {weight.device for weight in model.parameters()}
    if len(current_devices) > 1:
        if current_devices <= set(devices) and dtype == model.dtype:
            return [model]
        raise AftertasteError(
            "This model is spread over several devices, and can't be copied. "
            "Leave out device= and dtype=, or give its folder."
        )
    original_index = (
        devices.index(model.device) if model.device in devices and dtype == model.dtype else None
    )
    return [
        model if i == original_index else copy_to(model, each, dtype)
        for i, each in enumerate(devices)
    ]


def copy_to(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Copy each weight straight to `device`, so that the source never holds a second copy."""
    # Only parameters are cast, as in loading. Rotary buffers would lose too much in half precision.
    moved = {
        id(weight): torch.nn.Parameter(
            weight.detach().to(device, dtype if weight.is_floating_point() else None, copy=True),
            weight.requires_grad,
        )
        for weight in model.parameters()
        if type(weight) is torch.nn.Parameter  # Quantised weights have their own `to`.
    }
    return copy.deepcopy(model, moved).to(device)


def _names_outside(
    module: torch.nn.Module, layers: torch.nn.Module, prefix: str = ""
) -> Iterator[str]:
    """Yield the names of the largest submodules and tensors of `module` outside `layers`."""
    own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
    yield from (prefix + name for name, _ in own)
    for name, child in module.named_children():
        if layers not in child.modules():
            yield prefix + name
        elif child is not layers:
            yield from _names_outside(child, layers, f"{prefix}{name}.")
