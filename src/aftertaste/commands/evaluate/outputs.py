"""Checking the output paths of `evaluate`, and writing its tables and plots to them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike, atomic_file, check_output
from aftertaste.commands.evaluate.result import Evaluation
from aftertaste.corpus import check_table_path, protect_inputs, write_table

_TABLE_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".json": "json"}
_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_outputs(
    table: PathLike | None,
    roc: PathLike | None,
    overlap: PathLike | None,
    found: PathLike | None,
    inputs: Sequence[Any],
) -> list[Path | None]:
    """Check the four output paths before any work is done, and return them in the same order."""
    for given, formats in ((table, _TABLE_FORMATS), (roc, _PLOT_FORMATS), (overlap, _PLOT_FORMATS)):
        if given is not None and Path(given).suffix.lower() not in formats:
            raise AftertasteError(
                f"Can't tell which format to write to {given}. End it in {', '.join(formats)}."
            )
    paths = [None if given is None else check_output(given) for given in (table, roc, overlap)]
    paths.append(None if found is None else check_table_path(found))
    resolved = [path.resolve() for path in paths if path]
    if twice := [path for path in resolved if resolved.count(path) > 1]:
        raise AftertasteError(f"Two outputs are named {twice[0]}. Give each its own file.")
    protect_inputs(paths, *inputs)
    return paths


def write_outputs(result: Evaluation, by: str | None, paths: Sequence[Path | None]) -> None:
    """Write to the `paths` that `check_outputs` returned."""
    table, roc, overlap, found = paths
    for path, draw in ((roc, result.plot_roc), (overlap, result.plot_overlap)):
        if path:
            with atomic_file(path) as scratch:
                draw().savefig(scratch, format=path.suffix[1:].lower(), dpi=130)
    if found:
        _write_detections(result, found)
    if table:
        text = format_result(result, _TABLE_FORMATS[table.suffix.lower()], by)
        with atomic_file(table) as scratch:
            scratch.write_text(text, encoding="utf-8")


def format_result(result: Evaluation, form: str, by: str | None) -> str:
    """Format the metrics as "csv", "markdown", "latex" or "json". JSON has every breakdown."""
    if form == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    formatters = {"csv": result.to_csv, "markdown": result.to_markdown, "latex": result.to_latex}
    return formatters[form](by)


def _write_detections(result: Evaluation, path: Path) -> None:
    """Write a row for each detected member, showing which columns detected it."""
    detections = result.detections
    headings = [f"found_by_{name}" for name in detections.columns]
    rows = (
        {
            "sample_id": name,
            "found_alone_by": detections.columns[found.index(True)] if sum(found) == 1 else None,
            **dict(zip(headings, found, strict=True)),
        }
        for name, found in zip(detections.ids, detections.found.tolist(), strict=True)
    )
    columns = {"sample_id": str, "found_alone_by": str, **dict.fromkeys(headings, bool)}
    write_table(path, columns, rows)
