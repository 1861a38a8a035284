"""Flags that several commands share. They reach a command as its `**options`."""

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


def _group(panel: str, **flags: tuple[Any, Any, str]) -> Flags:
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


READING = _group(
    "Reading",
    split=(str | None, None, "A data set's split, such as train or validation."),
    text_columns=(list[str] | None, None, "A table's text column. Repeat it to join several."),
    id_column=(str | None, None, "A table's id column, or @row for row numbers."),
    label_column=(str | None, None, "A table's label column, or @none."),
    language=(str | None, None, "The language of every file."),
)
LOADING = _group(
    "Model",
    tokenizer=(str | None, None, "A Hub id or a folder, if the model comes without one."),
    revision=(str | None, None, "The model's branch, tag or commit on the Hub."),
    trust_remote_code=(bool, False, "Let the model's own code run."),
    device=(str, "auto", "auto, cpu, mps, cuda (every GPU), or a list such as cuda:0,cuda:2."),
    dtype=(str, "auto", "auto, float32, bfloat16 or float16."),
    max_tokens=(int | None, None, f"Tokens read from a file. By default {DEFAULT_MAX_TOKENS}."),
    window=(int | None, None, f"Tokens seen at once. By default up to {DEFAULT_WINDOW}."),
    cache=(Path | None, None, "The trace store. By default ~/.cache/aftertaste."),
)
TRACING = LOADING | _group(
    "Model",
    quantize=(str | None, None, "8bit or 4bit: load the model with bitsandbytes."),
    no_cache=(bool, False, "Store no traces."),
    batch_tokens=(int | None, None, "Tokens in a batch. By default it suits the device."),
    scheduler=(str | None, None, "A Dask scheduler whose workers run the model."),
)

ATTACK_RESOURCES = _group(
    "Attacks that need more",
    reference_model=(str | None, None, "The second model, or @base for an adapter's."),
    frequency_corpus=(list[str] | None, None, "Files to count tokens in, for dc_pdd."),
    recall_prefix=(
        list[str] | None,
        None,
        "Files of known membership, for recall, con_recall, camia and fsd.",
    ),
)
ATTACKS_SYNTAX = "Names with commas, as in loss,min_k:fraction=0.1,0.3, or FILE.py:FUNCTION."


def shared(*groups: Flags) -> Callable[[Command], Command]:
    """Show `groups` to Typer in place of `**options`, less any that the command names itself."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        added = {n: p for group in groups for n, p in group.items() if n not in own}
        setattr(command, "__signature__", signature.replace(parameters=[*(own | added).values()]))  # noqa: B010
        command.__annotations__ = {n: p.annotation for n, p in (own | added).items()}
        return command

    return decorate


def library_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The keyword options for a library function that runs a model."""
    options = {name: value for name, value in flags.items() if name != "no_cache" and value != []}
    return options | {"progress": True} | ({"cache": False} if flags.get("no_cache") else {})
