"""What a model is: its shape, found without code for any family, and two hashes of its weights."""

import hashlib
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.hardware import dtype_name
from aftertaste.tracing.models.locating import ModelInfo

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_SIGNS_PER_TENSOR = 1 << 20
# The properties by which PEFT's layers and models are known, and what else decides their output.
_ADAPTER_MARKS = ("disable_adapters", "has_active_enabled_adapter")
_ADAPTER_SETTINGS = ("active_adapters", "merged_adapters", "scaling")


def describe(model: Any, name: str, revision: str | None) -> ModelInfo:
    stack = blocks(model)
    exact, signs = weight_hashes(model)
    config = model.config.get_text_config()
    return ModelInfo(
        name=name,
        revision=revision,
        family=config.model_type,
        depth=len(stack),
        width=getattr(config, "hidden_size", model.get_input_embeddings().weight.shape[1]),
        vocabulary=model.get_input_embeddings().weight.shape[0],
        context=context_length(model),
        block_weights=sum(map(_unpacked_count, stack.parameters())),
        dtype=dtype_name(model.dtype),
        device=model.device.type,
        weights=exact,
        fingerprint=signs,
    )


def _unpacked_count(weight: torch.Tensor) -> int:
    """bitsandbytes packs 4-bit weights in pairs, and keeps their true shape beside them."""
    return math.prod((getattr(weight, "quant_state", None) or weight).shape)


def context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    stated = (getattr(config, field, None) for field in _CONTEXT_FIELDS)
    return next((value for value in stated if isinstance(value, int) and value > 1), None)


def rotary_thresholds(model: Any) -> set[int]:
    """Lengths past which a model may switch every position's rotary frequencies, as in LongRoPE."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    return {n for each in by_layer_type if (n := each.get("original_max_position_embeddings"))}


def blocks(model: Any) -> torch.nn.ModuleList:
    """The stack of layers: the largest list of modules, of the stated depth if there is one."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    if not lists:
        raise AftertasteError(f"{type(model).__name__} has no layers. Give a decoder-only model.")
    lists = [each for each in lists if hasattr(each, "is_cut_short")] or lists
    return max(lists, key=lambda m: (len(m) == depth, sum(p.numel() for p in m.parameters())))


def keep_first_blocks(model: Any, depth: int) -> None:
    """The stack is marked, since another list, as of a vision tower, may now be the largest."""
    stack: Any = blocks(model)
    del stack[depth:]
    stack.is_cut_short = True


def weight_hashes(model: Any) -> tuple[str, str]:
    """The exact hash and the fingerprint. Names are left out: libraries rename and regroup."""
    # The same weights compute something else under another rotary base or attention window.
    unused = ("_name_or_path", "transformers_version", "architectures", "dtype", "use_cache")
    config = {key: value for key, value in model.config.to_dict().items() if key not in unused}
    exact = hashlib.sha256(repr(sorted(config.items())).encode())
    signs = []
    for parameter in model.parameters():
        values = parameter.detach().flatten().cpu()
        exact.update(values.view(torch.uint8).numpy().data)
        sample = values[:: len(values) // _SIGNS_PER_TENSOR + 1]
        signs.append(hashlib.sha256(np.packbits(sample.signbit().numpy()).data).digest())
    for part in chain(_other_state(model), _adapter_switches(model)):
        exact.update(part)
    return exact.hexdigest(), hashlib.sha256(b"".join(sorted(signs))).hexdigest()[:32]


def _other_state(model: Any) -> Iterator[bytes]:
    """What is saved with a model beside its parameters, such as the scales of quantised weights."""
    parameters = {id(parameter) for parameter in model.parameters()}
    for value in model.state_dict(keep_vars=True).values():
        for part in value if isinstance(value, tuple) else (value,):
            if not isinstance(part, torch.Tensor):
                yield repr(part).encode()
            elif id(part) not in parameters:
                plain = part.dequantize() if part.is_quantized else part.detach()
                yield plain.flatten().contiguous().cpu().view(torch.uint8).numpy().tobytes()


def _adapter_switches(model: Any) -> Iterator[bytes]:
    """Which adapters are on, and how strongly. No weight shows that."""
    for module in model.modules():
        if any(isinstance(getattr(type(module), name, None), property) for name in _ADAPTER_MARKS):
            values = (getattr(module, name, None) for name in _ADAPTER_MARKS + _ADAPTER_SETTINGS)
            yield repr([value for value in values if not callable(value)]).encode()
