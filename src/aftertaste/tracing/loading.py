"""Loading any causal model and its tokenizer, with one clear line when that fails."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch

from aftertaste.errors import AftertasteError
from aftertaste.options import PassSettings
from aftertaste.tracing.locating import ModelLike, explained, model_folder, model_name

# The share of a GPU that weights may take; the rest is for activations and the head's slices.
_WEIGHT_SHARE = 0.8


def load_tokenizer(model: ModelLike, settings: PassSettings) -> Any:
    given = settings.tokenizer
    if given is not None and not isinstance(given, str | os.PathLike):
        # Calling a fast tokenizer resets its padding and truncation, and threads can't share one.
        return copy.deepcopy(given)
    if given is None and isinstance(model, torch.nn.Module) and not model.name_or_path:
        raise AftertasteError("This model was not loaded from a folder. Pass tokenizer= too.")
    from transformers import AutoTokenizer

    name = model_name(model if given is None else given)
    with explained(name):
        tokenizer = AutoTokenizer.from_pretrained(
            _expanded(name),
            revision=settings.revision if given is None else None,
            trust_remote_code=settings.trust_remote_code,
        )
    # Without tokenizer files, some families build an empty tokenizer instead of failing.
    ordinary = set(tokenizer("x = 1", add_special_tokens=False)["input_ids"])
    if not ordinary - set(tokenizer.all_special_ids):
        raise AftertasteError(f"{name} has no tokenizer files. Name one with --tokenizer.")
    return tokenizer


def load_model(name: str, settings: PassSettings, dtype: torch.dtype, place: Any = None) -> Any:
    """`place` is a `transformers` device map; by default the model stays on the CPU."""
    from transformers import AutoModelForCausalLM

    config = _config(name, settings)
    with explained(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            _expanded(name),
            config=config,
            dtype=dtype,
            device_map=place,
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        raise AftertasteError(
            f"{name} lacks weights that a causal model needs, such as "
            f"{min(report['missing_keys'])}. Give a whole decoder-only language model."
        )
    return model.eval()


def load_replicas(
    name: str, settings: PassSettings, dtype: torch.dtype, devices: list[torch.device]
) -> list[Any]:
    """A copy on each device, or one model spread over all of them if a copy doesn't fit."""
    if all(device.type == "cuda" for device in devices):
        room = {d.index or 0: int(_WEIGHT_SHARE * torch.cuda.mem_get_info(d)[0]) for d in devices}
        if len(room) > 1 and _weight_bytes(name, settings, dtype) > min(room.values()):
            return [load_model(name, settings, dtype, _spread(name, settings, dtype, room))]
    return [load_model(name, settings, dtype, None if d.type == "cpu" else d) for d in devices]


def _skeleton(name: str, settings: PassSettings) -> Any:
    from transformers import AutoModelForCausalLM

    config = _config(name, settings)
    with explained(name), torch.device("meta"):
        return AutoModelForCausalLM.from_config(
            config, trust_remote_code=settings.trust_remote_code
        )


def _weight_bytes(name: str, settings: PassSettings, dtype: torch.dtype) -> int:
    return sum(p.numel() for p in _skeleton(name, settings).parameters()) * dtype.itemsize


def _spread(name: str, settings: PassSettings, dtype: torch.dtype, room: dict[int, int]) -> Any:
    from accelerate import infer_auto_device_map

    model = _skeleton(name, settings)
    places = infer_auto_device_map(
        model, room, list(model._no_split_modules or ()), dtype=dtype, fallback_allocation=True
    )
    if not set(places.values()) <= set(room):
        raise AftertasteError(
            f"{name} doesn't fit on the {len(room)} GPUs together. Use more, or --device cpu."
        )
    return places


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
            _expanded(name),
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
        )
    if getattr(config, "is_encoder_decoder", False):
        raise AftertasteError(f"{name} is an encoder-decoder. Give a decoder-only model.")
    return config


def _expanded(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name
