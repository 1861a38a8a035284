"""What a model is: its shape, found without code for any family, and two hashes of its weights."""

import hashlib
from typing import Any

import numpy as np
import torch

from aftertaste.errors import AftertasteError
from aftertaste.tracing.hardware import dtype_name
from aftertaste.tracing.locating import ModelInfo

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_SIGNS_PER_TENSOR = 1 << 20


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
        block_weights=sum(p.numel() for p in stack.parameters()),
        dtype=dtype_name(model.dtype),
        device=model.device.type,
        weights=exact,
        fingerprint=signs,
    )


def context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    stated = (getattr(config, field, None) for field in _CONTEXT_FIELDS)
    return next((value for value in stated if isinstance(value, int) and value > 1), None)


def blocks(model: Any) -> torch.nn.ModuleList:
    """The stack of layers: the largest list of modules, of the stated depth if there is one."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    if not lists:
        raise AftertasteError(f"{type(model).__name__} has no layers. Give a decoder-only model.")
    return max(lists, key=lambda m: (len(m) == depth, sum(p.numel() for p in m.parameters())))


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
    return exact.hexdigest(), hashlib.sha256(b"".join(sorted(signs))).hexdigest()[:32]
