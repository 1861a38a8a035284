"""Matching of the test rows to the sample submission, whose ids the output has to use."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus import Inputs, ReadSettings, SourceFile, paths_of
from aftertaste.corpus.columns import IDS, column_key, first_match
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.table import Table, as_id, as_text
from aftertaste.entry.inputs import read_test


@dataclass(frozen=True)
class Sample:
    """A sample submission's column names, starting with that of its ids, and those ids."""

    path: Path
    columns: tuple[str, ...]
    ids: list[str]


def read_sample(path: Path) -> Sample:
    """Read a sample submission, whose id column may come first or last.

    That column is known by its name or else by its values, which differ while the scores repeat.
    """
    table = _open_table(path)
    rows = [row for _, row in table.rows(range(len(table.columns)))]
    cells = [[as_text(row[i]) for row in rows] for i in range(len(table.columns))]
    if not cells:
        raise AftertasteError(f"{path} has no columns. Give the competition's sample submission.")
    if (ids := first_match(table, IDS)) is None:
        ids = max(range(len(cells)), key=lambda i: len(set(cells[i])))
    others = (name for i, name in enumerate(table.columns) if i != ids)
    return Sample(path, (table.columns[ids], *others), cells[ids])


def match_sample(sample: Sample, test: Inputs, settings: ReadSettings) -> list[SourceFile]:
    """Return the test row for each id in the sample, in the sample's order and with its ids.

    Kaggle would reject a submission with any other list of ids.
    """
    if len(sample.columns) != 2:
        raise AftertasteError(
            f"{sample.path} has {len(sample.columns)} columns, and the entry writes an id and a "
            "score. Give a sample with those two."
        )
    files, wanted = read_test(test, settings), list(map(as_id, sample.ids))
    if not wanted:
        return files
    for rows in _read_with_each_id_column(files, sample, test, settings):
        found = [as_id(file.sample_id) for file in rows]
        if found != wanted and (set(wanted) - set(found) or len(set(found)) < len(found)):
            continue
        if len(rows) > len(wanted):
            notice(f"{len(rows) - len(wanted):,} test rows aren't in the sample, and are left out.")
        by_id = dict(zip(found, rows, strict=True))
        ordered = rows if found == wanted else [by_id[name] for name in wanted]
        return _with_sample_ids(ordered, sample)
    table, id_names = _first_table(test), [*IDS[:2], [column_key(sample.columns[0])]]
    lacks_ids = table is not None and first_match(table, id_names) is None
    numbers = [str(number) for number in range(len(files) + 1)]
    if lacks_ids and wanted in (numbers[:-1], numbers[1:]):
        notice("The test rows have no ids, so they are numbered as the sample's are.")
        return _with_sample_ids(files, sample)
    raise AftertasteError(
        f"No column of the test rows holds the ids of {sample.path}, such as {sample.ids[-1]!r}. "
        "Check --test, or name the column with --id-column."
    )


def _read_with_each_id_column(
    files: list[SourceFile], sample: Sample, test: Inputs, settings: ReadSettings
) -> Iterator[list[SourceFile]]:
    """Yield the test rows for each candidate id column, starting with the sample's own name."""
    if settings.id_column:
        yield files
        return
    table = _first_table(test)
    columns = [] if table is None else table.columns
    for name in dict.fromkeys([sample.columns[0], None, *columns]):
        with suppress(AftertasteError):
            named = replace(settings, id_column=name)
            yield files if name is None else read_test(test, named, quiet=True)


def _first_table(test: Inputs) -> Table | None:
    """Open the first test input, or return None if it is not a readable table."""
    paths = paths_of(test)
    with suppress(AftertasteError, OSError):
        if paths and Path(paths[0]).is_file():
            return _open_table(Path(paths[0]))
    return None


def _open_table(path: Path) -> Table:
    return open_table(path, path.as_posix(), ReadSettings(keep_bad_rows=True))


def _with_sample_ids(files: list[SourceFile], sample: Sample) -> list[SourceFile]:
    return [replace(file, sample_id=name) for file, name in zip(files, sample.ids, strict=True)]
