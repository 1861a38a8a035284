from typing import Annotated, Any

from typer import Option, echo

from aftertaste.cli.flags import LOADING, shared
from aftertaste.render.display import printable


@shared({"cache": LOADING["cache"]})
def command(
    clear: Annotated[
        bool, Option("--clear", help="Delete the store's entries, and no other file.")
    ] = False,
    **options: Any,
) -> None:
    """Show the trace store's size, or clear it."""
    from rich.filesize import decimal

    from aftertaste.tracing.store import store_folder, survey

    folder = store_folder(options["cache"])
    found = survey(folder, delete=clear)
    held = (
        f"{found.entries:,} {'entry' if found.entries == 1 else 'entries'}, {decimal(found.size)}"
    )
    echo(f"{printable(folder)}: {'deleted ' if clear else ''}{held}")
