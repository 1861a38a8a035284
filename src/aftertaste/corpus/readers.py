"""The readers that yield `SourceFile`s from folders, tables and memory.

Each reader has two methods: `files()` yields the files, and `index()` quickly yields their ids,
labels and languages without reading the text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.columns import (
    NO_LABELS,
    ROW_NUMBERS,
    Columns,
    choose_columns,
    require_column,
)
from aftertaste.corpus.data_sets import Shard
from aftertaste.corpus.languages import canonical_language, language_of
from aftertaste.corpus.source import (
    ReadSettings,
    SourceFile,
    decode_source,
    decode_text,
    escape_undecodable,
    read_source,
    validate_text,
)
from aftertaste.corpus.table import MalformedCells, Table, as_chat, as_id, as_label, as_text

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class IndexEntry(NamedTuple):
    """A file's metadata, without its text."""

    sample_id: str
    label: bool | None
    language: str | None
    number: int = 0
    """The line number or row number, if the file comes from a table."""


@dataclass(frozen=True)
class FileReader:
    """A reader of the source files in one folder, archive or commit."""

    name: str
    root: Path | Mapping[str, bytes]
    """The folder, or the bytes of each file by its path."""
    prefix: str
    """The input as the user spelt it. Every id starts with this."""
    paths: Sequence[str]
    language: str | None

    def index(self) -> Iterator[IndexEntry]:
        for path in self.paths:
            language = self.language or language_of(path)
            yield IndexEntry(escape_undecodable(self.prefix + path), None, language)

    def files(self) -> Iterator[SourceFile]:
        for path in self.paths:
            if isinstance(self.root, Path):
                yield read_source(self.prefix + path, self.root / path, self.language)
            else:
                yield decode_source(self.prefix + path, self.root[path], self.language)


class MemoryReader:
    """A reader of `SourceFile`s that the caller made. They are validated like any others."""

    name = "the files given"

    def __init__(self, files: Iterator[SourceFile], language: str | None) -> None:
        self._files = []
        for file in files:
            sample_id = escape_undecodable(as_text(file.sample_id))
            own = language or canonical_language(file.language) or language_of(sample_id)
            entry = IndexEntry(sample_id, file.label, own)
            self._files.append(_file_from_cells(entry, [file.content], file.problem))

    def index(self) -> Iterator[IndexEntry]:
        return (IndexEntry(file.sample_id, file.label, file.language) for file in self._files)

    def files(self) -> Iterator[SourceFile]:
        return iter(self._files)


@dataclass(frozen=True)
class TableReader:
    """A reader that yields a file for each row of a table."""

    table: Table
    settings: ReadSettings
    needs_text: bool
    shard: Shard
    stem: str
    """The start of each id when rows are numbered, as "tasks" in "tasks:7"."""
    label: bool | None = None
    """The label of every row, where the table has no column for it."""
    id_prefix: str = ""
    id_suffix: str = ""

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def columns(self) -> Columns:
        if not self.table.columns:  # JSON without rows has no columns to choose from either.
            return Columns()
        return choose_columns(self.table, self.settings, text=self.needs_text)

    def index(self) -> Iterator[IndexEntry]:
        return (entry for entry, _, _ in self._rows(()))

    def files(self) -> Iterator[SourceFile]:
        # With keep_bad_rows, a text with an invalid byte replaced is better than no text.
        strict = self.table.stray_bytes and not self.settings.keep_bad_rows
        warned = False
        for entry, texts, malformed in self._rows(self.columns.text):
            if malformed and not warned:
                warned, place = True, self.table.place(entry.number)
                notice(f"{place}, is malformed. The table is read as far as it can be.")
            problem = "unreadable: a malformed row" if malformed else None
            if strict and any(_STRAY_BYTE.search(as_text(text)) for text in texts):
                problem = "unreadable: bytes that are not UTF-8"
            yield _file_from_cells(entry, texts, problem)

    def column(self, name: str, flag: str) -> dict[str, str]:
        """Return the values of the column that the user named with `flag`, by row id."""
        rows = self._rows([require_column(self.table, name, flag)])
        return {entry.sample_id: as_id(cell) for entry, (cell,), _ in rows}

    def _rows(self, text: Sequence[int]) -> Iterator[tuple[IndexEntry, list[Any], bool]]:
        """Yield each row's metadata, its cells in the `text` columns, and if it is malformed."""
        columns = self.columns
        roles = (columns.sample_id, columns.label, columns.language, columns.path)
        wanted = list(dict.fromkeys(i for i in (*roles, *text) if i is not None))
        for count, (number, values) in enumerate(self.table.rows(wanted), 1):
            cells: dict[int | None, Any] = dict(zip(wanted, values, strict=True))
            if columns.sample_id is None:
                sample_id = f"{self.stem}:{count}"
            elif self.settings.keep_bad_rows:
                sample_id = escape_undecodable(as_text(cells[columns.sample_id]))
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
            label = self.label
            if columns.label is not None:
                label = self._parse_label(cells[columns.label], number)
            entry = IndexEntry(sample_id + self.id_suffix, label, language, number)
            yield entry, [cells[i] for i in text], isinstance(values, MalformedCells)

    @cached_property
    def _rows_without_text(self) -> set[int]:
        """The numbers of the rows with no text. One that has no id either is skipped as blank."""
        rows = self.table.rows(self.columns.text)
        return {number for number, cells in rows if not any(map(as_text, cells))}

    def _parse_label(self, cell: Any, number: int) -> bool | None:
        try:
            return as_label(cell)
        except ValueError:
            if self.settings.keep_bad_rows:
                return None
            raise AftertasteError(
                f"{self.table.place(number)}, has the label {as_text(cell)[:40]!r}. Use "
                "member/non-member, 1/0, true/false or nothing; or give --label-column another "
                f"column, or {NO_LABELS}."
            ) from None


Reader = FileReader | MemoryReader | TableReader


def _file_from_cells(entry: IndexEntry, cells: Sequence[Any], problem: str | None) -> SourceFile:
    """Build a file whose text is the concatenation of `cells`."""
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
    return validate_text(SourceFile(entry.sample_id, content, entry.language, entry.label, problem))
