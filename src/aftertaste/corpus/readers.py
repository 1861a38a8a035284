"""Readers that turn files on disk, files in memory and a table's rows into `SourceFile`s.

Each has `index()`, which is quick and leaves the text unread, and `files()`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste.corpus.columns import NO_LABELS, ROW_NUMBERS, Columns
from aftertaste.corpus.data_sets import Shard
from aftertaste.corpus.languages import canonical_language, language_of
from aftertaste.corpus.source import SourceFile, checked, decode_text, printable, read_source
from aftertaste.corpus.table import Malformed, Table, as_chat, as_id, as_label, as_text
from aftertaste.errors import AftertasteError, notice

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class IndexEntry(NamedTuple):
    """What is known of a file without its text."""

    sample_id: str
    label: bool | None
    language: str | None
    number: int = 0
    """The line or row of a table."""


@dataclass(frozen=True)
class FileReader:
    """Source files below one folder."""

    name: str
    root: Path
    prefix: str
    """`root` as the user gave it, which begins every id."""
    paths: Sequence[str]
    language: str | None

    def index(self) -> Iterator[IndexEntry]:
        for path in self.paths:
            yield IndexEntry(
                printable(self.prefix + path), None, self.language or language_of(path)
            )

    def files(self) -> Iterator[SourceFile]:
        return (read_source(self.prefix + p, self.root / p, self.language) for p in self.paths)


class MemoryReader:
    """`SourceFile`s that the caller made, checked like any others."""

    name = "the files given"

    def __init__(self, files: Iterator[SourceFile], language: str | None) -> None:
        self.given = []
        for file in files:
            sample_id = printable(as_text(file.sample_id))
            own = language or canonical_language(file.language) or language_of(sample_id)
            entry = IndexEntry(sample_id, file.label, own)
            self.given.append(_joined(entry, [file.content], file.problem))

    def index(self) -> Iterator[IndexEntry]:
        return (IndexEntry(file.sample_id, file.label, file.language) for file in self.given)

    def files(self) -> Iterator[SourceFile]:
        return iter(self.given)


@dataclass(frozen=True)
class TableReader:
    """A file for each row of a table."""

    table: Table
    columns: Columns
    shard: Shard
    stem: str
    """What comes before the row's number in an id, when rows are numbered."""
    label: bool | None = None
    """The label of every row, where the table has no column for it."""
    id_prefix: str = ""
    id_suffix: str = ""
    keep_bad_rows: bool = False

    @property
    def name(self) -> str:
        return self.table.name

    def index(self) -> Iterator[IndexEntry]:
        return (entry for entry, _, _ in self._rows(()))

    def files(self) -> Iterator[SourceFile]:
        # Where nobody can mend the table, a text with one byte replaced is better than none.
        strict = self.table.stray_bytes and not self.keep_bad_rows
        warned = False
        for entry, texts, malformed in self._rows(self.columns.text):
            if malformed and not warned:
                warned, place = True, self.table.place(entry.number)
                notice(f"{place}, is malformed. The table is read as far as it can be.")
            problem = "unreadable: a malformed row" if malformed else None
            if strict and any(_STRAY_BYTE.search(as_text(text)) for text in texts):
                problem = "unreadable: bytes that are not UTF-8"
            yield _joined(entry, texts, problem)

    def _rows(self, text: Sequence[int]) -> Iterator[tuple[IndexEntry, list[Any], bool]]:
        columns = self.columns
        roles = (columns.sample_id, columns.label, columns.language, columns.path)
        wanted = list(dict.fromkeys(i for i in (*roles, *text) if i is not None))
        for count, (number, values) in enumerate(self.table.rows(wanted), 1):
            cells: dict[int | None, Any] = dict(zip(wanted, values, strict=True))
            if columns.sample_id is None:
                sample_id = f"{self.stem}:{count}"
            elif self.keep_bad_rows:
                sample_id = printable(as_text(cells[columns.sample_id]))
            elif sample_id := as_id(cells[columns.sample_id]):
                sample_id = self.id_prefix + sample_id
            elif not any(map(as_text, values)) and number in self._rows_without_text:
                continue
            else:
                raise AftertasteError(
                    f"{self.table.place(number)}, has no id. Fill it in, name another "
                    f"--id-column, or number the rows with --id-column {ROW_NUMBERS}."
                )
            language = (
                canonical_language(as_id(cells.get(columns.language)))
                or self.shard.language
                or language_of(as_id(cells.get(columns.path)))
                or language_of(sample_id)
            )
            label = (
                self.label if columns.label is None else self._label(cells[columns.label], number)
            )
            entry = IndexEntry(sample_id + self.id_suffix, label, language, number)
            yield entry, [cells[i] for i in text], isinstance(values, Malformed)

    @cached_property
    def _rows_without_text(self) -> set[int]:
        """To tell a blank row from a file without an id, which the index alone can't."""
        rows = self.table.rows(self.columns.text)
        return {number for number, cells in rows if not any(map(as_text, cells))}

    def _label(self, cell: Any, number: int) -> bool | None:
        try:
            return as_label(cell)
        except ValueError:
            if self.keep_bad_rows:
                return None
            raise AftertasteError(
                f"{self.table.place(number)}, has the label {as_text(cell)[:40]!r}. Use "
                "member/non-member, 1/0, true/false or nothing; or give --label-column another "
                f"column, or {NO_LABELS}."
            ) from None


Reader = FileReader | MemoryReader | TableReader


def _joined(entry: IndexEntry, cells: Sequence[Any], problem: str | None) -> SourceFile:
    """The file whose text is `cells`, one after the other."""
    texts = []
    for cell in cells:
        if isinstance(cell, bytes):
            text, fault = decode_text(cell), "binary"
        elif isinstance(cell, list | dict):
            text, fault = as_chat(cell), "unreadable: the cell holds a list or an object, not text"
        else:
            text = as_text(cell)
        if text is None:
            problem = problem or fault
        texts.append(text or "")
    content = "".join(texts)
    return checked(SourceFile(entry.sample_id, content, entry.language, entry.label, problem))
