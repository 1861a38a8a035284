"""The sample submission, whose ids are the ones that count."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus import Inputs, ReadSettings, SourceFile, paths_of
from aftertaste.corpus.columns import IDS, find, key
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.table import Table, as_id, as_text
from aftertaste.entry.inputs import read_test


@dataclass(frozen=True)
class Sample:
    """A sample submission's columns, and the ids in the first of them."""

    path: Path
    columns: tuple[str, ...]
    ids: list[str]


def read_sample(path: Path) -> Sample:
    table = _open(path)
    return Sample(path, tuple(table.columns), [as_text(cells[0]) for _, cells in table.rows([0])])


def rows_for(sample: Sample, test: Inputs, settings: ReadSettings) -> list[SourceFile]:
    """The test row of each of the sample's ids, in its order. Any other list would be refused."""
    if len(sample.columns) != 2:
        raise AftertasteError(
            f"{sample.path} has {len(sample.columns)} columns, and the entry writes an id and a "
            "score. Give a sample with those two."
        )
    files, wanted = read_test(test, settings), list(map(as_id, sample.ids))
    if not wanted:
        return files
    for rows in _readings(files, sample, test, settings):
        found = [as_id(file.sample_id) for file in rows]
        if found != wanted and (set(wanted) - set(found) or len(set(found)) < len(found)):
            continue
        if len(rows) > len(wanted):
            notice(f"{len(rows) - len(wanted):,} test rows aren't in the sample, and are left out.")
        by_id = dict(zip(found, rows, strict=True))
        return _renamed(rows if found == wanted else [by_id[name] for name in wanted], sample)
    tables = list(_tables(test))
    has_ids = any(
        find(t, None, [*IDS[:2], [key(sample.columns[0])]], "") is not None for t in tables
    )
    if tables and not has_ids and wanted in (_counted(0, len(files)), _counted(1, len(files))):
        notice("The test rows have no ids, so they are numbered as the sample's are.")
        return _renamed(files, sample)
    raise AftertasteError(
        f"No column of the test rows holds the ids of {sample.path}, such as {sample.ids[-1]!r}. "
        "Check --test, or name the column with --id-column."
    )


def _readings(
    files: list[SourceFile], sample: Sample, test: Inputs, settings: ReadSettings
) -> Iterator[list[SourceFile]]:
    """The rows under each column that may hold the ids, starting with the sample's own name."""
    if settings.id_column:
        yield files
        return
    columns = (name for table in _tables(test) for name in table.columns)
    for name in dict.fromkeys([sample.columns[0], None, *columns]):
        with suppress(AftertasteError):
            yield (
                files
                if name is None
                else read_test(test, replace(settings, id_column=name), quiet=True)
            )


def _tables(test: Inputs) -> Iterator[Table]:
    for name in paths_of(test)[:1]:
        with suppress(AftertasteError, OSError):
            if Path(name).is_file():
                yield _open(Path(name))


def _open(path: Path) -> Table:
    return open_table(path, path.as_posix(), ReadSettings(keep_bad_rows=True))


def _counted(first: int, count: int) -> list[str]:
    return [str(number) for number in range(first, first + count)]


def _renamed(files: list[SourceFile], sample: Sample) -> list[SourceFile]:
    return [replace(file, sample_id=name) for file, name in zip(files, sample.ids, strict=True)]
