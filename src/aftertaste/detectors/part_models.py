"""The models that a detector part asks for: a private copy of the target, or an auxiliary model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Context
from aftertaste.detectors.storable import storable
from aftertaste.tracing.store import Store

OWN_MODEL = "model"
"""The key under which a built-in part asks for its one model."""


@storable("model_spec")
@dataclass(frozen=True)
class ModelSpec:
    """Which model a part wants. It is loaded afresh for the part, which is free to train it."""

    name: str | None = None
    """The Hub id or folder of an auxiliary model. None means the target model."""
    num_layers: int | None = None
    """Keep only this many of the first layers. None keeps them all."""
    auto_class: str = "AutoModel"
    """The `transformers` class that loads an auxiliary model."""


@dataclass(frozen=True)
class LoadedModel:
    """A `transformers` model in evaluation mode, on the target's device, with its tokenizer."""

    model: Any
    tokenizer: Any
    fingerprint: str
    """A hash of the weights as they were loaded."""
    store: Store | None = None
    """The run's trace store, in which a part may cache the model's outputs."""


def load_models(specs: Mapping[str, ModelSpec], context: Context | None) -> dict[str, LoadedModel]:
    """Load a new copy of each model in `specs`."""
    if not specs:
        return {}
    if context is None:
        raise AftertasteError("A part of this detector runs a model. Use `fit` or `score`.")
    from aftertaste.tracing.models.identity import weight_hashes
    from aftertaste.tracing.models.private_copies import copy_of_target, load_auxiliary

    tracer, loaded = context.tracer, {}
    for key, spec in specs.items():
        if spec.name is None:
            model = copy_of_target(
                tracer.model,
                tracer.settings,
                tracer.info.dtype,
                tracer.torch_device,
                spec.num_layers,
            )
            loaded[key] = LoadedModel(model, tracer.encoder.tokenizer, tracer.info.fingerprint)
        else:
            model, tokenizer = load_auxiliary(
                spec.name, spec.auto_class, tracer.settings, tracer.torch_device, spec.num_layers
            )
            loaded[key] = LoadedModel(model, tokenizer, weight_hashes(model)[1], tracer.store)
    return loaded
