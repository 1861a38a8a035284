"""Loading any causal model, with one clear line when that fails."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError, notice, notice_unused
from aftertaste.tracing.models import quantization
from aftertaste.tracing.models.adapters import adapter_hidden, require_peft, with_adapter
from aftertaste.tracing.models.identity import blocks, keep_first_blocks
from aftertaste.tracing.models.locating import (
    ADAPTER_CONFIG,
    adapter_base,
    expanded,
    explained,
    model_file,
    model_folder,
)
from aftertaste.tracing.models.placement import device_map, free_memory
from aftertaste.tracing.options import PassSettings

_WRAPPERS = {"_orig_mod": "torch.compile", "module": "DataParallel"}

logger = logging.getLogger(__name__)


def load_model(
    name: str,
    settings: PassSettings,
    dtype: torch.dtype,
    place: Any = None,
    depth: int | None = None,
) -> Any:
    """`place` is a `transformers` device map; by default the model stays on the CPU.

    With a `depth`, only that many blocks are loaded, and a pass has to stop within them.
    """
    with _base(name, settings) as (base, base_settings, adapted):
        model = _from_pretrained(base, base_settings, dtype, place, depth)
    if adapted:
        logger.info("%s is an adapter. --reference-model @base compares it with its base.", name)
        model = with_adapter(model, name, settings.revision)
    return model.eval()


def load_replicas(
    name: str,
    settings: PassSettings,
    dtype: torch.dtype,
    devices: list[torch.device],
    depth: int | None = None,
) -> list[Any]:
    """A copy on each device, or one model spread over all of them if a copy doesn't fit."""
    if places := spread_over(devices, name, settings, dtype, depth):
        return [load_model(name, settings, dtype, places, depth)]
    return [
        load_model(name, settings, dtype, None if d.type == "cpu" else d, depth) for d in devices
    ]


def spread_over(
    devices: list[torch.device],
    name: str,
    settings: PassSettings,
    dtype: torch.dtype,
    depth: int | None = None,
) -> dict[str, str] | None:
    """The device map for a model that has to be spread over GPUs, or None."""
    if len(set(devices)) < 2 or any(device.type != "cuda" for device in devices):
        return None
    model = skeleton(name, settings, depth)
    quantized = _quantized_block_bytes(model, name, settings, dtype, depth)
    return device_map(model, dtype, free_memory(devices), quantized)


def skeleton(name: str, settings: PassSettings, depth: int | None = None) -> Any:
    """The model without its weights, and without any adapter or quantisation."""
    with _base(name, settings) as (base, settings, _):
        config = _config(base, settings)
        with explained(name), torch.device("meta"):
            trust = settings.trust_remote_code
            model = _auto_class(config).from_config(config, trust_remote_code=trust)
    model.tie_weights()  # Some releases leave a model on the meta device untied.
    if depth is not None:
        keep_first_blocks(model, depth)
    return model


@contextmanager
def _base(name: str, settings: PassSettings) -> Iterator[tuple[str, PassSettings, bool]]:
    """Where the whole weights are, and whether `name` has an adapter to put on them."""
    folder = model_folder(name, settings.revision)
    with explained(name):
        model_file(name, ADAPTER_CONFIG, settings.revision)
    if (base := adapter_base(folder)) is None:
        yield name, settings, False
        return
    if settings.adapter:
        require_peft(name)
    with adapter_hidden(folder) if base.folder == folder else nullcontext(base.name) as source:
        yield source, replace(settings, revision=base.revision), settings.adapter


def _from_pretrained(
    name: str, settings: PassSettings, dtype: torch.dtype, place: Any, depth: int | None
) -> Any:
    config, quantizing = _config(name, settings), {}
    if quantization.is_quantized(config):
        notice_unused(f"{name} is stored quantised", quantize=settings.quantize)
    elif settings.quantize:
        quantizing["quantization_config"] = quantization.quantization_config(
            settings.quantize, dtype
        )
    if place is None and (quantizing or quantization.is_quantized(config)):
        place = "cpu"  # A quantiser would otherwise choose a GPU.
    kind = (
        _auto_class(config) if depth is None else _cut_short(type(skeleton(name, settings)), depth)
    )
    with explained(name):
        model, report = kind.from_pretrained(
            expanded(name),
            config=config,
            dtype=dtype,
            device_map=place,
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Its own error names no weight.
            use_kernels=False,  # On a GPU, it would fetch code from the Hub, and fail offline.
            **quantizing,
        )
    _check_weights(name, model, report)
    return model


def _cut_short(kind: Any, depth: int) -> Any:
    """A model class that keeps its first `depth` blocks.

    The configuration stays as it is, since some families scale each block by the number of all.
    """

    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        kind.__init__(self, *args, **kwargs)
        keep_first_blocks(self, depth)

    members = {"__init__": build, "_keys_to_ignore_on_load_unexpected": [".*"]}
    # transformers looks a model's abilities and weight names up by its module and class name.
    return type(kind.__name__, (kind,), members | {"__module__": kind.__module__})


def _quantized_block_bytes(
    model: Any, name: str, settings: PassSettings, dtype: torch.dtype, depth: int | None
) -> float | None:
    """What the blocks of the skeleton `model` will take, or None if they aren't quantised."""
    if quantization.is_quantized(model.config):
        whole = model if depth is None else skeleton(name, settings)
        with _base(name, settings) as (base, settings, _):
            stored = quantization.block_bytes_as_stored(whole, base, settings.revision)
        return stored and stored * len(blocks(model)) / len(blocks(whole))
    if settings.quantize:
        return quantization.block_bytes_once_quantized(model, settings.quantize, dtype)
    return None


def _auto_class(config: Any) -> Any:
    """A model that also reads pictures is a causal language model when it is given none."""
    import transformers

    own_code = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ())
    causal = own_code or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _check_weights(name: str, model: Any, report: dict[str, Any]) -> None:
    """`transformers` fills what it can't load with random numbers, and drops what is left over."""
    unused = sorted(report["unexpected_keys"])
    if report["mismatched_keys"]:
        key, stored, stated = min(report["mismatched_keys"])
        raise AftertasteError(
            f"{name} holds {key} in the shape {list(stored)}, and its config.json asks for "
            f"{list(stated)}. Use the config.json that was saved with these weights."
        )
    if report["missing_keys"]:
        for prefix, wrapper in _WRAPPERS.items():
            if unused and all(key.startswith(f"{prefix}.") for key in unused):
                raise AftertasteError(
                    f"{name} was saved from inside {wrapper}, so its weights' names begin with "
                    f"'{prefix}.'. Save `model.{prefix}` instead, or take that off the names."
                )
        raise AftertasteError(
            f"{name} lacks weights that a causal model needs, such as "
            f"{min(report['missing_keys'])}. Give a whole decoder-only language model."
        )
    stack = blocks(model)
    path = next(path for path, module in model.named_modules() if module is stack)
    # Not an error: some models keep a layer for speculative decoding there.
    for key in unused:
        found = re.match(r"(.+?)\.(\d+)\.", key)
        if found and path.endswith(found[1]) and int(found[2]) >= len(stack):
            notice(
                f"{name} holds more layers than the {len(stack)} that its config.json names, "
                f"so weights such as {key} go unused. Check that file."
            )
            break


def _config(name: str, settings: PassSettings) -> Any:
    import transformers
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING

    folder = model_folder(name, settings.revision)
    with explained(name):
        stated = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        kind = stated.get("model_type")
        if kind not in CONFIG_MAPPING and "auto_map" not in stated:
            raise AftertasteError(
                f"{name} has the model type {kind!r}, which transformers "
                f"{transformers.__version__} doesn't know. Upgrade transformers."
            )
        config = transformers.AutoConfig.from_pretrained(
            expanded(name),
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
        )
    if getattr(config, "is_encoder_decoder", False):
        raise AftertasteError(f"{name} is an encoder-decoder. Give a decoder-only model.")
    return config
