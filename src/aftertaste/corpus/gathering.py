"""From whatever the user named to the parts of a corpus."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from aftertaste.corpus.arrow_tables import memory_table
from aftertaste.corpus.columns import Columns, choose_columns
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.hub import could_be_hub_id, load_split
from aftertaste.corpus.languages import canonical_language, known_language
from aftertaste.corpus.layout import Shard, describe, folder_contents
from aftertaste.corpus.parts import InMemory, InTable, OnDisk, Part, in_memory
from aftertaste.corpus.source import ReadSettings, SourceFile
from aftertaste.corpus.table import Table, table_name
from aftertaste.errors import AftertasteError, notice
from aftertaste.outputs import PathLike


def gather(inputs: Any, settings: ReadSettings, *, text: bool) -> list[Part]:
    """`text` says whether tables need a text column."""
    language = canonical_language(settings.language)
    if language and not known_language(language):
        notice(f"--language {language} is not a language that we know. Check its spelling.")
    gatherer = _Gatherer(replace(settings, language=language), text)
    parts = list(gatherer.parts(inputs))
    if gatherer.repeats:
        notice(f"{gatherer.repeats} of the files were named twice. Each is read once.")
    if gatherer.overruled:
        notice(
            f"--language {language} also applies to the data set's files in "
            f"{', '.join(sorted(gatherer.overruled))}. To read one language, give its folder."
        )
    stems = Counter(part.stem for part in parts if isinstance(part, InTable))
    return [
        replace(p, stem=p.table.name) if isinstance(p, InTable) and stems[p.stem] > 1 else p
        for p in parts
    ]


def existing(given: PathLike, hint: str = "Check the path.") -> Path:
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises for "~typo")
    if not os.fspath(given) or not os.path.lexists(path):
        raise AftertasteError(f"No such file or folder: {os.fspath(given)[:300]!r}. {hint}")
    return path


class _Gatherer:
    def __init__(self, settings: ReadSettings, text: bool) -> None:
        self.settings, self.text = settings, text
        self.named: set[str] = set()
        self.repeats = self.tables_in_memory = 0
        self.overruled: set[str] = set()

    def parts(self, inputs: Any) -> Iterator[Part]:
        if isinstance(inputs, str | os.PathLike):
            yield from self._named(inputs)
        elif isinstance(inputs, SourceFile):
            yield from self.parts([inputs])
        elif table := memory_table(inputs, f"table{self.tables_in_memory + 1}"):
            self.tables_in_memory += 1
            yield from self._table(table, Shard(table.name, None, None, ""), table.name)
        elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes | Mapping):
            for are_files, items in groupby(inputs, lambda item: isinstance(item, SourceFile)):
                if are_files:
                    yield InMemory([in_memory(file, self.settings.language) for file in items])
                else:
                    yield from (part for item in items for part in self.parts(item))
        else:
            raise AftertasteError(
                f"Can't read a {type(inputs).__name__}. Give paths, SourceFiles or one table."
            )

    def _named(self, given: PathLike) -> Iterator[Part]:
        split = self.settings.split
        if isinstance(given, str) and not os.path.lexists(given) and could_be_hub_id(given):
            if not split:
                existing(given, "If it is a data set on the Hub, add --split.")
            yield from self._hub(given, split or "")
            return
        path = existing(given)
        if path.is_dir():
            sources, shards = folder_contents(path, split)
            yield self._sources(path, sources)
            for shard in shards:
                # The same ids come out whether DIR or DIR/data was named.
                stem = table_name(shard.relative)[0].removeprefix("data/")
                yield from self._file(path / shard.relative, shard, stem)
        elif table_name(path.name)[1]:
            shard = describe(path.parent, path.name)
            shard = replace(shard, configuration=shard.language or "")
            yield from self._file(path, shard, table_name(path.name)[0])
        else:
            yield self._sources(path.parent, [path.name])

    def _sources(self, root: Path, names: list[str]) -> OnDisk:
        prefix = "" if root == Path() else root.as_posix().rstrip("/") + "/"
        fresh = [name for name in names if prefix + name not in self.named]
        self.named.update(prefix + name for name in fresh)
        self.repeats += len(names) - len(fresh)
        return OnDisk(root.absolute(), prefix, fresh, self.settings.language)

    def _hub(self, name: str, split: str) -> Iterator[Part]:
        for configuration, rows in load_split(name, split).items():
            if table := memory_table(rows, f"{name} ({configuration}, {split})"):
                shard = Shard(name, split, known_language(configuration), configuration)
                yield from self._table(table, shard, f"{configuration}/{split}")

    def _file(self, path: Path, shard: Shard, stem: str) -> Iterator[Part]:
        return self._table(open_table(path, path.as_posix(), self.settings), shard, stem)

    def _table(self, table: Table, shard: Shard, stem: str) -> Iterator[Part]:
        language = self.settings.language or shard.language
        if shard.language and language != shard.language:
            self.overruled.add(shard.language)
        # JSON without rows has no columns to choose from either.
        columns = Columns((), None, None, None, None)
        if table.columns:
            columns = choose_columns(table, self.settings, text=self.text)
        yield InTable(
            table,
            columns,
            stem,
            language,
            shard.split,
            shard.configuration,
            keep_bad_rows=self.settings.keep_bad_rows,
        )
