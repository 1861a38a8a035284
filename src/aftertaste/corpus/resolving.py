"""Turning the inputs that the user gave into readers."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike, user_path
from aftertaste.corpus.columns import CLASS_LABELS, NO_LABELS, class_columns, column_key
from aftertaste.corpus.data_sets import Shard, folder_contents, parse_shard_path
from aftertaste.corpus.folders import folder_prefix
from aftertaste.corpus.formats import memory_table, open_table
from aftertaste.corpus.hub import could_be_hub_id, load_from_hub
from aftertaste.corpus.languages import canonical_language, known_language
from aftertaste.corpus.readers import FileReader, MemoryReader, Reader, TableReader
from aftertaste.corpus.source import ReadSettings, SourceFile
from aftertaste.corpus.table import Table, split_table_name
from aftertaste.corpus.wheels import WheelReader, list_wheel_sources


def require_path(given: PathLike, hint: str = "Check the path.") -> Path:
    """Return `given` as a path with `~` expanded, or raise an error if it doesn't exist."""
    path = user_path(given)
    if not os.fspath(given) or not os.path.lexists(path):
        raise AftertasteError(f"No such file or folder: {os.fspath(given)[:300]!r}. {hint}")
    return path


class ResolvedInputs:
    """The `readers` for the user's inputs, the paths that were `named`, and the skipped files.

    With `text`, every table must have a text column.
    """

    def __init__(self, inputs: Any, settings: ReadSettings, *, text: bool) -> None:
        language = canonical_language(settings.language)
        if language and not known_language(language):
            notice(f"--language {language} is not a language that we know. Check its spelling.")
        self.settings, self.text = replace(settings, language=language), text
        self.named: list[str] = []
        self.passed_over: dict[str, list[str]] = {}
        self._seen: set[str] = set()
        self._repeats = self._tables_in_memory = 0
        self._overridden: set[str] = set()
        readers = list(self._make_readers(inputs))
        if self._repeats:
            notice(f"{self._repeats} of the files were named twice. Each is read once.")
        if self._overridden:
            notice(
                f"--language {language} also applies to the data set's files in "
                f"{', '.join(sorted(self._overridden))}. To read one language, give its folder."
            )
        stems = Counter((r.stem, r.id_suffix) for r in readers if isinstance(r, TableReader))
        self.readers: list[Reader] = [
            replace(r, stem=r.name)
            if isinstance(r, TableReader) and stems[r.stem, r.id_suffix] > 1
            else r
            for r in readers
        ]

    def _make_readers(self, inputs: Any) -> Iterator[Reader]:
        if isinstance(inputs, str | os.PathLike):
            self.named.append(os.fspath(inputs))
            yield from self._path_readers(inputs)
        elif isinstance(inputs, SourceFile):
            yield from self._make_readers([inputs])
        elif table := memory_table(inputs, f"table{self._tables_in_memory + 1}"):
            self._tables_in_memory += 1
            yield from self._table_readers(table, Shard(table.name, None, None, ""), table.name)
        elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes | Mapping):
            for are_files, items in groupby(inputs, lambda item: isinstance(item, SourceFile)):
                if are_files:
                    yield MemoryReader(items, self.settings.language)
                else:
                    yield from (reader for item in items for reader in self._make_readers(item))
        else:
            raise AftertasteError(
                f"Can't read a {type(inputs).__name__}. Give paths, SourceFiles or one table."
            )

    def _path_readers(self, given: PathLike) -> Iterator[Reader]:
        if isinstance(given, str) and not os.path.lexists(given) and could_be_hub_id(given):
            if split := self.settings.split:
                yield from self._hub_readers(given, split)
                return
            require_path(given, "If it is a data set on the Hub, add --split.")
        path = require_path(given)
        if path.is_dir():
            contents = folder_contents(path, self.settings, text=self.text)
            prefix = folder_prefix(path)
            for reason, names in contents.passed_over.items():
                self.passed_over.setdefault(reason, []).extend(prefix + n for n in names)
            if contents.sources:
                yield self._file_reader(path, path, contents.sources)
            for shard in contents.shards:
                # Give the same ids whether the user named DIR or DIR/data.
                stem = split_table_name(shard.relative)[0].removeprefix("data/")
                yield from self._table_file_readers(path / shard.relative, shard, stem)
        elif path.suffix.lower() == ".whl" and path.is_file():
            yield self._file_reader(path, path, list_wheel_sources(path), WheelReader)
        elif split_table_name(path.name)[1]:
            shard = parse_shard_path(path.parent, path.name)
            shard = replace(shard, configuration=shard.language or "")
            yield from self._table_file_readers(path, shard, split_table_name(path.name)[0])
        else:
            yield self._file_reader(path, path.parent, [path.name])

    def _file_reader(
        self, named: Path, root: Path, names: list[str], reader: type[FileReader] = FileReader
    ) -> FileReader:
        prefix = folder_prefix(root)
        new = [name for name in names if prefix + name not in self._seen]
        self._seen.update(prefix + name for name in new)
        self._repeats += len(names) - len(new)
        return reader(named.as_posix(), root.absolute(), prefix, new, self.settings.language)

    def _hub_readers(self, name: str, split: str) -> Iterator[Reader]:
        for configuration, rows in load_from_hub(name, split).items():
            if table := memory_table(rows, f"{name} ({configuration}, {split})"):
                shard = Shard(name, split, known_language(configuration), configuration)
                yield from self._table_readers(table, shard, f"{configuration}/{split}")

    def _table_file_readers(self, path: Path, shard: Shard, stem: str) -> Iterator[Reader]:
        table = open_table(path, path.as_posix(), self.settings)
        return self._table_readers(table, shard, stem, _label_from_path(path, table.bare_strings))

    def _table_readers(
        self, table: Table, shard: Shard, stem: str, label: bool | None = None
    ) -> Iterator[Reader]:
        """Yield one reader for a table, or one for each class if it has MIMIR's two columns."""
        settings = self.settings
        if settings.language and shard.language not in (None, settings.language):
            self._overridden.add(str(shard.language))
        shard = replace(shard, language=settings.language or shard.language)
        labelled = settings.label_column != NO_LABELS
        if settings.text_columns or not (pair := class_columns(table)):
            yield TableReader(table, settings, self.text, shard, stem, label if labelled else None)
            return
        for name in (table.columns[i] for i in pair):
            own = replace(settings, text_columns=[name], label_column=NO_LABELS)
            is_member = CLASS_LABELS[column_key(name)]
            label, suffix = (
                is_member if labelled else None,
                ":member" if is_member else ":nonmember",
            )
            yield TableReader(table, own, True, shard, stem, label, id_suffix=suffix)


def _label_from_path(path: Path, bare_strings: bool) -> bool | None:
    """Return the label that a table's file name or folder implies for all its rows, if any."""
    stem, folder = split_table_name(path.name)[0], path.absolute().parent.name
    if not bare_strings:
        return CLASS_LABELS.get(column_key(stem))
    words = re.findall(r"non[-_ ]?members?|[a-z]+", f"{folder} {stem}".lower())
    labels = [CLASS_LABELS[column_key(word)] for word in words if column_key(word) in CLASS_LABELS]
    # MIMIR keeps its members under train/ and its non-members under test/.
    return labels[-1] if labels else {"train": True, "test": False}.get(folder)
