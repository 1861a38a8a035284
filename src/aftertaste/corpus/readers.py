"""A reader for each folder, file and table that the user gave, which yields its `SourceFile`s.

A reader has `index()`, which is quick and leaves the text unread, and `files()`.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike
from aftertaste.corpus.columns import (
    CLASSES,
    NO_LABELS,
    ROW_NUMBERS,
    Columns,
    choose_columns,
    class_columns,
    key,
    named_column,
)
from aftertaste.corpus.data_sets import (
    Shard,
    could_be_hub_id,
    folder_contents,
    load_from_hub,
    shard_at,
)
from aftertaste.corpus.formats import memory_table, open_table
from aftertaste.corpus.languages import canonical_language, known_language, language_of
from aftertaste.corpus.source import (
    ReadSettings,
    SourceFile,
    checked,
    decode_text,
    encodable,
    read_source,
)
from aftertaste.corpus.table import Malformed, Table, as_chat, as_id, as_label, as_text, table_name
from aftertaste.corpus.wheels import wheel_files, wheel_sources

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
                encodable(self.prefix + path), None, self.language or language_of(path)
            )

    def files(self) -> Iterator[SourceFile]:
        return (read_source(self.prefix + p, self.root / p, self.language) for p in self.paths)


@dataclass(frozen=True)
class WheelReader(FileReader):
    """Source files inside the wheel `root`, which counts as a folder."""

    def files(self) -> Iterator[SourceFile]:
        return wheel_files(self.root, self.prefix, self.paths, self.language)


class MemoryReader:
    """`SourceFile`s that the caller made, checked like any others."""

    name = "the files given"

    def __init__(self, files: Iterator[SourceFile], language: str | None) -> None:
        self.given = []
        for file in files:
            sample_id = encodable(as_text(file.sample_id))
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

    def column(self, name: str, flag: str) -> dict[str, str]:
        """Each row's cell in another column, by the row's id."""
        rows = self._rows([named_column(self.table, name, flag)])
        return {entry.sample_id: as_id(cell) for entry, (cell,), _ in rows}

    def _rows(self, text: Sequence[int]) -> Iterator[tuple[IndexEntry, list[Any], bool]]:
        columns = self.columns
        roles = (columns.sample_id, columns.label, columns.language, columns.path)
        wanted = list(dict.fromkeys(i for i in (*roles, *text) if i is not None))
        for count, (number, values) in enumerate(self.table.rows(wanted), 1):
            cells: dict[int | None, Any] = dict(zip(wanted, values, strict=True))
            if columns.sample_id is None:
                sample_id = f"{self.stem}:{count}"
            elif self.keep_bad_rows:
                sample_id = encodable(as_text(cells[columns.sample_id]))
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


def existing(given: PathLike, hint: str = "Check the path.") -> Path:
    """`given` as a path, or an error if nothing is there."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises for "~typo")
    if not os.fspath(given) or not os.path.lexists(path):
        raise AftertasteError(f"No such file or folder: {os.fspath(given)[:300]!r}. {hint}")
    return path


class ResolvedInputs:
    """The `readers` for some inputs, the paths that were `named`, and the files `passed_over`."""

    def __init__(self, inputs: Any, settings: ReadSettings, *, text: bool) -> None:
        """`text` says whether tables need a text column."""
        language = canonical_language(settings.language)
        if language and not known_language(language):
            notice(f"--language {language} is not a language that we know. Check its spelling.")
        self.settings, self.text = replace(settings, language=language), text
        self.named: list[str] = []
        self.passed_over: dict[str, list[str]] = {}
        self._seen: set[str] = set()
        self._repeats = self._tables_in_memory = 0
        self._overruled: set[str] = set()
        readers = list(self._readers(inputs))
        if self._repeats:
            notice(f"{self._repeats} of the files were named twice. Each is read once.")
        if self._overruled:
            notice(
                f"--language {language} also applies to the data set's files in "
                f"{', '.join(sorted(self._overruled))}. To read one language, give its folder."
            )
        stems = Counter((r.stem, r.id_suffix) for r in readers if isinstance(r, TableReader))
        self.readers: list[Reader] = [
            replace(r, stem=r.name)
            if isinstance(r, TableReader) and stems[r.stem, r.id_suffix] > 1
            else r
            for r in readers
        ]

    def _readers(self, inputs: Any) -> Iterator[Reader]:
        if isinstance(inputs, str | os.PathLike):
            self.named.append(os.fspath(inputs))
            yield from self._named(inputs)
        elif isinstance(inputs, SourceFile):
            yield from self._readers([inputs])
        elif table := memory_table(inputs, f"table{self._tables_in_memory + 1}"):
            self._tables_in_memory += 1
            yield from self._table(table, Shard(table.name, None, None, ""), table.name)
        elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes | Mapping):
            for are_files, items in groupby(inputs, lambda item: isinstance(item, SourceFile)):
                if are_files:
                    yield MemoryReader(items, self.settings.language)
                else:
                    yield from (reader for item in items for reader in self._readers(item))
        else:
            raise AftertasteError(
                f"Can't read a {type(inputs).__name__}. Give paths, SourceFiles or one table."
            )

    def _named(self, given: PathLike) -> Iterator[Reader]:
        if isinstance(given, str) and not os.path.lexists(given) and could_be_hub_id(given):
            if split := self.settings.split:
                yield from self._hub(given, split)
                return
            existing(given, "If it is a data set on the Hub, add --split.")
        path = existing(given)
        if path.is_dir():
            contents = folder_contents(path, self.settings, text=self.text)
            for reason, names in contents.passed_over.items():
                self.passed_over.setdefault(reason, []).extend(_prefix(path) + n for n in names)
            if contents.sources:
                yield self._files(path, path, contents.sources)
            for shard in contents.shards:
                # The same ids come out whether DIR or DIR/data was named.
                stem = table_name(shard.relative)[0].removeprefix("data/")
                yield from self._table_file(path / shard.relative, shard, stem)
        elif path.suffix.lower() == ".whl" and path.is_file():
            yield self._files(path, path, wheel_sources(path), WheelReader)
        elif table_name(path.name)[1]:
            shard = shard_at(path.parent, path.name)
            shard = replace(shard, configuration=shard.language or "")
            yield from self._table_file(path, shard, table_name(path.name)[0])
        else:
            yield self._files(path, path.parent, [path.name])

    def _files(
        self, named: Path, root: Path, names: list[str], reader: type[FileReader] = FileReader
    ) -> FileReader:
        prefix = _prefix(root)
        fresh = [name for name in names if prefix + name not in self._seen]
        self._seen.update(prefix + name for name in fresh)
        self._repeats += len(names) - len(fresh)
        return reader(named.as_posix(), root.absolute(), prefix, fresh, self.settings.language)

    def _hub(self, name: str, split: str) -> Iterator[Reader]:
        for configuration, rows in load_from_hub(name, split).items():
            if table := memory_table(rows, f"{name} ({configuration}, {split})"):
                shard = Shard(name, split, known_language(configuration), configuration)
                yield from self._table(table, shard, f"{configuration}/{split}")

    def _table_file(self, path: Path, shard: Shard, stem: str) -> Iterator[Reader]:
        table = open_table(path, path.as_posix(), self.settings)
        return self._table(table, shard, stem, _class_of(path, table.bare_strings))

    def _table(
        self, table: Table, shard: Shard, stem: str, label: bool | None = None
    ) -> Iterator[Reader]:
        settings = self.settings
        if settings.language and shard.language not in (None, settings.language):
            self._overruled.add(str(shard.language))
        shard = replace(shard, language=settings.language or shard.language)
        labelled = settings.label_column != NO_LABELS
        reader = TableReader(
            table,
            Columns(),
            shard,
            stem,
            label if labelled else None,
            keep_bad_rows=settings.keep_bad_rows,
        )
        if not table.columns:  # JSON without rows has no columns to choose from either.
            yield reader
        elif not settings.text_columns and (pair := class_columns(table)):
            columns = choose_columns(table, replace(settings, label_column=NO_LABELS), text=False)
            for i in pair:
                label = CLASSES[key(table.columns[i])]
                yield replace(
                    reader,
                    columns=replace(columns, text=(i,)),
                    label=label if labelled else None,
                    id_suffix=":member" if label else ":nonmember",
                )
        else:
            yield replace(reader, columns=choose_columns(table, settings, text=self.text))


def _prefix(folder: Path) -> str:
    return "" if folder == Path() else folder.as_posix().rstrip("/") + "/"


def _class_of(path: Path, bare_strings: bool) -> bool | None:
    """The label that a table's name or folder gives to all its rows."""
    stem, folder = table_name(path.name)[0], path.absolute().parent.name
    if not bare_strings:
        return CLASSES.get(key(stem))
    words = re.findall(r"non[-_ ]?members?|[a-z]+", f"{folder} {stem}".lower())
    labels = [CLASSES[key(word)] for word in words if key(word) in CLASSES]
    # MIMIR keeps its members under train/ and its non-members under test/.
    return labels[-1] if labels else {"train": True, "test": False}.get(folder)
