"""Load a model in 8 or 4 bits with bitsandbytes, and estimate the size of quantised weights."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.errors import explain_load_errors
from aftertaste.tracing.models.locating import model_file
from aftertaste.tracing.models.structure import find_layers

# NF4 keeps a float32 scale for every 64 weights.
_BYTES_PER_WEIGHT = {"8bit": 1.0, "4bit": 0.5 + 4 / 64}
_SYNCHRONOUS_LOADING = "HF_DEACTIVATE_ASYNC_LOAD"
_environment_lock = threading.Lock()


def is_quantized(config: Any) -> bool:
    return any(
        getattr(each, "quantization_config", None) for each in (config, config.get_text_config())
    )


def quantization_config(quantize: str, dtype: torch.dtype) -> Any:
    """Return the config that loads the linear modules of the layers as LLM.int8() or NF4."""
    from transformers import BitsAndBytesConfig

    if find_spec("bitsandbytes") is None:
        raise AftertasteError("--quantize needs bitsandbytes. Run `pip install bitsandbytes`.")
    if quantize == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )


@contextmanager
def one_weight_at_a_time() -> Iterator[None]:
    """Make `transformers` quantise each weight before it loads the next, within this block.

    Release 5.0 would load them all in the background, and so fill the GPU with unquantised ones.
    Its only switch for that is an environment variable.
    """
    with _environment_lock:
        was_unset = _SYNCHRONOUS_LOADING not in os.environ
        os.environ.setdefault(_SYNCHRONOUS_LOADING, "1")
        try:
            yield
        finally:
            if was_unset:
                del os.environ[_SYNCHRONOUS_LOADING]


def layer_bytes_once_quantized(skeleton: Any, quantize: str, dtype: torch.dtype) -> float:
    """Return the bytes that the model's layers will take once bitsandbytes has quantised them.

    Only linear modules are quantised. Norms and fused experts keep their size.
    """
    from transformers.pytorch_utils import Conv1D

    layers: Any = find_layers(skeleton)
    linears = (module for module in layers.modules() if type(module) in (torch.nn.Linear, Conv1D))
    quantized = sum(module.weight.numel() for module in linears)
    others = sum(weight.numel() for weight in layers.parameters()) - quantized
    return quantized * _BYTES_PER_WEIGHT[quantize] + others * dtype.itemsize


def layer_bytes_as_stored(skeleton: Any, name: str, revision: str | None) -> float | None:
    """Return the bytes of the layers in a quantised checkpoint, or None if its files are missing.

    This works for any quantisation method: it is the checkpoint's size, less 16 bits for each
    parameter outside the layers.
    """
    with explain_load_errors(name):
        if index := model_file(name, "model.safetensors.index.json", revision):
            shards = set(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())
        else:
            shards = {"model.safetensors"}
        paths = [path for shard in shards if (path := model_file(name, shard, revision))]
    if len(paths) < len(shards):
        return None
    inside = set(find_layers(skeleton).parameters())
    outside = sum(weight.numel() for weight in skeleton.parameters() if weight not in inside)
    return sum(path.stat().st_size for path in paths) - 2 * outside
