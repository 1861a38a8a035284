"""Loading any causal model, with one clear line when that fails."""

import json
import re
from typing import Any

import torch

from aftertaste.errors import AftertasteError, notice
from aftertaste.options import PassSettings
from aftertaste.tracing.identity import blocks
from aftertaste.tracing.locating import expanded, explained, model_folder
from aftertaste.tracing.placement import device_map, free_memory

_WRAPPERS = {"_orig_mod": "torch.compile", "module": "DataParallel"}


def load_model(name: str, settings: PassSettings, dtype: torch.dtype, place: Any = None) -> Any:
    """`place` is a `transformers` device map; by default the model stays on the CPU."""
    config = _config(name, settings)
    with explained(name):
        model, report = _auto_class(config).from_pretrained(
            expanded(name),
            config=config,
            dtype=dtype,
            device_map=place,
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Its own error names no weight.
        )
    _check_weights(name, model, report)
    return model.eval()


def load_replicas(
    name: str, settings: PassSettings, dtype: torch.dtype, devices: list[torch.device]
) -> list[Any]:
    """A copy on each device, or one model spread over all of them if a copy doesn't fit."""
    several = len(set(devices)) > 1 and all(device.type == "cuda" for device in devices)
    if several and (places := device_map(_skeleton(name, settings), dtype, free_memory(devices))):
        return [load_model(name, settings, dtype, places)]
    return [load_model(name, settings, dtype, None if d.type == "cpu" else d) for d in devices]


def _skeleton(name: str, settings: PassSettings) -> Any:
    config = _config(name, settings)
    with explained(name), torch.device("meta"):
        return _auto_class(config).from_config(config, trust_remote_code=settings.trust_remote_code)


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
