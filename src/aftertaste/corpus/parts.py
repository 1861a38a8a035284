"""The pieces of a corpus: files on disk, files in memory, and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste.corpus.cells import as_id, as_label, as_text
from aftertaste.corpus.columns import NO_LABELS, ROW_NUMBERS, Columns
from aftertaste.corpus.decoding import checked, decode_source, printable, read_source
from aftertaste.corpus.languages import canonical_language, language_of
from aftertaste.corpus.source import SourceFile
from aftertaste.corpus.table import DAMAGED, Damaged, Table
from aftertaste.errors import AftertasteError


class Entry(NamedTuple):
    """What is known of a file without its text."""

    sample_id: str
    label: bool | None
    language: str | None
    number: int = 0
    """The line or row of a table."""


@dataclass(frozen=True)
class OnDisk:
    root: Path
    prefix: str
    """`root` as the user gave it, which begins every id."""
    names: Sequence[str]
    language: str | None

    def entries(self) -> Iterator[Entry]:
        for name in self.names:
            yield Entry(printable(self.prefix + name), None, self.language or language_of(name))

    def files(self) -> Iterator[SourceFile]:
        for name in self.names:
            yield read_source(self.prefix + name, self.root / name, self.language)


@dataclass(frozen=True)
class InMemory:
    given: Sequence[SourceFile]

    def entries(self) -> Iterator[Entry]:
        return (Entry(file.sample_id, file.label, file.language) for file in self.given)

    def files(self) -> Iterator[SourceFile]:
        return iter(self.given)


@dataclass(frozen=True)
class InTable:
    table: Table
    columns: Columns
    stem: str
    """What comes before the row's number in an id, when rows are numbered."""
    language: str | None
    """For rows that name none."""
    split: str | None = None
    configuration: str = ""
    qualified: bool = False
    """Whether the configuration comes before each id, to tell it from those of the others."""
    keep_bad_rows: bool = False

    def entries(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._rows(()))

    def files(self) -> Iterator[SourceFile]:
        for (sample_id, label, language, _), cells in self._rows(self.columns.text):
            problem = DAMAGED if isinstance(cells, Damaged) else None
            yield _joined(SourceFile(sample_id, "", language, label, problem), cells)

    def _rows(self, text: Sequence[int]) -> Iterator[tuple[Entry, Sequence[Any]]]:
        columns = self.columns
        roles = (columns.sample_id, columns.label, columns.language, columns.path)
        wanted = list(dict.fromkeys(i for i in (*roles, *text) if i is not None))
        for count, (number, values) in enumerate(self.table.rows(wanted), 1):
            cells: dict[int | None, Any] = dict(zip(wanted, values, strict=True))
            if columns.sample_id is None:
                sample_id = f"{self.stem}:{count}"
            elif self.keep_bad_rows:
                sample_id = printable(as_text(cells[columns.sample_id]))
            elif not (sample_id := as_id(cells[columns.sample_id])):
                if not any(map(as_text, values)) and number in self._rows_without_text:
                    continue
                raise AftertasteError(
                    f"{self.table.name}, {self.table.unit} {number}, has no id. Fill it in, name "
                    f"another --id-column, or number the rows with --id-column {ROW_NUMBERS}."
                )
            elif self.qualified:
                sample_id = f"{self.configuration}/{sample_id}"
            language = (
                canonical_language(as_id(cells.get(columns.language)))
                or self.language
                or language_of(as_id(cells.get(columns.path)))
                or language_of(sample_id)
            )
            label = None if columns.label is None else self._label(cells[columns.label], number)
            kind = Damaged if isinstance(values, Damaged) else list
            yield Entry(sample_id, label, language, number), kind(cells[i] for i in text)

    @cached_property
    def _rows_without_text(self) -> set[int]:
        """To tell a blank row from a file without an id, which the first scan alone can't."""
        rows = self.table.rows(self.columns.text)
        return {number for number, cells in rows if not any(map(as_text, cells))}

    def _label(self, cell: Any, number: int) -> bool | None:
        try:
            return as_label(cell)
        except ValueError:
            if self.keep_bad_rows:
                return None
            raise AftertasteError(
                f"{self.table.name}, {self.table.unit} {number}, has the label "
                f"{as_text(cell)[:40]!r}. Use member/non-member, 1/0, true/false or nothing; or "
                f"give --label-column another column, or {NO_LABELS}."
            ) from None


Part = OnDisk | InMemory | InTable


def in_memory(file: SourceFile, language: str | None) -> SourceFile:
    sample_id = printable(as_text(file.sample_id))
    language = language or canonical_language(file.language) or language_of(sample_id)
    return _joined(replace(file, sample_id=sample_id, language=language), [file.content])


def _joined(file: SourceFile, cells: Sequence[Any]) -> SourceFile:
    """`file` with the cells as its text."""
    texts, problem = [], file.problem
    for cell in cells:
        if isinstance(cell, bytes):
            decoded = decode_source(file.sample_id, cell)
            texts.append(decoded.content)
            problem = problem or (None if decoded.problem == "empty" else decoded.problem)
        elif isinstance(cell, list | dict):
            problem = problem or "unreadable: the cell holds a list or an object, not text"
        else:
            texts.append(as_text(cell))
    return checked(SourceFile(file.sample_id, "".join(texts), file.language, file.label, problem))
