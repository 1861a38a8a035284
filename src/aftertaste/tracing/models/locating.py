"""All that can be known of a model without PyTorch: its name, its files, its stored description."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from aftertaste._util.errors import AftertasteError, first_line, is_out_of_memory

ADAPTER_CONFIG = "adapter_config.json"
NO_BASE = "{} has no adapter, so it has no @base. Give --reference-model a model's name."
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


class _LoadedModel(Protocol):
    """A PyTorch module, described without importing PyTorch."""

    def named_parameters(self) -> Iterator[tuple[str, Any]]: ...


ModelLike = str | os.PathLike[str] | _LoadedModel
"""A Hub id, a folder, or a `transformers` model that is already loaded."""


@dataclass(frozen=True)
class ModelInfo:
    """A model's identity and shape, as the run record shows them."""

    name: str
    revision: str | None
    family: str
    depth: int
    width: int
    vocabulary: int
    context: int | None
    """None for a model that states no limit."""
    block_weights: int
    """Weights in the blocks. With the head's `width * vocabulary`, they measure a token's cost."""
    dtype: str
    device: str
    weights: str
    """A hash of every weight as it is loaded. It keys the store."""
    fingerprint: str
    """A hash of the weights' signs, which precision doesn't change. It ties down a detector."""


def model_name(model: ModelLike) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    model = unwrapped(model)
    return str(getattr(model, "name_or_path", "") or type(model).__name__)


def unwrapped(model: ModelLike) -> Any:
    """The model inside `DataParallel`, `torch.compile` and their like, which only run it."""
    children = dict(model.named_children()) if hasattr(model, "named_children") else {}
    if list(children) in (["module"], ["_orig_mod"]):
        return unwrapped(*children.values())
    return model


def checked_model(model: ModelLike) -> Any:
    """A name as it is, and a loaded model without its wrapper. Anything else is refused."""
    model = unwrapped(model)
    if not isinstance(model, str | os.PathLike) and not hasattr(model, "get_output_embeddings"):
        raise AftertasteError(
            f"A {type(model).__name__} is not a transformers model. "
            "Give a loaded causal language model, its folder or its Hub id."
        )
    return model


def expanded(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


def model_folder(name: str, revision: str | None) -> Path:
    """Where the model's files lie. For a Hub id, the folder's name is the revision."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not any((folder / file).is_file() for file in ("config.json", ADAPTER_CONFIG)):
            raise AftertasteError(
                f"{name} has no config.json. Give the folder that save_pretrained wrote."
            )
        return folder
    if folder.exists() or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise AftertasteError(f"{name} is not a folder. Give a model's folder or its Hub id.")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with explained(name):
        try:
            return Path(hf_hub_download(name, "config.json", revision=revision)).parent
        except EntryNotFoundError:
            if adapter := model_file(name, ADAPTER_CONFIG, revision):
                return adapter.parent
            raise


def model_file(
    name: str, filename: str, revision: str | None, local_files_only: bool = False
) -> Path | None:
    """A file of a folder or of a Hub model, if it has one."""
    if (folder := Path(expanded(name))).is_dir():
        return path if (path := folder / filename).is_file() else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    try:
        return Path(
            hf_hub_download(name, filename, revision=revision, local_files_only=local_files_only)
        )
    except (EntryNotFoundError, HFValidationError):
        return None


@dataclass(frozen=True)
class Base:
    """The model that an adapter goes on."""

    name: str
    revision: str | None
    folder: Path


def adapter_base(folder: Path) -> Base | None:
    """None if `folder` holds no adapter. Weights beside a local one are its base."""
    path = folder / ADAPTER_CONFIG
    if not path.is_file():
        return None
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHT_FILES)
    if has_weights and (folder / "config.json").is_file() and folder.parent.name != "snapshots":
        return Base(str(folder), None, folder)
    with explained(str(path)):
        stated = json.loads(path.read_text(encoding="utf-8"))
        name, revision = stated.get("base_model_name_or_path"), stated.get("revision")
    where = f"base_model_name_or_path in {path}"
    if not name:
        raise AftertasteError(f"The adapter names no base model. Set {where}.")
    try:
        base = Base(name, revision, model_folder(name, revision))
    except AftertasteError as error:
        raise AftertasteError(f"{error} It is the adapter's base, by {where}.") from error
    if (base.folder / ADAPTER_CONFIG).is_file():
        raise AftertasteError(f"The adapter's base {name} is an adapter too. Correct {where}.")
    return base


def stored_dtype(folder: Path) -> str | None:
    folder = base.folder if (base := adapter_base(folder)) else folder
    with explained(str(folder)):
        stated = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        return stated.get("dtype") or stated.get("torch_dtype")


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except AftertasteError:
        raise
    except Exception as error:
        raise AftertasteError(f"Can't load {name}: {_cause_and_remedy(error)}") from error


def _cause_and_remedy(error: BaseException) -> str:
    kinds, link = set(), error
    while type(link).__name__ not in kinds:
        kinds.add(type(link).__name__)
        link = link.__cause__ or link
    if "GatedRepoError" in kinds:
        return "it is gated. Accept its terms on the Hub, then run `hf auth login`."
    if "RevisionNotFoundError" in kinds:
        return "it has no such revision. Check --revision."
    if "RepositoryNotFoundError" in kinds:
        return "no folder or Hub model has this name. Check it, or run `hf auth login`."
    if kinds & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "ConnectError"}:
        return "it isn't on this machine, and the Hub didn't supply it. Connect, or give a folder."
    if "trust_remote_code" in str(error):
        return "it brings its own code. If you trust that code, add --trust-remote-code."
    if "Unrecognized configuration class" in str(error):
        return "it is not a causal language model. Give a decoder-only model."
    if is_out_of_memory(error):
        return (
            "it doesn't fit in memory. Try --quantize 4bit, --dtype bfloat16 or a larger --device."
        )
    return f"{first_line(error)}. Check the name, and that the model's files are whole."


ModelChoice = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike] | None


def models_by_name(choice: ModelChoice) -> dict[str, ModelLike]:
    """Each model by the shortest ending of its name that tells it from the others."""
    if isinstance(choice, Mapping):
        return dict(choice)
    models: list[Any] = (
        list(choice) if isinstance(choice, Sequence) and not isinstance(choice, str) else [choice]
    )
    if choice is None or not models:
        return {}
    paths = [Path(model_name(model)).parts for model in models]
    for length in range(1, max(map(len, paths)) + 2):
        names = ["/".join(parts[-length:]) or "." for parts in paths]
        if len(set(names)) == len(names):
            return dict(zip(names, models, strict=True))
    raise AftertasteError("Two models have the same name. Give each once, or pass {name: model}.")
