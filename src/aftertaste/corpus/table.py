"""What every table format offers, and what a cell means as text, an id or a label."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aftertaste.corpus.source import encodable
from aftertaste.corpus.streams import COMPRESSION

Row = tuple[int, Sequence[Any]]
"""A row's line or number, for messages, and its cells."""

_FORMATS = {name: name for name in ("csv", "tsv", "json", "jsonl", "parquet", "arrow")}
_FORMATS |= {"tab": "tsv", "ndjson": "jsonl", "pq": "parquet", "feather": "arrow"}
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "-", "–", "—"}
_LABELS = dict.fromkeys(["member", "true", "yes", "y", "t", "seen"], True)
_LABELS |= dict.fromkeys(["nonmember", "notmember", "false", "no", "n", "f", "unseen"], False)
_LABELS |= {"non-member": False, "0": False, "1": True}  # Common enough to skip the patterns.


class Malformed(list[Any]):
    """The cells that could be made out in a row that can't be parsed."""


class Table:
    """Column names, and rows that can be read again and again. A format implements `_rows`."""

    unit = "row"
    """What a row's number counts: "line" or "row"."""
    separator: str | None = None
    """What separates the cells, in CSV and TSV."""
    stray_bytes = False
    """Whether the file is UTF-8 with invalid bytes, which come as lone surrogates."""
    bare_strings = False
    """Whether the file holds JSON strings in place of objects."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.name, self.columns = name, list(columns)
        self.skipped_lines: set[int] = set()
        """Titles and repeated headers."""
        self._nested: dict[int, tuple[int, Sequence[str]]] = {}

    def add_nested(self, name: str, parent: int, keys: Sequence[str]) -> None:
        """Offer a field inside the column `parent` as the column `name`."""
        self._nested[len(self.columns)] = parent, keys
        self.columns.append(name)

    def rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        """The cells of the `wanted` columns, given by position."""
        if self._nested.keys().isdisjoint(wanted):
            yield from self._rows(wanted)
            return
        parents, paths = zip(*(self._nested.get(i, (i, ())) for i in wanted), strict=True)
        for number, cells in self._rows(parents):
            yield (
                number,
                (Malformed if isinstance(cells, Malformed) else list)(map(_dig, cells, paths)),
            )

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        raise NotImplementedError

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def _dig(cell: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        try:
            cell = cell[int(key)] if isinstance(cell, list) else cell[key]
        except (LookupError, TypeError, ValueError):
            return None
    return cell


def table_name(name: str) -> tuple[str, str | None]:
    """A file name's stem and its table format, which is None for other files."""
    stem, dot, extension = COMPRESSION.sub("", name).rpartition(".")
    return stem, _FORMATS.get(extension.lower()) if dot else None


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    if isinstance(cell, bool):
        return str(cell).lower()
    # pandas turns a column of integers into floats as soon as one is missing.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def as_chat(cell: Any) -> str | None:
    """The text of a list of chat messages, in OpenAI's or ShareGPT's form; else None."""
    if not isinstance(cell, list) or not all(isinstance(turn, Mapping) for turn in cell):
        return None
    said = [turn.get("content") or turn.get("value") or turn.get("text") for turn in cell]
    texts = [text if isinstance(text, str) else as_chat(text) for text in said]
    return "\n\n".join(filter(None, texts)) or None


def as_id(cell: Any) -> str:
    return encodable(as_text(cell).strip())


def is_missing(cell: Any) -> bool:
    return as_text(cell).strip().lower() in _MISSING


def as_label(cell: Any) -> bool | None:
    """Raises ValueError for anything that is not clearly a yes, a no or nothing."""
    text = unicodedata.normalize("NFKC", as_text(cell)).strip().lower()
    if text in _MISSING or text in _LABELS:
        return _LABELS.get(text)
    if re.fullmatch(r"[01]([.,]0*)?", text):
        return text[0] == "1"
    if (label := _LABELS.get(re.sub(r"[\s_\-\u2010-\u2015]+", "", text))) is None:
        raise ValueError(text)
    return label
