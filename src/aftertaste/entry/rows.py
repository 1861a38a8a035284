"""The entry's inputs, read so that no row is refused.

Other commands stop at a repeated id or an odd label, since the user can mend it. Here nobody is
watching: ids are passed on exactly as they stand, and the test table's labels are never read.
"""

import os
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from aftertaste.corpus import (
    Corpus,
    Inputs,
    ReadSettings,
    SourceFile,
    language_of,
    paths_of,
    splits,
)
from aftertaste.corpus.cells import as_label, as_text
from aftertaste.corpus.columns import NO_LABELS, choose_columns
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.gathering import gather
from aftertaste.corpus.languages import canonical_language, known_language
from aftertaste.corpus.layout import Shard, describe, folder_contents
from aftertaste.corpus.parts import InTable, Part
from aftertaste.corpus.table import Table, table_name
from aftertaste.entry.salvage import salvage
from aftertaste.errors import AftertasteError, first_line, notice

TEST_SPLITS = ("test", "eval", "validation", "valid", "val", "dev")
TRAIN_SPLITS = ("train", "training")


def read_test(inputs: Inputs, settings: ReadSettings) -> list[SourceFile]:
    """Every row in order. Of a data set's splits, the likeliest to be scored is taken."""
    files = list(_files(inputs, replace(settings, label_column=NO_LABELS), TEST_SPLITS))
    if not files:
        raise AftertasteError("--test has no rows. Give the table that is to be scored.")
    counts = Counter(file.sample_id for file in files)
    if repeats := len(files) - len(counts):
        notice(f"{repeats:,} test rows repeat an earlier row's id. Each keeps its id and its line.")
    return [replace(file, label=None) for file in files]


def read_labelled(
    inputs: Inputs, settings: ReadSettings, test: Sequence[SourceFile]
) -> tuple[list[SourceFile], dict[str, int]]:
    """The usable rows, shuffled so that any first few are a fair sample, and what was left out.

    A copy of a test row is left out, so that no score is a label looked up.
    """
    given = list(_files(inputs, settings, TRAIN_SPLITS))
    usable = [file for file in given if file.label is not None and not file.problem]
    tested = {file.content for file in test}
    apart = [file for file in usable if file.content not in tested]
    files = list({file.content: file for file in apart}.values())
    random.Random(0).shuffle(files)
    counts = {
        "given": len(given),
        "unlabelled_or_unreadable": len(given) - len(usable),
        "copies_of_test_rows": len(usable) - len(apart),
        "duplicates": len(apart) - len(files),
        "usable": len(files),
    }
    return [replace(file, sample_id=str(number)) for number, file in enumerate(files)], counts


def _files(inputs: Any, settings: ReadSettings, likely: Sequence[str]) -> Iterator[SourceFile]:
    if isinstance(inputs, Corpus):
        yield from inputs
        return
    names = paths_of(inputs)
    if not names or (isinstance(inputs, list | tuple) and len(names) < len(inputs)):
        for part in gather(inputs, settings, text=True):
            yield from _rows(part)
        return
    for name in names:
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for "~typo")
        chosen = replace(settings, split=settings.split or _split(path, likely))
        if path.is_dir():
            tables = [(path / s.relative, s) for s in folder_contents(path, chosen.split)[1]]
        else:
            is_table = path.is_file() and table_name(path.name)[1]
            tables = [(path, describe(path.parent, path.name))] if is_table else []
        for table, shard in tables:
            yield from _table_rows(table, shard, chosen)
        for part in [] if tables else gather(name, chosen, text=True):
            yield from _rows(part)


def _split(path: Path, likely: Sequence[str]) -> str | None:
    if not path.exists():  # A data set on the Hub, or a mistake that `gather` will name.
        return likely[0] if likely is TRAIN_SPLITS else None
    held = {name.lower(): name for name in splits(path)}
    if len(held) < 2:
        return None
    if found := next((held[name] for name in likely if name in held), None):
        return found
    flag = "--train-split" if likely is TRAIN_SPLITS else "--split"
    raise AftertasteError(f"{path} has the splits {', '.join(held.values())}. Choose with {flag}.")


def _table_rows(path: Path, shard: Shard, settings: ReadSettings) -> list[SourceFile]:
    above = (known_language(folder) for folder in reversed(path.parts[-3:-1]) if len(folder) > 1)
    language = canonical_language(settings.language) or shard.language
    language = language or next(filter(None, above), None)
    stem = table_name(shard.relative)[0].removeprefix("data/")

    def rows(table: Table) -> list[SourceFile]:
        if not table.columns:
            return []
        return _rows(InTable(table, choose_columns(table, settings, text=True), stem, language))

    try:
        return rows(open_table(path, path.as_posix(), settings))
    except AftertasteError as error:
        if (table := salvage(path)) is None:
            raise
        try:
            files = rows(table)
        except AftertasteError:
            raise error from None
        notice(f"{first_line(error).split('. ')[0]}. The table is read as far as it can be.")
        return files


def _rows(part: Part) -> list[SourceFile]:
    if not isinstance(part, InTable):
        return list(part.files())
    ids, labels = part.columns.sample_id, part.columns.label
    files = list(replace(part, columns=replace(part.columns, sample_id=None, label=None)).files())
    if ids is not None:
        names = [as_text(cells[0]) for _, cells in part.table.rows([ids])]
        files = [
            replace(file, sample_id=name, language=file.language or language_of(name))
            for file, name in zip(files, names, strict=True)
        ]
    if labels is not None:
        marks = [_label(cells[0]) for _, cells in part.table.rows([labels])]
        files = [replace(file, label=mark) for file, mark in zip(files, marks, strict=True)]
    return files


def _label(cell: Any) -> bool | None:
    try:
        return as_label(cell)
    except ValueError:
        return None
