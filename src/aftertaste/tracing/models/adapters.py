"""PEFT adapters: putting one on its base, and reading the base without it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError, first_line, is_out_of_memory
from aftertaste.tracing.models.locating import NO_BASE, expanded, explained, model_name


def require_peft(name: str) -> None:
    if find_spec("peft") is None:
        raise AftertasteError(f"{name} holds an adapter, which needs peft. Run `pip install peft`.")


def with_adapter(base: Any, name: str, revision: str | None) -> Any:
    """The adapter stays beside the weights: merging it in half precision would round it away."""
    import peft

    with explained(name):
        _add_token_rows(base, peft.load_peft_weights(expanded(name), "cpu", revision=revision))
        try:
            # Made on the meta device, new layers draw no random numbers, and show what is lacking.
            model = peft.PeftModel.from_pretrained(
                base, expanded(name), revision=revision, low_cpu_mem_usage=True, torch_device="cpu"
            )
        except (RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise AftertasteError(
                f"The adapter {name} doesn't fit its base ({first_line(error)}). "
                "Correct base_model_name_or_path in its adapter_config.json."
            ) from error
    if lacking := [key for key, weight in model.named_parameters() if weight.is_meta]:
        raise AftertasteError(
            f"The adapter {name} lacks weights that its adapter_config.json asks for, such as "
            f"{lacking[0]}. Check its base and its files."
        )
    return model


def _add_token_rows(base: Any, weights: dict[str, torch.Tensor]) -> None:
    """An adapter that was trained with added tokens brings a longer embedding of its own."""
    embedding = base.get_input_embeddings()
    path = next(path for path, module in base.named_modules() if module is embedding)
    endings = (f"{path}.weight", f"{path}.base_layer.weight")
    for key, weight in weights.items():
        if key.endswith(endings) and len(weight) != len(embedding.weight):
            with torch.random.fork_rng([base.device] if base.device.type == "cuda" else []):
                base.resize_token_embeddings(len(weight), mean_resizing=False)
            return


@contextmanager
def adapter_hidden(folder: Path) -> Iterator[str]:
    """A view of `folder` without the adapter, which `transformers` would otherwise load itself."""
    with TemporaryDirectory() as view:
        for path in folder.iterdir():
            if not path.name.startswith("adapter_"):
                Path(view, path.name).symlink_to(path.resolve())
        yield view


def without_adapter(model: Any) -> Any:
    """A loaded model with its adapters off. It shares the weights, and `model` stays as it is."""
    configs = getattr(model, "peft_config", None)
    if not configs:
        raise AftertasteError(NO_BASE.format(model_name(model)))
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        return model.get_base_model()
    trained_biases = any(getattr(each, "bias", "none") != "none" for each in configs.values())
    if trained_biases or any(getattr(layer, "merged", False) for layer in _adapted_layers(model)):
        raise AftertasteError(
            "This adapter has changed its base's own weights, by merging or by training biases. "
            "Give the base's name as --reference-model."
        )
    shared = {id(each): each for each in chain(model.parameters(), model.buffers())}
    # Switching an adapter off also freezes its weights, so they get new wrappers.
    plain = (each for each in model.parameters() if type(each) is torch.nn.Parameter)
    shared |= {id(each): torch.nn.Parameter(each.data, each.requires_grad) for each in plain}
    base = copy.deepcopy(model, shared)
    for layer in _adapted_layers(base):
        layer.enable_adapters(False)
    return base


def _adapted_layers(model: Any) -> list[Any]:
    switches = (
        (layer, getattr(type(layer), "disable_adapters", None)) for layer in model.modules()
    )
    return [layer for layer, switch in switches if isinstance(switch, property)]
