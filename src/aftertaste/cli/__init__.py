"""Flags to library calls, and nothing else."""

import os
import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from aftertaste import __version__
from aftertaste.display import printable
from aftertaste.errors import AftertasteError, Notice, first_line

app = typer.Typer(
    help="Was this code model trained on this file?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _name in ("demo", "score", "fit", "evaluate", "audit", "plant"):
    app.command(_name)(import_module(f"aftertaste.cli.{_name}").command)
app.add_typer(import_module("aftertaste.cli.entry").app, name="entry")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"aftertaste {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    kind = "note" if issubclass(category, Notice) else "warning"
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def main() -> None:
    # Our own errors quote whatever matters in these libraries' reports.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.showwarning = _show_warning
    try:
        app(prog_name="aftertaste")
    except AftertasteError as error:
        sys.exit(f"error: {printable(error)}")
    except OSError as error:
        sys.exit(f"error: {first_line(error)}. Mend that, then run the same command again.")
