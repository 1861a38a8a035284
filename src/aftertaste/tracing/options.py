"""The keyword options that the library's functions share. Each mirrors a command-line flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from aftertaste._util.errors import AftertasteError, UnknownKeyword
from aftertaste._util.outputs import PathLike
from aftertaste.corpus import ReadSettings

DEFAULT_MAX_TOKENS = 8192
DEFAULT_WINDOW = 2048
DTYPES = ("auto", "float32", "bfloat16", "float16")
QUANTIZATIONS = ("8bit", "4bit")


class ReadOptions(TypedDict, total=False):
    """How to read `INPUT`; see `ReadSettings`."""

    split: str | None
    text_columns: Sequence[str] | None
    id_column: str | None
    label_column: str | None
    language: str | None


class Options(ReadOptions, total=False):
    """`ReadOptions`, and how to run the model; see `PassSettings`."""

    tokenizer: Any
    max_tokens: int | None
    window: int | None
    cache: PathLike | bool | None
    device: str
    dtype: str
    quantize: str | None
    batch_tokens: int | None
    revision: str | None
    trust_remote_code: bool
    scheduler: str | None
    progress: bool


@dataclass(frozen=True)
class PassSettings:
    """How to load a model and run it."""

    tokenizer: Any = None
    """The tokenizer, or its name. By default, the one that was saved with the model."""
    max_tokens: int | None = None
    """Tokens read from each file, special ones included."""
    window: int | None = None
    """Tokens that the model sees at once."""
    cache: PathLike | bool | None = None
    """The trace store's folder. None or True is the user's cache folder; False stores nothing."""
    device: str = "auto"
    dtype: str = "auto"
    batch_tokens: int | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    scheduler: str | None = None
    """The address of a Dask scheduler whose workers run the model."""
    progress: bool = False
    quantize: str | None = None
    """One of `QUANTIZATIONS`, to load the blocks' linear layers in."""
    adapter: bool = True
    """False loads the base of an adapter folder alone."""

    def __post_init__(self) -> None:
        for name, least in (("max_tokens", 2), ("window", 2), ("batch_tokens", 1)):
            value = getattr(self, name)
            if value is not None and value < least:
                flag = "--" + name.replace("_", "-")
                raise AftertasteError(f"{flag} is {value}. Give {least} or more.")
        if self.dtype not in DTYPES:
            raise AftertasteError(f"Unknown --dtype {self.dtype}. Use one of {', '.join(DTYPES)}.")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise AftertasteError(
                f"Unknown --quantize {self.quantize}. Use {' or '.join(QUANTIZATIONS)}."
            )


def split_options(options: Mapping[str, Any]) -> tuple[ReadSettings, PassSettings]:
    reading, known = ReadOptions.__annotations__, Options.__annotations__
    if unknown := options.keys() - known.keys():
        raise UnknownKeyword(
            f"Unknown keyword {min(unknown)!r}. The options are {', '.join(known)}."
        )
    return (
        ReadSettings(**{name: value for name, value in options.items() if name in reading}),
        PassSettings(**{name: value for name, value in options.items() if name not in reading}),
    )
