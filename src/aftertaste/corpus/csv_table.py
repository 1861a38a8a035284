"""CSV and TSV: by the standard first, and else as people and spreadsheets save them."""

import importlib.util
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import TEXT_KEYS, key
from aftertaste.corpus.streams import MAX_ROW_SIZE, TextFile
from aftertaste.corpus.table import Malformed, Row, Table

_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 1 << 18, 60
# Python 3.10's csv refuses NUL. No decoder yields this surrogate, so it can stand in.
_NUL = "\udc00"

# The limit on a field's size belongs to an instance of the module, so we load one of our own.
_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_ROW_SIZE)


class _Header(NamedTuple):
    """A row that might be the header, under one separator."""

    separator: str
    names: list[str]
    line: int
    known: int
    """How many of its names we know, up to two."""
    fit: float
    """The share of the rows below that fit it."""


class CsvTable(Table):
    """A table of delimited text, such as CSV or TSV."""

    unit = "line"

    def __init__(
        self, file: TextFile, separator: str, expected: Collection[str], keep_bad_rows: bool
    ) -> None:
        """`expected` has the keys of likely column names, which tell the header from a title."""
        self.file, self.keep_bad_rows, self.stray_bytes = file, keep_bad_rows, file.stray_bytes
        sample, room = [], _SAMPLE_CHARACTERS
        for line in self._lines():
            sample.append(line[:room])
            if (room := room - len(line)) <= 0:
                break
        if (header := _find_header(sample, separator, expected)) is None:
            raise AftertasteError(f"{file.name} is empty. Give a table with a header and rows.")
        super().__init__(file.name, [n.replace(_NUL, "").strip("\ufeff") for n in header.names])
        self.header, self.separator = header, header.separator
        self.skipped_lines = {n for n in range(1, header.line) if sample[n - 1].strip()}
        self.spaced = _is_spaced(sample[header.line - 1 :], header.separator)

    def _lines(self) -> Iterator[str]:
        return (line.replace("\0", _NUL) for line in self.file.lines())

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        lines: Iterator[str] = islice(self._lines(), self.header.line, None)
        if self.spaced:
            lines = _unspaced(lines, self.header.separator)
        width = len(self.columns)
        for offset, cells, unbalanced in _parse(lines, self.header.separator, width):
            line, filled = self.header.line + offset, _filled(cells)
            if unbalanced and not self.keep_bad_rows:
                raise AftertasteError(
                    f"{self.name} has a stray or unclosed quote in the row on line {line}. Check "
                    "that the file is whole, and that quotes within a quoted cell are doubled."
                )
            if filled > width and not self.keep_bad_rows:
                raise AftertasteError(
                    f"{self.place(line)}, has {filled} cells but the header has {width}. "
                    f"Put quotes around cells that hold {self.separator!r}."
                )
            # A header repeated by joining tables, or the fence that closes a pasted one.
            repeated = cells[1:] == self.header.names[1:] and filled
            if width > 1 and (
                (repeated and cells[0].strip('\ufeff"') == self.columns[0]) or cells == ["```"]
            ):
                self.skipped_lines.add(line)
            elif filled:
                cells += [""] * (width - len(cells))
                row = [cells[i].replace(_NUL, "\0") for i in wanted]
                yield line, Malformed(row) if unbalanced or filled > width else row


def _parse(
    lines: Iterator[str], separator: str, width: int
) -> Iterator[tuple[int, list[str], bool]]:
    """Each row's first line, its cells, and whether a quote in it is stray or unclosed.

    Such a row gives the cells of its first line, and ends where a row of the right width begins.
    """
    taken: list[str] = []
    unread: list[str] = []

    def feed() -> Iterator[str]:
        while line := unread.pop() if unread else next(lines, ""):
            taken.append(line)
            yield line

    line, adrift = 1, False
    reader = _csv.reader(feed(), delimiter=separator, strict=True)
    while True:
        try:
            cells, unbalanced = next(reader), False
        except StopIteration:
            return
        except _csv.Error:
            cells, unbalanced = next(_csv.reader(taken[:1], delimiter=separator)), True
        if not adrift or len(cells) == width:
            yield line, cells, unbalanced
            adrift = unbalanced
        if adrift:
            unread += reversed(taken[1:])
            reader = _csv.reader(feed(), delimiter=separator, strict=True)
        line += 1 if adrift else len(taken)
        taken.clear()


def _filled(cells: list[str]) -> int:
    """A row's width, less the empty cells that pad its end."""
    width = len(cells)
    while width and (not cells[width - 1] or cells[width - 1].isspace()):
        width -= 1
    return width


def _find_header(sample: list[str], separator: str, expected: Collection[str]) -> _Header | None:
    """The first row under the format's own separator, unless that can't be a table of ours."""
    stated = re.match(r'"?sep=(.)"?[\r\n]', "".join(sample[:1]))
    separators = stated[1] if stated else dict.fromkeys(separator + ",;\t|")
    headers = [header for each in separators for header in _headers(sample, each, expected)]
    if not headers:
        return None
    first = headers[0]
    if first.fit == 1 and (first.known == 2 or not TEXT_KEYS.isdisjoint(map(key, first.names))):
        return first
    if first.fit == 1 and _filled(first.names) > 1:
        # A sound table with names of its own yields only to a row that is plainly a header.
        headers = [header for header in headers if header.line == first.line or header.known == 2]

    def merit(header: _Header) -> tuple[float, ...]:
        # Split at the wrong separator, a line of code such as "id, text," has known names too.
        wide = _filled(header.names) > 1
        known = header.known if wide or header is first else 0
        return (known if header.fit >= 0.8 else 0), wide and known > 0, known, wide, -header.line

    return max(headers, key=merit)


def _headers(sample: list[str], separator: str, expected: Collection[str]) -> Iterator[_Header]:
    reader = _csv.reader(sample, delimiter=separator, skipinitialspace=True)
    rows = list(islice(((reader.line_num, c) for c in reader if _filled(c)), _SAMPLE_ROWS))
    for i, (line, names) in enumerate(rows):
        # A later row with a number in it is data, even if it says "code".
        if i and any(re.fullmatch(r"[-+]?[\d.,]+", name.strip()) for name in names):
            continue
        known = {key(name) for name in names if len(name) < 200 and "\n" not in name}
        width = _filled(names)
        fits = [min(width, 2) <= len(row) and _filled(row) <= width for _, row in rows[i + 1 :]]
        fit = sum(fits) / len(fits) if fits else float(i == 0)
        yield _Header(separator, names, line, min(sum(k in expected for k in known), 2), fit)


def _is_spaced(lines: list[str], separator: str) -> bool:
    """Whether a space follows every separator, the header's too, as in a typed table."""
    unquoted = ['"'.join(text.split('"')[::2]) for text in (lines[0], "".join(lines[1:]))]
    bare = re.compile(re.escape(separator) + '[^ "\r\n' + re.escape(separator) + "]")
    return all(separator + " " in text and not bare.search(text) for text in unquoted)


def _unspaced(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Drop one space after each separator, where skipinitialspace would drop an indent too."""
    quoted = False
    for line in lines:
        pieces = line.split('"')
        for i in range(quoted, len(pieces), 2):
            opens_cell = i + 1 < len(pieces) and pieces[i].rstrip(" ").endswith(separator)
            piece = pieces[i].rstrip(" ") if opens_cell else pieces[i]
            pieces[i] = piece.replace(separator + " ", separator)
        quoted ^= len(pieces) % 2 == 0
        yield '"'.join(pieces)
