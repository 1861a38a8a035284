"""A loaded model's layers and context length, found without code for any model family."""

from typing import Any

import torch

from aftertaste._util.errors import AftertasteError

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")


def context_length(model: Any) -> int | None:
    """Return the context length in the model's config, or None if it states none."""
    config = model.config.get_text_config()
    values = (getattr(config, field, None) for field in _CONTEXT_FIELDS)
    return next((value for value in values if isinstance(value, int) and value > 1), None)


def rotary_thresholds(model: Any) -> set[int]:
    """Return the sequence lengths past which the model may change its rotary frequencies.

    LongRoPE, for example, then changes them at every position, the early ones included.
    """
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    return {n for each in by_layer_type if (n := each.get("original_max_position_embeddings"))}


def find_layers(model: Any) -> torch.nn.ModuleList:
    """Return the model's list of layers.

    That is the `ModuleList` with the most parameters, preferring one of the length in the config.
    """
    num_layers = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    if not lists:
        raise AftertasteError(f"{type(model).__name__} has no layers. Give a decoder-only model.")
    lists = [each for each in lists if hasattr(each, "is_truncated")] or lists
    return max(lists, key=lambda m: (len(m) == num_layers, sum(p.numel() for p in m.parameters())))


def linear_modules(layers: torch.nn.Module, attention_only: bool = False) -> dict[str, Any]:
    """Return the linear modules within `layers` by name, or only those of the attention."""
    from transformers.pytorch_utils import Conv1D

    attention = [m for m in layers.modules() if "attention" in type(m).__name__.lower()]
    in_attention = {inner for module in attention for inner in module.modules()}
    return {
        name: module
        for name, module in layers.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and (module in in_attention or not attention_only)
    }


def keep_first_layers(model: Any, num_layers: int) -> None:
    """Delete all but the first `num_layers` layers of `model`.

    The list is marked for `find_layers`, because another, such as a vision tower's, may now be the
    largest.
    """
    layers: Any = find_layers(model)
    del layers[num_layers:]
    layers.is_truncated = True
