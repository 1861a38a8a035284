"""Flags that several commands share. A command receives them in its `**options`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from aftertaste.tracing.options import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW

Command = TypeVar("Command", bound=Callable[..., None])
Flags = dict[str, inspect.Parameter]

InputArgument = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Files, folders, tables, or a Hub data set with --split."),
]
MODEL_HELP = "A Hub id or a folder, of a model or a PEFT adapter."
ModelOption = Annotated[str, Option("--model", metavar="M", help=MODEL_HELP)]


def _flag_group(panel: str, **flags: tuple[Any, Any, str]) -> Flags:
    """Declare the flags of one help panel. Each is given as (type, default, help text)."""
    group = {}
    for name, (kind, default, text) in flags.items():
        # A flag that is repeated to give a list is named in the singular.
        spelling = "--" + name.replace("_", "-").replace("columns", "column")
        option = Option(spelling, help=text, rich_help_panel=panel)
        group[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[kind, option],
        )
    return group


READING = _flag_group(
    "Reading",
    split=(str | None, None, "A data set's split, such as train or validation."),
    text_columns=(list[str] | None, None, "A table's text column. Repeat it to join several."),
    id_column=(str | None, None, "A table's id column, or @row for row numbers."),
    label_column=(str | None, None, "A table's label column, or @none."),
    language=(str | None, None, "The language of every file."),
)
LOADING = _flag_group(
    "Model",
    tokenizer=(str | None, None, "A Hub id or a folder, if the model comes without one."),
    revision=(str | None, None, "The model's branch, tag or commit on the Hub."),
    trust_remote_code=(bool, False, "Allow the code in the model's repository to run."),
    device=(str, "auto", "auto, cpu, mps, cuda (every GPU), or a list such as cuda:0,cuda:2."),
    dtype=(str, "auto", "auto, float32, bfloat16 or float16."),
    max_tokens=(
        int | None,
        None,
        f"Truncate each file to this many tokens. Default: {DEFAULT_MAX_TOKENS}.",
    ),
    window=(int | None, None, f"Tokens in one forward pass. Default: up to {DEFAULT_WINDOW}."),
    cache=(Path | None, None, "The folder of cached traces. By default ~/.cache/aftertaste."),
)
TRACING = LOADING | _flag_group(
    "Model",
    quantize=(str | None, None, "8bit or 4bit: load the model with bitsandbytes."),
    no_cache=(bool, False, "Don't read or write cached traces."),
    batch_tokens=(int | None, None, "Tokens in a batch. By default it suits the device."),
    scheduler=(str | None, None, "A Dask scheduler whose workers run the model."),
)

ATTACK_RESOURCES = _flag_group(
    "Extra inputs for attacks",
    reference_model=(str | None, None, "A second model, or @base for an adapter's base model."),
    frequency_corpus=(list[str] | None, None, "Files to count token frequencies in, for dc_pdd."),
    recall_prefix=(
        list[str] | None,
        None,
        "Files of known membership, for recall, con_recall, camia and fsd.",
    ),
)
ATTACKS_SYNTAX = "Comma-separated, as in loss,min_k:fraction=0.1,0.3, or FILE.py:FUNCTION."


def with_flags(*groups: Flags) -> Callable[[Command], Command]:
    """Decorate a command so that Typer sees the flags of `groups` in place of its `**options`.

    A parameter that the command declares itself overrides the shared flag of the same name.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        added = {n: p for group in groups for n, p in group.items() if n not in own}
        setattr(command, "__signature__", signature.replace(parameters=[*(own | added).values()]))  # noqa: B010
        command.__annotations__ = {n: p.annotation for n, p in (own | added).items()}
        return command

    return decorate


def library_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Convert the shared flags to the keyword arguments of a library function that runs a model."""
    options = {name: value for name, value in flags.items() if name != "no_cache" and value != []}
    return options | {"progress": True} | ({"cache": False} if flags.get("no_cache") else {})
