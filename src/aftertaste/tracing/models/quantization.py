"""Loading in 8 or 4 bits with bitsandbytes, and the room that quantised weights take."""

import json
from importlib.util import find_spec
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.identity import blocks
from aftertaste.tracing.models.locating import explained, model_file

# NF4 keeps a float32 scale for every 64 weights.
_BYTES_PER_WEIGHT = {"8bit": 1.0, "4bit": 0.5 + 4 / 64}


def is_quantized(config: Any) -> bool:
    return any(
        getattr(each, "quantization_config", None) for each in (config, config.get_text_config())
    )


def quantization_config(quantize: str, dtype: torch.dtype) -> Any:
    """LLM.int8() or NF4, for the linear layers of the blocks."""
    from transformers import BitsAndBytesConfig

    if find_spec("bitsandbytes") is None:
        raise AftertasteError("--quantize needs bitsandbytes. Run `pip install bitsandbytes`.")
    if quantize == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )


def block_bytes_once_quantized(skeleton: Any, quantize: str, dtype: torch.dtype) -> float:
    """Only linear layers are quantised; norms and fused experts keep their size."""
    from transformers.pytorch_utils import Conv1D

    stack: Any = blocks(skeleton)
    layers = (layer for layer in stack.modules() if type(layer) in (torch.nn.Linear, Conv1D))
    quantized = sum(layer.weight.numel() for layer in layers)
    others = sum(weight.numel() for weight in stack.parameters()) - quantized
    return quantized * _BYTES_PER_WEIGHT[quantize] + others * dtype.itemsize


def block_bytes_as_stored(skeleton: Any, name: str, revision: str | None) -> float | None:
    """For any method: the checkpoint's size, less 16 bits for each weight outside the blocks."""
    with explained(name):
        if index := model_file(name, "model.safetensors.index.json", revision):
            shards = set(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())
        else:
            shards = {"model.safetensors"}
        paths = [path for shard in shards if (path := model_file(name, shard, revision))]
    if len(paths) < len(shards):
        return None
    inside = set(blocks(skeleton).parameters())
    outside = sum(weight.numel() for weight in skeleton.parameters() if weight not in inside)
    return sum(path.stat().st_size for path in paths) - 2 * outside
