"""The `aftertaste cache` command."""

from typing import Annotated, Any

from typer import Option, echo

from aftertaste.cli.flags import LOADING, with_flags
from aftertaste.render import printable


@with_flags({"cache": LOADING["cache"]})
def command(
    clear: Annotated[
        bool, Option("--clear", help="Delete the cached traces. Other files are left alone.")
    ] = False,
    **options: Any,
) -> None:
    """Show the size of the trace cache, or clear it."""
    from rich.filesize import decimal

    from aftertaste.tracing.store import store_folder, store_usage

    folder = store_folder(options["cache"])
    found = store_usage(folder, delete=clear)
    entries = f"{found.entries:,} {'entry' if found.entries == 1 else 'entries'}"
    echo(f"{printable(folder)}: {'deleted ' if clear else ''}{entries}, {decimal(found.size)}")
