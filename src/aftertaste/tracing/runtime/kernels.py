"""Faster kernels than PyTorch's defaults, for float32 matmuls on a CPU and attention on a GPU.

PyTorch sends float32 matrix multiplications to MKL, which doesn't use an AMD core's AVX-512.
PyTorch also ships oneDNN, which does, with the same arithmetic. Rerouting the calls changes neither
the model object nor any other thread.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Below this many weights, the call's overhead outweighs the faster arithmetic.
_MIN_WEIGHT_ELEMENTS = 1 << 14
# With this many outputs or more, as in an LM head, packing pays even for one multiplication.
_MIN_OUTPUTS_TO_PACK = 1 << 14
_MAX_PACKED_BYTES = 1 << 31
# oneDNN optimises the packed layout for inputs of about this many rows.
_TYPICAL_ROWS = 512

PackedWeights = Mapping[torch.Tensor, torch.Tensor]


def fast_kernels(
    device: torch.device, packed: PackedWeights | None = None
) -> AbstractContextManager[Any]:
    """Return a context manager within which this thread uses the faster kernels for `device`."""
    if device.type == "cuda":
        return _CudaMode()
    return _OneDnnMode(packed or {}) if device.type == "cpu" and uses_onednn() else nullcontext()


def packed_weights(model: torch.nn.Module) -> PackedWeights:
    """Return copies of the linear modules' weights in oneDNN's own layout, which is faster.

    They double the memory that the weights take, so a large model gets none.
    """
    weights = {layer.weight for layer in model.modules() if type(layer) is torch.nn.Linear}
    weights = set(filter(_is_large_matrix, weights))
    if not uses_onednn() or sum(weight.nbytes for weight in weights) > _MAX_PACKED_BYTES:
        return {}
    return {weight: _pack(weight) for weight in weights}


def onednn_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def uses_onednn() -> bool:
    """Return whether to reroute matmuls to oneDNN. With AVX2 alone, MKL is the faster one."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn()


@functools.cache
def has_onednn() -> bool:
    """Return whether oneDNN's operators work here. They are private, so their result is checked."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    x, weight = torch.arange(12.0).view(3, 4), torch.arange(8.0).view(2, 4)
    try:
        layouts = weight, _pack(weight)
        return all(torch.equal(onednn_linear(x, layout, None), x @ weight.T) for layout in layouts)
    except (AttributeError, RuntimeError, NotImplementedError):
        return False


class _OneDnnLinear(torch.autograd.Function):
    """A linear function whose forward and backward matrix multiplications use oneDNN."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(
            x, _pack(weight) if len(weight) >= _MIN_OUTPUTS_TO_PACK else weight, bias
        )

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        flat = gradients[0].reshape(-1, weight.shape[0])
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            onednn_linear(flat, weight.T, None).view(x.shape) if for_x else None,
            _transposed_matmul(flat, x.reshape(len(flat), -1)) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


def _transposed_matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left.T @ right`. oneDNN copies its first argument, so the smaller one goes first."""
    if left.shape[1] > right.shape[1]:
        return _transposed_matmul(right, left).T
    return onednn_linear(left.T, right.T, None)


class _OneDnnMode(TorchFunctionMode):
    """A mode that sends this thread's large float32 linear functions to oneDNN."""

    def __init__(self, packed: PackedWeights) -> None:
        super().__init__()
        self._packed = packed

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _can_use_onednn(*args[:2]):
            x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            if torch.is_grad_enabled():
                return _OneDnnLinear.apply(x, weight, bias)
            return onednn_linear(x, self._packed.get(weight, weight), bias)
        return func(*args, **(kwargs or {}))


class _CudaMode(TorchFunctionMode):
    """A mode that keeps attention fused, and checks the indices of embedding lookups.

    Of the fused kernels, only flash attention supports grouped-query attention, and it runs neither
    on a T4 nor in float32. There, PyTorch would materialise every head's whole attention matrix. So
    grouped keys and values are repeated for each query head.

    A model may have fewer learned positions than it states. On CUDA, a lookup past the table's end
    is a device-side assert, after which nothing more can run in the process.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.embedding and (args[0] >= len(args[1])).any():
            raise IndexError(f"index out of range for an embedding of {len(args[1])} rows")
        is_attention = func is torch.nn.functional.scaled_dot_product_attention
        if is_attention and kwargs.get("enable_gqa") and len(args) >= 3:
            group = args[0].shape[-3] // args[1].shape[-3]
            repeated = (each.repeat_interleave(group, -3) for each in args[1:3])
            return func(args[0], *repeated, *args[3:], **kwargs | {"enable_gqa": False})
        return func(*args, **kwargs)


def _pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)


def _can_use_onednn(x: torch.Tensor, weight: torch.Tensor) -> bool:
    return (
        _is_large_matrix(weight)
        and x.dtype == torch.float32
        and x.is_cpu
        and x.dim() >= 2
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
    )


def _is_large_matrix(weight: torch.Tensor) -> bool:
    return (
        type(weight) in (torch.Tensor, torch.nn.Parameter)
        and weight.dtype == torch.float32
        and weight.is_cpu
        and weight.dim() == 2
        and weight.numel() >= _MIN_WEIGHT_ELEMENTS
    )
