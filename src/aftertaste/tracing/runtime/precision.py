"""Mixed precision, for a model whose log-probabilities are wrong in plain half precision.

Pythia-160m's logits lie near 800, where bfloat16 has steps of 4, and its attention logits are large
too. So the LM head, the attention and the residual stream run in float32. The other matrix
multiplications, which are most of the arithmetic, stay in half precision, and so do all weights.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from aftertaste.tracing.models.structure import find_layers, linear_modules

MAX_ROUNDING_ERROR = 0.08
"""A model gets mixed precision if that moves the log-probabilities of random tokens by more nats.

On code, the error is at most about half of that on random tokens.
"""

_OUTPUT_PROJECTION = re.compile(r"\b(o_proj|out_proj|c_proj|dense|wo)\b")
# These refuse arguments of different dtypes, whereas elementwise operations promote them.
_STRICT_OPERATIONS = {functional.linear, torch.addmm, functional.layer_norm, functional.rms_norm}
# A float32 copy of a whole LM head can take gigabytes, so larger matrices are upcast in slices.
_MAX_UPCAST_ELEMENTS = 1 << 26


def half_precision_weights(model: Any) -> frozenset[torch.Tensor]:
    """Return the weights of the layers' linear modules, except those for query, key and value."""
    layers = find_layers(model)
    attention = linear_modules(layers, attention_only=True)
    return frozenset(
        module.weight
        for name, module in linear_modules(layers).items()
        if name not in attention or _OUTPUT_PROJECTION.search(name)
    )


class MixedPrecision(TorchFunctionMode):
    """A mode that computes in float32, except for the multiplications by `half_weights`."""

    def __init__(self, half_weights: frozenset[torch.Tensor]) -> None:
        super().__init__()
        self._half_weights = half_weights

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding:
            return func(*args, **kwargs).float()
        if func not in _STRICT_OPERATIONS:
            return func(*args, **kwargs)
        weights = (each for each in args if torch.is_tensor(each) and each in self._half_weights)
        dtype = next((weight.dtype for weight in weights), torch.float32)
        if func is functional.linear and dtype == torch.float32 and not kwargs:
            return _float32_linear(*args)

        def cast(value: Any) -> Any:
            return value.to(dtype) if torch.is_tensor(value) else value

        return func(*map(cast, args), **{name: cast(v) for name, v in kwargs.items()}).float()


def _float32_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    slices = weight.split(max(_MAX_UPCAST_ELEMENTS // weight.shape[-1], 1))
    parts = [functional.linear(x.float(), each.float()) for each in slices]
    result = parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)
    return result if bias is None else result + bias
