"""The reader for CSV and TSV files."""

import importlib.util
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.columns import TEXT_KEYS, column_key
from aftertaste.corpus.streams import MAX_ROW_SIZE, TextFile
from aftertaste.corpus.table import MalformedCells, Row, Table

_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 1 << 18, 60
# Python 3.10's csv module rejects NUL. No decoder yields this surrogate, so it can stand in.
_NUL = "\udc00"

# The field size limit is global to the csv module. A private copy of the module lets us raise it
# without affecting the caller's program.
_spec: Any = importlib.util.find_spec("_csv")
private_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(private_csv)
private_csv.field_size_limit(MAX_ROW_SIZE)


class CsvTable(Table):
    """A table of delimited text. `known_keys` are the column names that identify its header."""

    unit = "line"

    def __init__(
        self, file: TextFile, separator: str, known_keys: Collection[str], keep_bad_rows: bool
    ) -> None:
        self.file, self.keep_bad_rows, self.stray_bytes = file, keep_bad_rows, file.stray_bytes
        sample, room = [], _SAMPLE_CHARACTERS
        for line in self._lines():
            sample.append(line[:room])
            if (room := room - len(line)) <= 0:
                break
        if (header := _find_header(sample, separator, known_keys)) is None:
            raise AftertasteError(f"{file.name} is empty. Give a table with a header and rows.")
        super().__init__(file.name, [n.replace(_NUL, "").strip("\ufeff") for n in header.names])
        self.header, self.separator = header, header.separator
        self.skipped_lines = {n for n in range(1, header.line) if sample[n - 1].strip()}
        if sample[header.line - 1].count(f"{self.separator} ") == len(self.columns) - 1 > 0:
            notice(
                f"The header of {self.name} has a space after each separator. If the rows do too, "
                "remove those spaces: they count as part of a text, and they break quoting."
            )

    def _lines(self) -> Iterator[str]:
        return (line.replace("\0", _NUL) for line in self.file.lines())

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        lines, width = islice(self._lines(), self.header.line, None), len(self.columns)
        for offset, cells, bad_quotes in _parse_rows(lines, self.header.separator, width):
            line = self.header.line + offset
            if not _used_width(cells) and not bad_quotes:
                continue
            if width > 1 and self._repeats_header(cells):
                self.skipped_lines.add(line)
                continue
            malformed = bad_quotes or (len(cells) != width and not _fits(cells, width))
            if malformed and not self.keep_bad_rows:
                raise self._row_error(line, cells, bad_quotes)
            cells += [""] * (width - len(cells))
            row = [cells[i].replace(_NUL, "\0") for i in wanted]
            yield line, MalformedCells(row) if malformed else row

    def _repeats_header(self, cells: list[str]) -> bool:
        """Return whether a row is another copy of the header, as in concatenated files."""
        return cells[1:] == self.header.names[1:] and cells[0].strip('\ufeff"') == self.columns[0]

    def _row_error(self, line: int, cells: list[str], bad_quotes: bool) -> AftertasteError:
        if bad_quotes:
            return AftertasteError(
                f"{self.name} has a stray or unclosed quote in the row on line {line}. Check "
                "that the file is whole, and that quotes within a quoted cell are doubled."
            )
        if len(cells) == 1:
            return AftertasteError(
                f"{self.place(line)}, has only the cell {cells[0][:40]!r} but the header has "
                f"{len(self.columns)}. Remove the line, or put quotes around cells that span lines."
            )
        return AftertasteError(
            f"{self.place(line)}, has {_used_width(cells)} cells but the header has "
            f"{len(self.columns)}. Put quotes around cells that hold {self.separator!r}."
        )


def _parse_rows(
    lines: Iterator[str], separator: str, width: int
) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each row's first line number, its cells, and whether it has a stray or unclosed quote.

    A bad quote would swallow the rows after it. Such a row therefore yields only its first line,
    and parsing resumes at the next line that starts a row of `width` cells.
    """
    consumed: list[str] = []
    pushed_back: list[str] = []

    def feed() -> Iterator[str]:
        while line := pushed_back.pop() if pushed_back else next(lines, ""):
            consumed.append(line)
            yield line

    line, recovering = 1, False
    reader = private_csv.reader(feed(), delimiter=separator, strict=True)
    while True:
        try:
            cells, bad_quotes = next(reader), False
        except StopIteration:
            return
        except private_csv.Error:
            cells, bad_quotes = next(private_csv.reader(consumed[:1], delimiter=separator)), True
        if not recovering or len(cells) == width:
            yield line, cells, bad_quotes
            recovering = bad_quotes
        if recovering:
            pushed_back += reversed(consumed[1:])
            reader = private_csv.reader(feed(), delimiter=separator, strict=True)
        line += 1 if recovering else len(consumed)
        consumed.clear()


def _used_width(cells: list[str]) -> int:
    """Return the number of cells, not counting blank ones at the end of the row."""
    width = len(cells)
    while width and (not cells[width - 1] or cells[width - 1].isspace()):
        width -= 1
    return width


def _fits(cells: list[str], width: int) -> bool:
    """Return whether a row fits a header. It may omit its last cells, but needs a separator."""
    return min(width, 2) <= len(cells) and _used_width(cells) <= width


class _Header(NamedTuple):
    """A row that might be the header, when split at `separator`."""

    separator: str
    names: list[str]
    line: int
    known_names: int
    """The number of known column names in the row, capped at two."""
    fit: float
    """The fraction of the sampled rows below it that fit its width."""


def _find_header(sample: list[str], separator: str, known_keys: Collection[str]) -> _Header | None:
    """Return the header and its separator, skipping any titles, or None for an empty file.

    The first row, split at the format's own `separator`, is preferred.
    """
    separators = dict.fromkeys(separator + ",;\t|")
    headers = [h for each in separators for h in _candidate_headers(sample, each, known_keys)]
    if not headers:
        return None
    first = headers[0]
    has_text = not TEXT_KEYS.isdisjoint(map(column_key, first.names))
    if first.fit == 1 and (first.known_names == 2 or has_text):
        return first
    if first.fit == 1 and _used_width(first.names) > 1:
        # The table is well formed, so only a row with two known names can displace its first.
        headers = [h for h in headers if h.line == first.line or h.known_names == 2]

    def rank(header: _Header) -> tuple[float, ...]:
        # Split at the wrong separator, a line of code such as "id, text," has known names too.
        wide = _used_width(header.names) > 1
        known = header.known_names if wide or header is first else 0
        return (known if header.fit >= 0.8 else 0), wide and known > 0, known, wide, -header.line

    return max(headers, key=rank)


def _candidate_headers(
    sample: list[str], separator: str, known_keys: Collection[str]
) -> Iterator[_Header]:
    reader = private_csv.reader(sample, delimiter=separator, skipinitialspace=True)
    rows = list(islice(((reader.line_num, c) for c in reader if _used_width(c)), _SAMPLE_ROWS))
    for i, (line, names) in enumerate(rows):
        # A later row that contains a number is data, even if another cell says "code".
        if i and any(re.fullmatch(r"[-+]?[\d.,]+", name.strip()) for name in names):
            continue
        keys = {column_key(name) for name in names if len(name) < 200 and "\n" not in name}
        width = _used_width(names)
        fits = [_fits(row, width) for _, row in rows[i + 1 :]]
        fit = sum(fits) / len(fits) if fits else float(i == 0)
        yield _Header(separator, names, line, min(sum(k in known_keys for k in keys), 2), fit)
