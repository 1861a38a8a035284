"""Describe a loaded model, and hash its weights."""

import hashlib
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch

from aftertaste.tracing.models.hardware import dtype_name
from aftertaste.tracing.models.info import ModelInfo
from aftertaste.tracing.models.structure import context_length, find_layers

_SIGNS_PER_TENSOR = 1 << 20
# The properties that identify PEFT's layers and models, and the settings that affect their output.
_ADAPTER_PROPERTIES = ("disable_adapters", "has_active_enabled_adapter")
_ADAPTER_SETTINGS = ("active_adapters", "merged_adapters", "scaling")


def describe_model(
    model: Any, name: str, revision: str | None, mixed_precision: bool = False
) -> ModelInfo:
    layers = find_layers(model)
    exact_hash, fingerprint = weight_hashes(model)
    if mixed_precision:  # Traces from plain half precision are wrong, and mustn't be reused.
        exact_hash = hashlib.sha256(f"{exact_hash} in mixed precision".encode()).hexdigest()
    config = model.config.get_text_config()
    return ModelInfo(
        name=name,
        revision=revision,
        family=config.model_type,
        depth=len(layers),
        width=getattr(config, "hidden_size", model.get_input_embeddings().weight.shape[1]),
        vocabulary=model.get_input_embeddings().weight.shape[0],
        context=context_length(model),
        block_weights=sum(map(_unpacked_numel, layers.parameters())),
        dtype=dtype_name(model.dtype),
        device=model.device.type,
        weights=exact_hash,
        fingerprint=fingerprint,
        mixed_precision=mixed_precision,
    )


def _unpacked_numel(weight: torch.Tensor) -> int:
    """Return a weight's true number of elements. bitsandbytes packs 4-bit weights in pairs."""
    return math.prod((getattr(weight, "quant_state", None) or weight).shape)


def weight_hashes(model: Any) -> tuple[str, str]:
    """Return the exact hash of the model and the fingerprint of its weights' signs.

    Parameter names are left out, because libraries rename and regroup them between releases.
    """
    # The config is hashed too: the same weights give other outputs under another rotary base or
    # attention window.
    ignored = ("_name_or_path", "transformers_version", "architectures", "dtype", "use_cache")
    config = {key: value for key, value in model.config.to_dict().items() if key not in ignored}
    exact = hashlib.sha256(repr(sorted(config.items())).encode())
    signs = []
    for parameter in model.parameters():
        values = parameter.detach().flatten().cpu()
        exact.update(values.view(torch.uint8).numpy().data)
        sample = values[:: len(values) // _SIGNS_PER_TENSOR + 1]
        signs.append(hashlib.sha256(np.packbits(sample.signbit().numpy()).data).digest())
    for part in chain(_non_parameter_state(model), _adapter_state(model)):
        exact.update(part)
    return exact.hexdigest(), hashlib.sha256(b"".join(sorted(signs))).hexdigest()[:32]


def _non_parameter_state(model: Any) -> Iterator[bytes]:
    """Yield the bytes of saved state other than parameters, such as quantisation scales."""
    parameters = {id(parameter) for parameter in model.parameters()}
    for value in model.state_dict(keep_vars=True).values():
        for part in value if isinstance(value, tuple) else (value,):
            if not isinstance(part, torch.Tensor):
                yield repr(part).encode()
            elif id(part) not in parameters:
                plain = part.dequantize() if part.is_quantized else part.detach()
                yield plain.flatten().contiguous().cpu().view(torch.uint8).numpy().tobytes()


def _adapter_state(model: Any) -> Iterator[bytes]:
    """Yield bytes that say which adapters are active and at what scale, which no weight shows."""
    for module in model.modules():
        if any(
            isinstance(getattr(type(module), name, None), property) for name in _ADAPTER_PROPERTIES
        ):
            values = (
                getattr(module, name, None) for name in _ADAPTER_PROPERTIES + _ADAPTER_SETTINGS
            )
            yield repr([value for value in values if not callable(value)]).encode()
