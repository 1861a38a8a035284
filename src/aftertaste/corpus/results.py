"""Keeping results and inputs apart: no output replaces an input, and none is read as one."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import has_text
from aftertaste.corpus.folders import walk
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.languages import is_source
from aftertaste.corpus.source import ReadSettings
from aftertaste.corpus.table import table_name

_AUDIT_FILES = ("verdicts.csv", "summary.json", "report.html", "models.csv")
_FOLDER_MARKERS = {
    "plant.json": ("plant.json", "model/", "data/"),
    "detector.json": ("detector.json",),
    "aftertaste-store.json": ("",),
}
"""A file that marks a command's output folder, and what in that folder the command wrote."""


def paths_of(inputs: Any) -> list[str]:
    """The inputs that were given by name, or those of a `Corpus`. An iterator is left unread."""
    given = getattr(inputs, "named_paths", inputs)
    given = given if isinstance(given, list | tuple | set) else [given]
    return [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]


def protect_inputs(outputs: Iterable[Path | None], *inputs: Any) -> None:
    """Refuse to write any of `outputs` over an input, or over a file that an input folder holds.

    An input is whatever the user gave: paths, a `Corpus`, a model, a detector or None. An output
    that is a folder counts as replaced whole. An earlier result may be written over.
    """
    named = [Path(os.path.expanduser(p)) for each in inputs for p in paths_of(each)]  # noqa: PTH111
    named = [path for path in named if os.path.exists(path)]  # noqa: PTH110 (Path's can raise)
    for output in filter(None, outputs):
        # A planting's data would be read along with the folder that it was drawn from.
        target = output.parent if output.name == "plant.json" else output
        if not target.exists():
            continue
        if any(map(target.samefile, named)):
            raise AftertasteError(f"The output {target} is also an input. Choose another place.")
        if output.is_dir():
            lost = (path for path in named if path.resolve().is_relative_to(output.resolve()))
        elif output.exists() and not _is_result(output):
            lost = (file for path in named for file in _readable(path) if file.samefile(output))
        else:
            continue
        if path := next(lost, None):
            raise AftertasteError(
                f"The output {output} would replace {path}, which is also an input. "
                "Choose another place."
            )


def earlier_results(folder: Path, names: list[str]) -> set[str]:
    """Those of the files `names`, relative to `folder`, that one of our commands wrote."""
    listed = set(names)
    results: set[str] = set()
    for name in names:
        home, slash, base = name.rpartition("/")
        if slash and base in _FOLDER_MARKERS and _is_marker(folder / name):
            written = tuple(f"{home}/{each}" for each in _FOLDER_MARKERS[base])
            results.update(other for other in names if other.startswith(written))
        elif base in _AUDIT_FILES or base.endswith(".run.json") or f"{name}.run.json" in listed:
            results.update([name] if _is_result(folder / name) else [])
    return results


def _readable(folder: Path) -> Iterator[Path]:
    """The source files and tables below `folder`, of any split, ignored or not."""
    names = list(walk(folder, None, quiet=True)) if folder.is_dir() else []
    for name in sorted(set(names) - earlier_results(folder, names)):
        if (is_source(name) or table_name(name)[1]) and (folder / name).is_file():
            yield folder / name


def _is_result(path: Path) -> bool:
    """Whether `path` is a run record, or a file that the record beside it stands for."""
    if path.name.endswith(".run.json"):
        return "command" in _record(path)
    if (
        path.name in _AUDIT_FILES
        and _record(path.parent / "summary.json").get("command") == "audit"
    ):
        return True
    if "command" not in _record(Path(f"{path}.run.json")):
        return False
    try:
        # A record may outlive its table, and no table of scores has a text column.
        return not has_text(open_table(path, path.name, ReadSettings()))
    except AftertasteError:
        return True


def _is_marker(path: Path) -> bool:
    return not {"format_version", "plan"}.isdisjoint(_record(path))


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}
