"""The reader for JSON Lines, which are streamed, and JSON documents, which are parsed whole."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import CLASS_LABELS, IDS, METADATA_KEYS, TEXT_KEYS, TEXTS, column_key
from aftertaste.corpus.streams import MAX_ROW_SIZE, TextFile, row_too_large
from aftertaste.corpus.table import MalformedCells, Row, Table

# Numbers are kept as strings, so that the id 1e3 does not become 1000.0.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_KEY_AND_VALUE = re.compile(r'"([^"\\]{1,60})"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)')


class _PartialRecord(dict[str, Any]):
    """The fields that could be recovered from a line that is not a JSON object."""


class JsonTable(Table):
    """A table in JSON Lines, or in one JSON document.

    The columns in `cached_keys` stay in memory, so that checking ids doesn't parse the file again.
    """

    def __init__(
        self, file: TextFile, lines: bool, cached_keys: Collection[str], keep_bad_rows: bool
    ) -> None:
        super().__init__(file.name, [])
        self.file, self.lines, self.keep_bad_rows = file, lines, keep_bad_rows
        self.unit, self.stray_bytes = "line", file.stray_bytes
        self.numbers: list[int] = []
        self.cache: dict[str, list[Any]] = {}
        seen: set[str] = set()
        for number, record in self._records():
            # A key, such as the label, may first appear in the last row.
            if not seen.issuperset(record):
                new = [name for name in record if name not in seen]
                self.columns += new
                self.cache |= {
                    n: [None] * len(self.numbers) for n in new if column_key(n) in cached_keys
                }
                seen.update(new)
            self.numbers.append(number)
            for name, cells in self.cache.items():
                cells.append(record.get(name))

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        names = [self.columns[i] for i in wanted]
        if all(name in self.cache for name in names):
            for number, *cells in zip(self.numbers, *(self.cache[n] for n in names), strict=True):
                yield number, cells
            return
        for number, record in self._records():
            cells = [record.get(name) for name in names]
            yield number, MalformedCells(cells) if isinstance(record, _PartialRecord) else cells

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each row's number and its fields, skipping blank rows."""
        values = self._values()
        first = list(islice(values, 2))
        document = first[0][1] if len(first) == 1 else None
        if isinstance(document, dict) and not self.lines:
            document = _rows_of_document(document, self.name)
        if isinstance(document, list):
            self.unit, first = "row", list(enumerate(document, 1))
        self.bare_strings = bool(first) and isinstance(first[0][1], str)
        for number, value in chain(first, values):
            if self.bare_strings and isinstance(value, str):
                yield number, {"text": value}
            elif isinstance(value, _PartialRecord):
                yield number, value
            elif isinstance(value, dict):
                if any(cell not in (None, "") for cell in value.values()):
                    yield number, value
            elif value and self.keep_bad_rows:
                yield number, _PartialRecord()
            elif value:
                raise AftertasteError(
                    f"{self.place(number)}, has a value that is not an object. "
                    'Write each row as {"sample_id": ..., "content": ...}.'
                )

    def _values(self) -> Iterator[tuple[int, Any]]:
        """Yield the value on each line, with its line number.

        If the first line is not valid JSON by itself, the file is parsed as one document.
        """
        first = True
        for number, line in enumerate(self.file.lines(None), 1):
            # Concatenated files have byte-order marks in the middle.
            if not (line := line.strip(" \t\n\ufeff")):
                continue
            try:
                value = self._decode(line, number)
            except AftertasteError:
                salvage = self.keep_bad_rows and (self.lines or not first)
                if first:
                    with suppress(*([AftertasteError] if salvage else [])):
                        yield number, self._decode(self._whole_text(), 1)
                        return
                if not salvage:
                    raise
                value = _salvage(line)
            first = False
            yield number, value

    def _whole_text(self) -> str:
        lines, size = [], 0
        for line in self.file.lines(None):
            lines.append(line)
            if (size := size + len(line)) > MAX_ROW_SIZE:
                raise row_too_large(self.name)
        return "".join(lines)

    def _decode(self, text: str, line: int) -> Any:
        """Parse `text`, which starts on the given line of the file."""
        try:
            return _DECODER.decode(text)
        except RecursionError as error:
            raise AftertasteError(
                f"{self.name}, line {line}, is nested too deeply. Flatten or remove that value."
            ) from error
        except json.JSONDecodeError as error:
            raise AftertasteError(
                f"{self.name}, line {line + error.lineno - 1}, is not valid JSON "
                f"({error.msg.removesuffix(' at')}). Check that the file is whole, and that it "
                "holds either one JSON document or one object on each line."
            ) from error


def _salvage(line: str) -> _PartialRecord:
    """Recover the string and integer fields, such as the id, from a line of invalid JSON."""
    record = _PartialRecord()
    for name, value in _KEY_AND_VALUE.findall(line):
        # Keep the first value of each key. A later one may be part of the row's source code.
        with suppress(ValueError):
            record.setdefault(name, _DECODER.decode(value))
    return record


def _rows_of_document(document: dict[str, Any], name: str) -> list[Any]:
    """Return the rows of a file that is one JSON object. An unknown shape counts as one row."""
    row_keys = (*IDS[0], *TEXTS[0])
    if not document or any(
        column_key(k) in row_keys and isinstance(v, str) for k, v in document.items()
    ):
        return [document]
    # pandas' "split" shape.
    if isinstance(document.get("columns"), list) and _is_list_of(document.get("data"), list):
        return [
            dict(zip(map(str, document["columns"]), row, strict=False)) for row in document["data"]
        ]
    # An object that wraps the list of rows, unless that list is one row's chat messages.
    lists = [field for field, value in document.items() if value and _is_list_of(value, dict)]
    if len(lists) > 1:
        raise AftertasteError(
            f"{name} holds several lists of rows ({', '.join(lists[:5])}). Save one to a file."
        )
    if lists:
        return [document] if column_key(lists[0]) in TEXTS[2] else list(document[lists[0]])
    # A list for each column, or a list of texts for each class.
    values = list(document.values())
    if _is_list_of(values, list) and len({len(value) for value in values}) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if _is_list_of(values, list) and all(column_key(name) in CLASS_LABELS for name in document):
        return [
            {"text": text, "label": CLASS_LABELS[column_key(name)]}
            for name in document
            for text in document[name]
        ]
    if not _is_list_of(values, dict):
        return [document]
    # pandas' "columns" shape, and after it the "index" shape.
    if any(column_key(column) in METADATA_KEYS | TEXT_KEYS for column in document) or all(
        map(str.isdigit, values[0])
    ):
        index = dict.fromkeys(row for column in values for row in column)
        return [{column: cells.get(row) for column, cells in document.items()} for row in index]
    if any(column_key(column) in tier for column in values[0] for tier in IDS[:2]):
        return values
    return [{"sample_id": sample_id} | row for sample_id, row in document.items()]


def _is_list_of(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)
