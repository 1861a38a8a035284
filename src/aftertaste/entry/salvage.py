"""A forgiving reader for a text table that the strict one refused because of some row."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aftertaste.corpus.table import Row, Table, table_name

_PAIR = re.compile(r'"([^"\\]{1,60})"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)')


class SalvagedTable(Table):
    def __init__(self, name: str, columns: list[str], cells: list[list[Any]]) -> None:
        super().__init__(name, columns)
        self.cells = cells

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        for number, row in enumerate(self.cells, 1):
            yield number, [row[i] if i < len(row) else None for i in wanted]


def salvage(path: Path) -> SalvagedTable | None:
    """Every row, with whichever of its cells can be made out. None if the format has no lines."""
    kind = table_name(path.name)[1]
    if kind not in ("jsonl", "csv", "tsv"):
        return None
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error):
        return None
    text = data.decode("utf-8-sig", "replace").replace("\0", "")
    cells: list[list[Any]]
    if kind == "jsonl":
        records = [_record(line) for line in text.split("\n") if line.strip()]
        columns = list(dict.fromkeys(name for record in records for name in record))
        cells = [[record.get(name) for name in columns] for record in records]
    else:
        csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
        rows = csv.reader(io.StringIO(text, newline=""), delimiter="," if kind == "csv" else "\t")
        columns, *cells = [row for row in rows if row] or [[]]
    return SalvagedTable(path.as_posix(), columns, cells)


def _record(line: str) -> dict[str, Any]:
    if isinstance(whole := _parsed(line), dict):
        return whole
    # The first of a name counts: a later one may stand inside the text of a file.
    return {name: _parsed(value) for name, value in reversed(_PAIR.findall(line))}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
