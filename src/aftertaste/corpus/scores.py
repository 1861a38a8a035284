"""Reading a table of scores that Aftertaste or any other tool wrote."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.columns import (
    IDS,
    LABELS,
    LANGUAGES,
    METADATA_KEYS,
    ROW_NUMBERS,
    TEXT_KEYS,
    column_key,
    columns_matching,
    find_column,
    first_match,
    format_names,
)
from aftertaste.corpus.data_sets import folder_contents
from aftertaste.corpus.formats import RecordTable, memory_table, open_table
from aftertaste.corpus.languages import canonical_language
from aftertaste.corpus.resolving import require_path
from aftertaste.corpus.source import ReadSettings
from aftertaste.corpus.table import Table, as_id, as_label, as_text, is_missing, split_table_name
from aftertaste.corpus.writing import unescape_formula

NOT_SCORES = frozenset(
    {"sample_id", "status", "language", "tokens", "fitted_on", "membership", "p_value", "q_value"}
)
"""Every other column that `read_scores` returns is a score."""

_STANDARD_NAMES = {column_key(name): name for name in (*NOT_SCORES, "membership_score")}
_INDEX = re.compile(r"|unnamed\d*|index|idx|indexlevel\d+|level\d+|row|rowid|rownumber|no|nr")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}%?")
_log = logging.getLogger(__name__)


def read_scores(source: Any, settings: ReadSettings | None = None) -> dict[str, list[Any]]:
    """Read a table of scores, on disk or in memory, as columns with snake-case names.

    Scores are floats, with NaN for an empty cell. The id column is renamed "sample_id", and the
    label column "membership". An index and other text columns are dropped. `settings` may describe
    the table of labels instead, so a column that it names need not be here.
    """
    settings = settings or ReadSettings()
    table = _open_scores(source, settings)
    positions = _choose_columns(table, settings)
    rows = list(table.rows(list(positions.values())))
    if "sample_id" in positions:
        rows = [row for row in rows if any(map(as_text, row[1]))]
    if not rows:
        raise AftertasteError(f"{table.name} has no rows. Give a table of scores.")
    lines = [number for number, _ in rows]
    cells = {name: [row[i] for _, row in rows] for i, name in enumerate(positions)}
    stem = split_table_name(table.name.rpartition("/")[2])[0] or table.name
    ids = cells.pop("sample_id", None) or [f"{stem}:{n + 1}" for n in range(len(rows))]
    result: dict[str, list[Any]] = {"sample_id": _parse_ids(table, lines, ids)}
    scores = [column for name, column in cells.items() if name not in NOT_SCORES]
    table_marks = cache(lambda: set().union(*map(_decimal_marks, scores)))
    for name, column in cells.items():
        if name == "status":
            result[name] = [as_text(cell).strip() for cell in column]
        elif name == "language":
            result[name] = [canonical_language(as_id(cell)) for cell in column]
        elif name in ("membership", "fitted_on"):
            flags = [_parse_boolean(table, n, name, c) for n, c in zip(lines, column, strict=True)]
            result[name] = flags if name == "membership" else list(map(bool, flags))
        elif numbers := _parse_number_column(table, lines, name, column, table_marks):
            result[name] = numbers
    headings = {name: table.columns[positions[name]] for name in result if name in positions}
    scored = format_names([heading for name, heading in headings.items() if name not in NOT_SCORES])
    how = f"ids from {headings['sample_id']!r}" if "sample_id" in headings else "rows numbered"
    if unused := [name for name in table.columns if name.strip() and name not in headings.values()]:
        how += f"; not scores: {format_names(unused)}"
    _log.info(
        f"Read {len(rows):,} rows from {table.name!r}: scores from {scored or 'none'}; {how}."
    )
    return result


def _open_scores(given: Any, settings: ReadSettings) -> Table:
    """Open a table in memory, a file, or a folder of shards that have the same columns."""
    if not isinstance(given, str | os.PathLike):
        if table := memory_table(given, "table1"):
            return table
        raise AftertasteError(f"Can't read scores from a {type(given).__name__}. Give a table.")
    path = require_path(given)
    if not path.is_dir():
        return open_table(path, path.as_posix(), settings)
    paths = [path / shard.relative for shard in folder_contents(path, settings, text=False).shards]
    tables = [open_table(each, each.as_posix(), settings) for each in paths]
    if len({tuple(table.columns) for table in tables}) != 1:
        raise AftertasteError(f"{path} is a folder, not one table. Name the file of scores.")
    names = tables[0].columns
    rows = (cells for table in tables for _, cells in table.rows(range(len(names))))
    stacked = RecordTable([dict(zip(names, cells, strict=True)) for cells in rows], path.as_posix())
    stacked.separator = tables[0].separator
    return stacked


def _choose_columns(table: Table, settings: ReadSettings) -> dict[str, int]:
    """Return the position of each column to keep, by its name in the result."""

    def if_present(named: str | None) -> str | None:
        usable = named and named[0] != "@" and columns_matching(table, [column_key(named)])
        return named if usable else None

    ids = IDS[:1] if settings.id_column == ROW_NUMBERS else IDS
    label_column = if_present(settings.label_column)
    found = {
        "sample_id": find_column(table, if_present(settings.id_column), ids, "--id-column"),
        "membership": find_column(table, label_column, LABELS, "--label-column"),
        "language": first_match(table, LANGUAGES),
    }
    positions = {name: i for name, i in found.items() if i is not None}
    # Without ids, rows can only be matched to labels in the same table.
    if table.columns and "sample_id" not in positions and "membership" not in positions:
        raise AftertasteError(
            f"{table.name} has no id column that we know: it has {format_names(table.columns)}. "
            "Name it with --id-column."
        )
    for i, column in enumerate(table.columns):
        key = column_key(column)
        if i in positions.values() or key in METADATA_KEYS | TEXT_KEYS or _INDEX.fullmatch(key):
            continue
        name = _STANDARD_NAMES.get(key) or _snake_case(column)
        if name in positions:
            raise AftertasteError(f"{table.name} has two columns named {name!r}. Rename one.")
        positions[name] = i
    return positions


def _snake_case(name: str) -> str:
    name = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", unescape_formula(as_id(name))
    )
    return re.sub(r"[\s_-]+", "_", name.lower())


def _parse_ids(table: Table, lines: Sequence[int], cells: Sequence[Any]) -> list[str]:
    first: dict[str, int] = {}
    for line, cell in zip(lines, cells, strict=True):
        sample_id = unescape_formula(as_id(cell)) if table.separator else as_id(cell)
        if not sample_id:
            raise AftertasteError(
                f"{table.place(line)}, has no id. Fill it in, or name another --id-column."
            )
        if first.setdefault(sample_id, line) != line:
            raise AftertasteError(
                f"Duplicate id {sample_id[:100]!r} in {table.name}, {table.unit}s "
                f"{first[sample_id]} and {line}. Remove one, or name another --id-column."
            )
    return list(first)


def _parse_boolean(table: Table, line: int, name: str, cell: Any) -> bool | None:
    try:
        return as_label(cell)
    except ValueError:
        remedy = "Use 1/0, true/false or nothing, and remove any row of totals."
        raise _cell_error(table, line, name, cell, remedy) from None


def _parse_number_column(
    table: Table,
    lines: Sequence[int],
    name: str,
    cells: Sequence[Any],
    table_marks: Callable[[], set[str]],
) -> list[float] | None:
    """Parse a column of numbers in spreadsheet formats. Return None if it is a text column.

    `table_marks` finds the whole table's decimal marks, which apply if this column shows none.
    """
    if name == "tokens":
        # A count has no fraction, so 2.048 and 2,048 are the same.
        cells = [re.sub(r"[.,](?=\d{3}\b)", "", as_text(cell)) for cell in cells]
    if bool in map(type, cells):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        # Most columns hold plain numbers. float() would also accept "2024_01".
        if not any(type(cell) is str and "_" in cell for cell in cells):
            return [math.nan if cell is None or cell == "" else float(cell) for cell in cells]
    marks = _decimal_marks(cells) or table_marks()
    comma = next((i for i, cell in enumerate(cells) if "," in as_text(cell)), None)
    if not marks and comma is not None and _parse_number(cells[comma], ",") is not None:
        if table.separator != ";":
            remedy = "That could be a decimal comma or thousands, so use a decimal point."
            raise _cell_error(table, lines[comma], name, cells[comma], remedy)
        marks = {","}
    found = [_parse_number(cell, "," if marks == {","} else ".") for cell in cells]
    numbers = [number for number in found if number is not None]
    if len(numbers) == len(cells):
        return numbers
    good, bad = sum(not math.isnan(number) for number in numbers), found.index(None)
    if good >= len(cells) - len(numbers) or name == "membership_score" or (good and len(marks) > 1):
        remedy = "Give a number, with one decimal mark throughout, or leave the cell empty."
        raise _cell_error(table, lines[bad], name, cells[bad], remedy)
    if good:
        notice(f"The column {name!r} of {table.name} is mostly text, so it is not a score.")
    return None


def _decimal_marks(cells: Sequence[Any]) -> set[str]:
    """Return the decimal marks that the first 1,000 cells clearly use. 1,234 shows neither."""
    marks = set()
    for cell in cells[:1000]:
        if isinstance(cell, str) and not _AMBIGUOUS_NUMBER.fullmatch(text := _normalise(cell)):
            mark = "," if text.rfind(",") > text.rfind(".") else "."
            if text.count(mark) == 1 and _parse_number(text, mark) is not None:
                marks.add(mark)
    return marks


def _parse_number(cell: Any, mark: str) -> float | None:
    """Parse a cell with the given decimal mark. Return NaN if empty, and None if not a number."""
    if isinstance(cell, int | float):
        return float(cell)
    if is_missing(cell):
        return math.nan
    text = _normalise(as_text(cell))
    scale = 100 if text.endswith("%") else 1
    whole, point, fraction = text.removesuffix("%").partition(mark)
    grouping = "," if mark == "." else "."
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+", whole):
        whole = whole.replace(grouping, "")
    if grouping in whole or "_" in text:
        return None
    try:
        return float(whole + ("." if point else "") + fraction) / scale
    except ValueError:
        return None


def _normalise(text: str) -> str:
    """Remove spaces between thousands, and write an accountant's (1.5) as -1.5."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    text = re.sub(r"^\(\s*([\d.,].*?)\s*\)$", r"-\1", text)
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text).replace(" %", "%")


def _cell_error(table: Table, line: int, name: str, cell: Any, remedy: str) -> AftertasteError:
    return AftertasteError(
        f"{table.place(line)}, has {as_text(cell)[:40]!r} under {name}. {remedy}"
    )
