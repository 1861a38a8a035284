"""Joining tables of scores to each other and to their labels by id, noting the rows left out.

The joins use dictionaries. NumPy's set routines are slower on strings, and building a pyarrow array
imports pandas, which takes longer than a typical join.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.commands.evaluate.result import UNKNOWN, RowCounts
from aftertaste.corpus import NOT_SCORES, ReadSettings, read_scores
from aftertaste.render import format_count
from aftertaste.stats.metrics import has_both_classes

ScoreTable = dict[str, np.ndarray]
"""A table's score columns by name, and these columns of metadata.

- `sample_id`: each row's id.
- `language`: its language, or "" if the table gives none.
- `tokens`: its number of tokens, or NaN if the table gives none.
- `fitted_on`: whether the detector was fitted on it.
"""


def score_columns(table: ScoreTable) -> dict[str, np.ndarray]:
    return {name: column for name, column in table.items() if name not in NOT_SCORES}


def name_sources(scores: Any) -> dict[str, Any]:
    """Give a distinct name to each table in `scores`, which is one table, a list or a mapping."""
    if isinstance(scores, Mapping) and scores and all(map(_is_table, scores.values())):
        return {str(name): source for name, source in scores.items()}
    sources = list(scores) if isinstance(scores, list | tuple) else [scores]
    if not sources:
        raise AftertasteError("The list of score tables is empty. Give one or more.")
    paths = [
        Path(source).absolute() if isinstance(source, str | os.PathLike) else Path(f"table{number}")
        for number, source in enumerate(sources, 1)
    ]
    stems = [_stem(path) for path in paths]
    folders = [path.parent.name for path in paths]
    for names in (stems, folders, [path.name for path in paths], map(Path.as_posix, paths)):
        if len(named := dict(zip(names, sources, strict=True))) == len(sources):
            return named
    raise AftertasteError("A table of scores is named twice. Name each once.")


def read_tables(sources: Mapping[str, Any], settings: ReadSettings, notes: list[str]) -> ScoreTable:
    """Read the tables and join them on the ids that all of them have.

    Tables with the same columns and no id in common are shards of one table, and are concatenated.
    """
    by_columns: dict[frozenset[str], dict[str, ScoreTable]] = {}
    for name, source in sources.items():
        table = _read_table(source, settings)
        if not score_columns(table) and len(sources) > 1:
            raise AftertasteError(
                f"The table {name} has no column of numbers. Leave it out, or give it as --labels."
            )
        by_columns.setdefault(frozenset(table), {})[name] = table
    tables: dict[str, ScoreTable] = {}
    for group in by_columns.values():
        name, first = next(iter(group.items()))
        stacked = {c: np.concatenate([table[c] for table in group.values()]) for c in first}
        if len(group) > 1 and len(set(stacked["sample_id"])) == len(stacked["sample_id"]):
            names = ", ".join(group)
            notes.append(f"Read {names} as one table: they have the same columns, and other ids.")
            group = {name: stacked}
        tables |= group
    return _inner_join(tables, notes)


def join_labels(
    table: ScoreTable,
    labelled: Mapping[str, tuple[bool | None, str | None]],
    include_fitted: bool,
    notes: list[str],
) -> tuple[ScoreTable, np.ndarray, RowCounts]:
    """Return the rows that can be evaluated, their labels, and counts of the rows left out.

    `labelled` is what `read_labels` returned. Rows with no label are left out and so, unless
    `include_fitted`, are the detector's training rows.
    """
    ids = table["sample_id"].tolist()
    unmatched = [name for name in ids if name not in labelled]
    unscored = sorted(labelled.keys() - set(ids))
    if len(unmatched) == len(ids):
        raise AftertasteError(
            f"No id is in both tables: the scores have ids like {ids[0]!r}, the labels like "
            f"{unscored[0]!r}. Give the labels of the scored files, or check --split and "
            "--id-column."
        )
    found = [labelled.get(name, (None, None)) for name in ids]
    labels = np.array([bool(label) for label, _ in found])
    kept = np.array([label is not None for label, _ in found])
    unlabelled = len(ids) - len(unmatched) - int(kept.sum())
    if not has_both_classes(labels[kept]):
        raise AftertasteError(
            f"The scored rows hold {format_count(labels.sum(), 'member')} and "
            f"{format_count((kept & ~labels).sum(), 'non-member')}. Give labels with both classes."
        )
    if unmatched:
        notes.append(f"Left out {_describe_ids(unmatched)} of the scores that the labels lack.")
    if unscored:
        notes.append(f"Left out {_describe_ids(unscored)} of the labels that the scores lack.")
    if unlabelled:
        notes.append(f"Left out {format_count(unlabelled, 'unlabelled row')}.")

    fitted = kept & table["fitted_on"]
    if fitted.any():
        rows = f"{format_count(fitted.sum(), 'row')} that the detector was fitted on"
        if include_fitted or not has_both_classes(labels[kept & ~fitted]):
            reason = "as asked" if include_fitted else "since the rest lack one class or both"
            notes.append(
                f"INFLATED: these figures include {rows}, {reason}. "
                "Score held-out files for figures that you can report."
            )
        else:
            kept &= ~fitted
            notes.append(f"Left out {rows}, which would inflate its figures.")

    counts = RowCounts(
        members=int((kept & labels).sum()),
        non_members=int((kept & ~labels).sum()),
        unlabelled=unlabelled,
        only_in_scores=len(unmatched),
        only_in_labels=len(unscored),
        fitted_left_out=int((fitted & ~kept).sum()),
        fitted_included=int((fitted & kept).sum()),
    )
    stated = np.array([language or UNKNOWN for _, language in found], object)
    table = table | {"language": np.where(table["language"] == "", stated, table["language"])}
    table = {name: column[kept] for name, column in table.items()}
    return _drop_empty_columns(table, notes), labels[kept], counts


def _is_table(value: Any) -> bool:
    """Return whether a value in a mapping is a whole table rather than one column."""
    if isinstance(value, str | os.PathLike | Mapping):
        return True
    return len(getattr(getattr(value, "table", value), "shape", ())) == 2


def _stem(path: Path) -> str:
    """Return a file name without its extensions, keeping a dot as in "pythia-1.4b"."""
    while path.suffix[1:2].isalpha():
        path = path.with_suffix("")
    return path.name


def _read_table(source: Any, settings: ReadSettings) -> ScoreTable:
    # What `score` returns keeps its pyarrow table in `table`.
    is_result = hasattr(source, "table") and not hasattr(source, "shape")
    columns = read_scores(source.table if is_result else source, settings)
    count = len(columns["sample_id"])
    return {
        "sample_id": np.array(columns["sample_id"], object),
        "language": np.array(
            [each or "" for each in columns.get("language", [""] * count)], object
        ),
        "tokens": np.asarray(columns.get("tokens", np.full(count, np.nan)), float),
        "fitted_on": np.asarray(columns.get("fitted_on", np.zeros(count)), bool),
        **{name: np.asarray(c, float) for name, c in columns.items() if name not in NOT_SCORES},
    }


def _inner_join(tables: Mapping[str, ScoreTable], notes: list[str]) -> ScoreTable:
    """Join tables on their shared ids, so that all columns have the same rows for paired tests.

    The rows are sorted by id, so that no metric depends on their order.
    """
    shared = set.intersection(*(set(table["sample_id"]) for table in tables.values()))
    if not shared:
        examples = ", ".join(f"{n} has {t['sample_id'][0][:100]!r}" for n, t in tables.items())
        raise AftertasteError(
            f"No id is in every table of scores: {examples}. Give tables that score the same files."
        )
    uses = Counter(column for table in tables.values() for column in score_columns(table))
    joined: ScoreTable = {}
    for name, table in tables.items():
        ids = table["sample_id"].tolist()
        if extra := [each for each in ids if each not in shared]:
            notes.append(f"Left out {_describe_ids(extra)} of {name} that another table lacks.")
        rows = [row for row, each in enumerate(ids) if each in shared]
        order = np.array(sorted(rows, key=ids.__getitem__))
        prefix = f"{name}/" if any(uses[column] > 1 for column in table) else ""
        for column, values in table.items():
            key = column if column in NOT_SCORES else prefix + column
            joined[key] = (
                _merge(key, joined[key], values[order]) if key in joined else values[order]
            )
    return joined


def _merge(column: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge two tables' versions of a metadata column. Score columns can't be merged."""
    if column == "tokens":
        # Counts from two tokenizers aren't comparable, so the more complete table gives them all.
        return min(first, second, key=lambda counts: np.isnan(counts).sum())
    if column not in NOT_SCORES:
        raise AftertasteError(f"Two tables have the column {column}. Rename one.")
    return np.where(first.astype(bool), first, second)


def _drop_empty_columns(table: ScoreTable, notes: list[str]) -> ScoreTable:
    scores = score_columns(table)
    empty = [name for name, column in scores.items() if np.isnan(column).all()]
    if len(empty) == len(scores):
        raise AftertasteError(
            "The table has no scores for the labelled rows. Give the output of `aftertaste score`, "
            "or a table with a column of numbers such as membership_score."
        )
    if empty:
        notes.append(f"Left out for having no scores: {', '.join(empty)}.")
    return {name: column for name, column in table.items() if name not in empty}


def _describe_ids(ids: Sequence[str]) -> str:
    """Format a count of ids with an example, as in "2 ids ('a', …)"."""
    return f"{format_count(len(ids), 'id')} ({ids[0][:100]!r}{', …' if len(ids) > 1 else ''})"
