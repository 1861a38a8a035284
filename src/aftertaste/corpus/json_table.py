"""JSON Lines, read a line at a time, and JSON documents, read whole."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import CLASSES, IDS, METADATA_KEYS, TEXT_KEYS, TEXTS, key
from aftertaste.corpus.streams import MAX_ROW_SIZE, TextFile, row_too_large
from aftertaste.corpus.table import Malformed, Row, Table

# Numbers stay as they are written, since an id of 1e3 is not the id 1000.0.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_PADDING = " \t\r\n,\ufeff\x1a\x1e"
_NEXT_VALUE = re.compile(f"[^{_PADDING}]")
_PAIR = re.compile(r'"([^"\\]{1,60})"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)')


class _Salvaged(dict[str, Any]):
    """The pairs that could be made out in a line that isn't a JSON object."""


class JsonTable(Table):
    """A table of JSON Lines, or one JSON document."""

    def __init__(
        self, file: TextFile, lines: bool, kept: Collection[str], keep_bad_rows: bool
    ) -> None:
        """Columns whose keys are in `kept` stay in memory, so checking ids needs no second pass."""
        super().__init__(file.name, [])
        self.file, self.lines, self.keep_bad_rows = file, lines, keep_bad_rows
        self.unit, self.stray_bytes = "line" if lines else "row", file.stray_bytes
        self.numbers: list[int] = []
        self.kept: dict[str, list[Any]] = {}
        seen: set[str] = set()
        for number, record in self._records():
            # A key, such as the label, may first appear in the last row.
            if not seen.issuperset(record):
                fresh = [name for name in record if name not in seen]
                self.columns += fresh
                self.kept |= {n: [None] * len(self.numbers) for n in fresh if key(n) in kept}
                seen.update(fresh)
            self.numbers.append(number)
            for name, cells in self.kept.items():
                cells.append(record.get(name))

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        names = [self.columns[i] for i in wanted]
        if all(name in self.kept for name in names):
            for number, *cells in zip(
                self.numbers, *map(self.kept.__getitem__, names), strict=True
            ):
                yield number, cells
            return
        for number, record in self._records():
            yield (
                number,
                (Malformed if isinstance(record, _Salvaged) else list)(map(record.get, names)),
            )

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        values = self._values()
        first = list(islice(values, 2))
        if len(first) == 1 and not self.lines and isinstance(first[0][1], dict):
            first = [(1, _rows_of(first[0][1], self.name))]
        rows = ((n, r) for n, v in chain(first, values) for r in (v if type(v) is list else [v]))
        for count, (line, value) in enumerate(rows, 1):
            if count == 1:
                self.bare_strings = isinstance(value, str) and (
                    len(first) == 1 or value is first[0][1]
                )
            number = line if self.lines else count
            if self.bare_strings and isinstance(value, str):
                yield number, {"text": value}
            elif isinstance(value, _Salvaged):
                yield number, value
            elif isinstance(value, dict):
                if any(cell not in (None, "") for cell in value.values()):
                    yield number, value
            elif value and self.keep_bad_rows:
                yield number, _Salvaged()
            elif value:
                raise AftertasteError(
                    f"{self.place(number)}, has a value that is not an object. "
                    'Write each row as {"sample_id": ..., "content": ...}.'
                )

    def _values(self) -> Iterator[tuple[int, Any]]:
        """The top-level values, with their lines. The first line shows if each has its own."""
        first = True
        for number, line in enumerate(self.file.lines(None), 1):
            if not (line := line.strip(_PADDING)):
                continue
            try:
                values = self._decode(line, number)
            except AftertasteError:
                salvage = self.keep_bad_rows and (self.lines or not first)
                if first:
                    with suppress(*([AftertasteError] if salvage else [])):
                        yield from self._decode(self._whole_text(), 1)
                        return
                if not salvage:
                    raise
                values = [(number, _salvage(line))]
            first = False
            yield from values

    def _whole_text(self) -> str:
        lines, size = [], 0
        for line in self.file.lines(None):
            lines.append(line)
            if (size := size + len(line)) > MAX_ROW_SIZE:
                raise row_too_large(self.name)
        return "".join(lines)

    def _decode(self, text: str, line: int) -> list[tuple[int, Any]]:
        """The values in `text`, which begins on `line`: one, or several as `jq` prints them."""
        values, start, end, first_line = [], 0, 0, line
        # A comma after an array's last row, which no valid text ends with.
        if comma := re.search(r",\s*\]\s*\Z", text[-80:]):
            text = text[: -len(comma[0])] + "]"
        try:
            while found := _NEXT_VALUE.search(text, end):
                line, start = line + text.count("\n", start, found.start()), found.start()
                value, end = _DECODER.raw_decode(text, start)
                values.append((line, value))
        except RecursionError as error:
            raise AftertasteError(
                f"{self.name}, line {line}, is nested too deeply. Mend it."
            ) from error
        except json.JSONDecodeError as error:
            raise AftertasteError(
                f"{self.name}, line {first_line + error.lineno - 1}, is not valid JSON "
                f"({error.msg.removesuffix(' at')}). Mend it, and check that the file is whole."
            ) from error
        return values


def _salvage(line: str) -> _Salvaged:
    record = _Salvaged()
    for name, value in _PAIR.findall(line):
        # The first of a name counts: a later one may stand inside the text of a file.
        with suppress(ValueError):
            record.setdefault(name, _DECODER.decode(value))
    return record


def _rows_of(whole: dict[str, Any], name: str) -> list[Any]:
    """The rows of a file that is one object, in the shapes that pandas and web services write."""
    if not whole:
        return [whole]
    if any(key(k) in (*IDS[0], *TEXTS[0]) and isinstance(v, str) for k, v in whole.items()):
        return [whole]
    if isinstance(whole.get("columns"), list) and _all(whole.get("data"), list):
        return [dict(zip(map(str, whole["columns"]), row, strict=False)) for row in whole["data"]]
    lists = [field for field, value in whole.items() if value and _all(value, dict)]
    if len(lists) > 1:
        raise AftertasteError(
            f"{name} holds several lists of rows ({', '.join(lists[:5])}). Save one to a file."
        )
    if lists:
        return [whole] if key(lists[0]) in TEXTS[2] else list(whole[lists[0]])
    values = list(whole.values())
    if _all(values, list) and len({len(value) for value in values}) == 1:
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if _all(values, list) and all(key(name) in CLASSES for name in whole):
        return [
            {"text": text, "label": CLASSES[key(name)]} for name in whole for text in whole[name]
        ]
    if not _all(values, dict):
        return [whole]
    if any(key(column) in METADATA_KEYS | TEXT_KEYS for column in whole) or all(
        map(str.isdigit, values[0])
    ):
        index = dict.fromkeys(row for column in values for row in column)
        return [{column: cells.get(row) for column, cells in whole.items()} for row in index]
    if any(key(column) in tier for column in values[0] for tier in IDS[:2]):
        return values
    return [{"sample_id": sample_id} | row for sample_id, row in whole.items()]


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)
