"""Joining tables of scores to each other and to their labels by id, noting the rows left out.

The joins use dictionaries. NumPy's set routines are slower on strings, and building a pyarrow array
imports pandas, which takes longer than a typical join.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.commands.evaluate.result import UNKNOWN, RowCounts
from aftertaste.corpus import NOT_SCORES, ReadSettings, read_scores
from aftertaste.render import format_count
from aftertaste.stats.metrics import has_both_classes


@dataclass(frozen=True)
class ScoreTable:
    """A table's score columns by name, with the metadata of its rows."""

    name: str
    ids: np.ndarray
    scores: dict[str, np.ndarray]
    languages: np.ndarray
    """Each row's language, or "" if the table gives none."""
    tokens: np.ndarray
    """Each row's number of tokens, or NaN if the table gives none."""
    fitted: np.ndarray
    """Whether the detector was fitted on each row."""

    def take(self, rows: np.ndarray) -> "ScoreTable":
        scores = {name: column[rows] for name, column in self.scores.items()}
        metadata = self.languages[rows], self.tokens[rows], self.fitted[rows]
        return ScoreTable(self.name, self.ids[rows], scores, *metadata)


@dataclass(frozen=True)
class LabelledScores:
    """The rows to evaluate. They are sorted by id, so that no metric depends on their order."""

    table: ScoreTable
    labels: np.ndarray
    counts: RowCounts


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
    by_columns: dict[frozenset[str], list[ScoreTable]] = {}
    for name, source in sources.items():
        table = _read_table(name, source, settings)
        if not table.scores and len(sources) > 1:
            raise AftertasteError(
                f"The table {name} has no column of numbers. Leave it out, or give it as --labels."
            )
        by_columns.setdefault(frozenset(table.scores), []).append(table)
    tables = []
    for group in by_columns.values():
        ids = np.concatenate([table.ids for table in group])
        if len(group) > 1 and len(set(ids)) == len(ids):
            names = ", ".join(table.name for table in group)
            notes.append(f"Read {names} as one table: they have the same columns, and other ids.")
            tables.append(_concatenate(group))
        else:
            tables += group
    return tables[0] if len(tables) == 1 else _inner_join(tables, notes)


def join_labels(
    table: ScoreTable,
    labelled: Mapping[str, tuple[bool | None, str | None]],
    include_fitted: bool,
    notes: list[str],
) -> LabelledScores:
    """Attach the labels that `read_labels` returned, and drop the rows that can't be evaluated.

    Those are the rows with no label and, unless `include_fitted`, the detector's training rows.
    """
    ids = table.ids.tolist()
    table = table.take(np.array(sorted(range(len(ids)), key=ids.__getitem__)))
    unmatched = [name for name in table.ids if name not in labelled]
    unscored = sorted(labelled.keys() - set(ids))
    if len(unmatched) == len(ids):
        raise AftertasteError(
            f"No id is in both tables: the scores have ids like {ids[0]!r}, the labels like "
            f"{unscored[0]!r}. Give the labels of the scored files, or check --split and "
            "--id-column."
        )
    found = [labelled.get(name, (None, None)) for name in table.ids]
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

    fitted = kept & table.fitted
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
    table = replace(table, languages=np.where(table.languages == "", stated, table.languages))
    return LabelledScores(_drop_empty_columns(table.take(kept), notes), labels[kept], counts)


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


def _read_table(name: str, source: Any, settings: ReadSettings) -> ScoreTable:
    import pyarrow

    if isinstance(source, Mapping):
        try:
            source = pyarrow.table(dict(source))
        except (pyarrow.ArrowException, TypeError, ValueError) as error:
            raise AftertasteError(
                f"These scores don't make a table: {first_line(error)}. "
                "Map each column's name to its values, one for each row."
            ) from error
    elif isinstance(getattr(source, "table", None), pyarrow.Table):
        source = source.table
    columns = read_scores(source, settings)
    count = len(columns["sample_id"])
    return ScoreTable(
        name,
        ids=np.array(columns["sample_id"], object),
        scores={n: np.asarray(c, float) for n, c in columns.items() if n not in NOT_SCORES},
        languages=np.array([each or "" for each in columns.get("language", [""] * count)], object),
        tokens=np.asarray(columns.get("tokens", np.full(count, np.nan)), float),
        fitted=np.asarray(columns.get("fitted_on", np.zeros(count)), bool),
    )


def _concatenate(shards: Sequence[ScoreTable]) -> ScoreTable:
    return ScoreTable(
        shards[0].name,
        ids=np.concatenate([shard.ids for shard in shards]),
        scores={n: np.concatenate([s.scores[n] for s in shards]) for n in shards[0].scores},
        languages=np.concatenate([shard.languages for shard in shards]),
        tokens=np.concatenate([shard.tokens for shard in shards]),
        fitted=np.concatenate([shard.fitted for shard in shards]),
    )


def _inner_join(tables: Sequence[ScoreTable], notes: list[str]) -> ScoreTable:
    """Join tables on their shared ids, so that all columns have the same rows for paired tests."""
    positions = [{name: row for row, name in enumerate(table.ids)} for table in tables]
    shared = set(positions[0]).intersection(*positions[1:])
    if not shared:
        examples = ", ".join(f"{table.name} has {table.ids[0][:100]!r}" for table in tables)
        raise AftertasteError(
            f"No id is in every table of scores: {examples}. Give tables that score the same files."
        )
    ids = sorted(shared)
    aligned = []
    for table, position in zip(tables, positions, strict=True):
        if extra := [name for name in position if name not in shared]:
            notes.append(
                f"Left out {_describe_ids(extra)} of {table.name} that another table lacks."
            )
        aligned.append(table.take(np.array([position[name] for name in ids])))

    uses = Counter(name for table in tables for name in table.scores)
    scores = {}
    for table in aligned:
        prefix = f"{table.name}/" if any(uses[name] > 1 for name in table.scores) else ""
        for name, column in table.scores.items():
            if prefix + name in scores:
                raise AftertasteError(f"Two tables have the column {prefix + name}. Rename one.")
            scores[prefix + name] = column
    languages = aligned[0].languages
    for table in aligned[1:]:
        languages = np.where(languages == "", table.languages, languages)
    # Counts from two tokenizers aren't comparable, so the most complete table gives them all.
    tokens = min((table.tokens for table in aligned), key=lambda counts: np.isnan(counts).sum())
    fitted = np.any([table.fitted for table in aligned], axis=0)
    return ScoreTable(tables[0].name, aligned[0].ids, scores, languages, tokens, fitted)


def _drop_empty_columns(table: ScoreTable, notes: list[str]) -> ScoreTable:
    scores = {name: column for name, column in table.scores.items() if not np.isnan(column).all()}
    if not scores:
        raise AftertasteError(
            "The table has no scores for the labelled rows. Give the output of `aftertaste score`, "
            "or a table with a column of numbers such as membership_score."
        )
    if empty := [name for name in table.scores if name not in scores]:
        notes.append(f"Left out for having no scores: {', '.join(empty)}.")
    return replace(table, scores=scores)


def _describe_ids(ids: Sequence[str]) -> str:
    """Format a count of ids with an example, as in "2 ids ('a', …)"."""
    return f"{format_count(len(ids), 'id')} ({ids[0][:100]!r}{', …' if len(ids) > 1 else ''})"
