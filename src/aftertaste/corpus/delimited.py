"""CSV and TSV as people and spreadsheets save them."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from aftertaste.corpus.columns import key
from aftertaste.corpus.streams import MAX_ROW_SIZE, open_text, survey, too_large
from aftertaste.corpus.table import Damaged, Row
from aftertaste.errors import AftertasteError

_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_ROWS = 60
# Python 3.10's csv refuses NUL. No decoder yields a lone surrogate, so one can stand in for it.
_NUL = "\udc00"


@dataclass(frozen=True)
class _Header:
    separator: str
    cells: list[str]
    last_line: int
    spaced: bool
    """Whether a space follows every separator, as in a typed table."""
    merit: tuple[float, ...]


class DelimitedTable:
    unit = "line"

    def __init__(
        self, path: Path, name: str, separator: str, expected: Collection[str], keep_bad_rows: bool
    ) -> None:
        """`expected` has the keys of likely column names, which tell the header from a title."""
        self.path, self.name, self.keep_bad_rows = path, name, keep_bad_rows
        self.encoding = survey(path, name)
        _allow_large_cells()
        with open_text(path, name, self.encoding) as text:
            sample = text.read(_SAMPLE_CHARACTERS).replace("\0", _NUL)
        stated = re.match(r'"?sep=(.)"?[\r\n]', sample)
        separators = stated[1] if stated else dict.fromkeys(separator + ",;\t|")
        found = [h for s in separators if (h := _find_header(sample, s, expected))]
        if not found:
            raise AftertasteError(f"{name} is empty. Give a table with a header and rows.")
        self.header = max(found, key=lambda header: header.merit)
        self.columns = [cell.replace(_NUL, "").strip("\ufeff") for cell in self.header.cells]

    def rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        _allow_large_cells()
        header, width = self.header, len(self.columns)
        with open_text(self.path, self.name, self.encoding) as text:
            lines: Iterator[str] = islice(self._lines(text), header.last_line, None)
            if header.spaced:
                lines = _unspaced(lines, header.separator)
            if self.keep_bad_rows:
                yield from self._every_row(list(lines), wanted)
                return
            reader = csv.reader(lines, delimiter=header.separator, strict=True)
            line = header.last_line + 1
            try:
                for cells in reader:
                    if _filled(cells) > width:
                        raise AftertasteError(
                            f"{self.name}, line {line}, has {_filled(cells)} cells but the header "
                            f"has {width}. Put quotes around cells that hold {header.separator!r}."
                        )
                    if _filled(cells) and not self._is_decoration(cells):
                        cells += [""] * (width - len(cells))
                        yield line, [cells[i].replace(_NUL, "\0") for i in wanted]
                    line = header.last_line + reader.line_num + 1
            except csv.Error as error:
                if "field limit" in str(error):
                    raise too_large(self.name, f"a cell on line {line}") from error
                raise AftertasteError(
                    f"{self.name} has a stray or unclosed quote in the row on line {line}. Check "
                    "that the file is whole, and that quotes within a quoted cell are doubled."
                ) from error

    def _every_row(self, lines: list[str], wanted: Sequence[int]) -> Iterator[Row]:
        """A row with a stray quote ends where the next row of the header's width begins."""
        width, separator, at, adrift = len(self.columns), self.header.separator, 0, False
        while at < len(lines):
            rest = map(lines.__getitem__, range(at, len(lines)))
            reader, broken = csv.reader(rest, delimiter=separator, strict=True), False
            try:
                cells = next(reader)
            except csv.Error:
                cells, broken = next(csv.reader([lines[at]], delimiter=separator)), True
            skipped = adrift and len(cells) != width
            if not skipped and _filled(cells) and not self._is_decoration(cells):
                kind = Damaged if broken or _filled(cells) > width else list
                cells, adrift = cells + [""] * width, broken
                yield at + 2, kind(cells[i].replace(_NUL, "\0") for i in wanted)
            at += 1 if broken or skipped else reader.line_num

    def _lines(self, text: IO[str]) -> Iterator[str]:
        while line := text.readline(MAX_ROW_SIZE):
            if len(line) == MAX_ROW_SIZE:
                raise too_large(self.name, "a line")
            # DOS tools end a file with Ctrl-Z.
            if line != "\x1a":
                yield line.replace("\0", _NUL)

    def _is_decoration(self, cells: list[str]) -> bool:
        """A header repeated by joining tables end to end, or the fence around a pasted table."""
        if len(cells) == 1:
            return cells[0] == "```" and len(self.columns) > 1
        same = cells[1:] == self.header.cells[1:]
        return same and cells[0].strip('\ufeff"') == self.columns[0]


def _allow_large_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))


def _filled(cells: list[str]) -> int:
    """A row's width, less the empty cells that pad its end."""
    width = len(cells)
    while width and (not cells[width - 1] or cells[width - 1].isspace()):
        width -= 1
    return width


def _find_header(sample: str, separator: str, expected: Collection[str]) -> _Header | None:
    """The first row that is as wide as those below it, preferably with a name that we know."""
    lines = io.StringIO(sample, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = list(islice(((reader.line_num, c) for c in reader if _filled(c)), _SAMPLE_ROWS))
    widths = [_filled(cells) for _, cells in rows]
    best, at = (False, False), 0
    for i, (_, cells) in enumerate(rows):
        known = _names_a_column(cells, expected)
        # Below a plausible header, a row with a number in it is data, even if it says "code".
        if best[1] and any(cell.strip().isdigit() for cell in cells):
            continue
        wide = widths[i] >= statistics.median_high(widths[i + 1 :] or [2 if i else 0])
        rank = (known and (wide or widths[i] > 1), wide and (known or widths[i] > 1))
        if rank > best:
            best, at = rank, i
        if all(best):
            break
    if not rows:
        return None
    (last_line, cells), width = rows[at], widths[at]
    below = [min(width, 2) <= len(row) and _filled(row) <= len(cells) for _, row in rows[at + 1 :]]
    regular = statistics.fmean(below or [0])
    # Split at the wrong separator, a line of code such as "id, text," looks like a header too.
    named = 2 if width > 1 else int(at == 0 and regular == 1)
    merit = (named * best[0], width > 1 and regular >= 0.8, best[0], -last_line, width, regular)
    spaced = _is_spaced(lines[last_line - 1], "".join(lines[last_line:]), separator)
    return _Header(separator, cells, last_line, spaced, merit)


def _names_a_column(cells: list[str], expected: Collection[str]) -> bool:
    return any(key(cell) in expected for cell in cells if len(cell) < 200 and "\n" not in cell)


def _is_spaced(header: str, body: str, separator: str) -> bool:
    """Code may begin with spaces, so they are dropped only if every separator has one."""
    unquoted = ['"'.join(text.split('"')[::2]) for text in (header, body)]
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
