"""JSON Lines and JSON, read a value at a time."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from aftertaste.corpus.columns import EXPECTED, IDS, TEXTS, key
from aftertaste.corpus.streams import CHUNK, MAX_ROW_SIZE, open_text, survey, too_large
from aftertaste.corpus.table import Damaged, Row
from aftertaste.errors import AftertasteError

# Numbers stay as they are written, since an id of 1e3 is not the id 1000.0.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_BETWEEN = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_PAIR = re.compile(r'"([^"\\]{1,60})"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)')
_ROW_KEYS = {*IDS[0], *TEXTS[0]}


class JsonTable:
    def __init__(self, path: Path, name: str, lines: bool, keep_bad_rows: bool) -> None:
        self.keep_bad_rows = keep_bad_rows
        self.path, self.name, self.lines = path, name, lines
        self.unit = "line" if lines else "row"
        self.encoding = survey(path, name)
        # A key, such as the label, may first appear in the last row.
        self.columns = list(dict.fromkeys(name for _, row in self._records() for name in row))
        self.columns = [name for name in self.columns if name is not None]

    def rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        names = [self.columns[i] for i in wanted]
        for number, record in self._records():
            yield number, (Damaged if None in record else list)(map(record.get, names))

    def _records(self) -> Iterator[tuple[int, Mapping[Any, Any]]]:
        with open_text(self.path, self.name, self.encoding) as text:
            if self.keep_bad_rows and self.lines:
                yield from ((n, _salvaged(line)) for n, line in enumerate(text, 1) if line.strip())
                return
            values = _values(text, self.name)
            first = list(islice(values, 2))
            if len(first) == 1 and not self.lines and not first[0][2]:
                line, whole, _ = first[0]
                first = [(line, row, True) for row in _unfold(whole, self.name)]
            for count, (line, value, _) in enumerate(chain(first, values), 1):
                if value and not isinstance(value, dict):
                    raise AftertasteError(
                        f"{self.name}, line {line}, has a value that is not an object. "
                        'Write each row as {"sample_id": ..., "content": ...}.'
                    )
                if value and any(cell not in (None, "") for cell in value.values()):
                    yield line if self.lines else count, value


def _salvaged(line: str) -> dict[Any, Any]:
    """A line's object, or else the pairs that can be made out, with the key None."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := _DECODER.decode(line), dict):
            return value
    record: dict[Any, Any] = {None: True}
    for name, value in _PAIR.findall(line):
        with suppress(ValueError):
            record.setdefault(name, _DECODER.decode(value))
    return record


def _values(text: IO[str], name: str) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value, or element of a top-level array: its line, and whether it was one."""
    buffer, at, line = "", 0, 1
    in_array = ended = False
    while True:
        gap = _BETWEEN.match(buffer, at)
        start = gap.end() if gap else at
        line += buffer.count("\n", at, start)
        at = start
        if at < len(buffer) and buffer[at] == "[]"[in_array]:
            in_array, at = not in_array, at + 1
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, at)
        except RecursionError as error:
            raise AftertasteError(f"{name}, line {line}, is nested too deeply. Mend it.") from error
        except json.JSONDecodeError as error:
            if ended and at == len(buffer) and not in_array:
                return
            # Only a fault near the buffer's end, or an open string, can be mended by reading on.
            if ended or (error.pos < len(buffer) - 16 and "Unterminated" not in error.msg):
                line += buffer.count("\n", at, error.pos)
                raise AftertasteError(
                    f"{name}, line {line}, is not valid JSON ({error.msg.removesuffix(' at')}). "
                    "Mend it, and check that the file is whole."
                ) from error
            if len(buffer) - at >= MAX_ROW_SIZE:
                raise too_large(name, f"a JSON object on line {line}") from error
            more = text.read(min(max(CHUNK, len(buffer) - at), MAX_ROW_SIZE - len(buffer) + at))
            buffer, at, ended = buffer[at:] + more, 0, not more
            continue
        yield line, value, in_array
        line += buffer.count("\n", at, end)
        at = end


def _unfold(whole: Any, name: str) -> list[Any]:
    """The rows of a file that is one object, in the shapes that pandas and web services write."""
    if not isinstance(whole, dict) or not whole:
        return [whole]
    if any(key(field) in _ROW_KEYS and isinstance(value, str) for field, value in whole.items()):
        return [whole]
    if isinstance(whole.get("columns"), list) and _all(whole.get("data"), list):
        return [dict(zip(map(str, whole["columns"]), row, strict=False)) for row in whole["data"]]
    lists = [field for field, value in whole.items() if value and _all(value, dict)]
    if len(lists) > 1:
        raise AftertasteError(
            f"{name} holds several lists of rows ({', '.join(lists[:5])}). Save one to a file."
        )
    if lists:
        return list(whole[lists[0]])
    values = list(whole.values())
    if _all(values, list) and len({len(value) for value in values}) == 1:
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if not _all(values, dict):
        return [whole]
    if any(key(column) in EXPECTED for column in whole) or all(map(str.isdigit, values[0])):
        index = dict.fromkeys(row for column in values for row in column)
        return [{column: cells.get(row) for column, cells in whole.items()} for row in index]
    if any(key(column) in tier for column in values[0] for tier in IDS[:2]):
        return values
    return [{"sample_id": sample_id} | row for sample_id, row in whole.items()]


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)
