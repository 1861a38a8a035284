"""Models that are loaded for one caller alone, which may train or otherwise change them."""

import os
from typing import Any

import torch
import transformers

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.models.errors import explain_load_errors
from aftertaste.tracing.models.loading import load_model
from aftertaste.tracing.models.locating import ModelLike, expand_home, unwrap_model
from aftertaste.tracing.models.placement import copy_to
from aftertaste.tracing.models.structure import keep_first_layers
from aftertaste.tracing.options import PassSettings


def copy_of_target(
    model: ModelLike, settings: PassSettings, dtype: str, device: str, num_layers: int | None
) -> Any:
    """Return a new copy of the causal language model, cut to `num_layers` layers if given."""
    if isinstance(model, str | os.PathLike):
        placement = None if device == "cpu" else torch.device(device)
        return load_model(os.fspath(model), settings, getattr(torch, dtype), placement, num_layers)
    copy = copy_to(unwrap_model(model), torch.device(device), getattr(torch, dtype))
    if num_layers is not None:
        keep_first_layers(copy, num_layers)
    return copy.eval()


def load_auxiliary(
    name: str, auto_class: str, settings: PassSettings, device: str, num_layers: int | None
) -> tuple[Any, Any]:
    """Load any `transformers` model in float32, and return it with its tokenizer."""
    if not hasattr(transformers, auto_class):
        raise AftertasteError(f"transformers has no class {auto_class}. Try AutoModel.")
    path, trust = expand_home(name), settings.trust_remote_code
    # Weights that the checkpoint lacks, such as a new head, must be the same at every load.
    with explain_load_errors(name), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        loader = getattr(transformers, auto_class)
        model = loader.from_pretrained(path, dtype=torch.float32, trust_remote_code=trust)
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=trust)
    if num_layers is not None:
        keep_first_layers(model, num_layers)
    return model.to(device).eval(), tokenizer
