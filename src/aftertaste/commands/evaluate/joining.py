"""Joining tables of scores to each other and to their labels, by id, noting what is left out."""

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
from aftertaste.render.display import counted
from aftertaste.stats.metrics import has_both_classes


@dataclass(frozen=True)
class ScoreTable:
    """Score columns by name, and what their table says about each row."""

    name: str
    ids: np.ndarray
    scores: dict[str, np.ndarray]
    languages: np.ndarray
    """Empty where the table names none."""
    tokens: np.ndarray
    """NaN where the table has no count."""
    fitted: np.ndarray

    def take(self, rows: np.ndarray) -> "ScoreTable":
        scores = {name: column[rows] for name, column in self.scores.items()}
        about = self.languages[rows], self.tokens[rows], self.fitted[rows]
        return ScoreTable(self.name, self.ids[rows], scores, *about)


@dataclass(frozen=True)
class LabelledScores:
    """The rows to evaluate. They are sorted by id, so that no figure depends on a file's order."""

    table: ScoreTable
    labels: np.ndarray
    counts: RowCounts


def sources_of(scores: Any) -> dict[str, Any]:
    """The tables that `evaluate` was given, by name: one, a list, or a mapping of names to them."""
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
    """Read the tables as one, with the rows that all of them hold.

    Tables with the same columns and no id in common are shards of one table, and are stacked.
    """
    alike: dict[frozenset[str], list[ScoreTable]] = {}
    for name, source in sources.items():
        table = _read(name, source, settings)
        if not table.scores and len(sources) > 1:
            raise AftertasteError(
                f"The table {name} has no column of numbers. Leave it out, or give it as --labels."
            )
        alike.setdefault(frozenset(table.scores), []).append(table)
    tables = []
    for group in alike.values():
        ids = np.concatenate([table.ids for table in group])
        if len(group) > 1 and len(set(ids)) == len(ids):
            names = ", ".join(table.name for table in group)
            notes.append(f"Read {names} as one table: they have the same columns, and other ids.")
            tables.append(_stacked(group))
        else:
            tables += group
    return tables[0] if len(tables) == 1 else _side_by_side(tables, notes)


def join_labels(
    table: ScoreTable,
    labelled: Mapping[str, tuple[bool | None, str | None]],
    include_fitted: bool,
    notes: list[str],
) -> LabelledScores:
    """Keep the rows that have a label. `labelled` is what `read_labels` returns."""
    ids = table.ids.tolist()
    table = table.take(np.array(sorted(range(len(ids)), key=ids.__getitem__)))
    strays = [name for name in table.ids if name not in labelled]
    unscored = sorted(labelled.keys() - set(ids))
    if len(strays) == len(ids):
        raise AftertasteError(
            f"No id is in both tables: the scores have ids like {ids[0]!r}, the labels like "
            f"{unscored[0]!r}. Give the labels of the scored files, or check --split and "
            "--id-column."
        )
    found = [labelled.get(name, (None, None)) for name in table.ids]
    labels = np.array([bool(label) for label, _ in found])
    kept = np.array([label is not None for label, _ in found])
    unlabelled = len(ids) - len(strays) - int(kept.sum())
    if not has_both_classes(labels[kept]):
        raise AftertasteError(
            f"The scored rows hold {counted(labels.sum(), 'member')} and "
            f"{counted((kept & ~labels).sum(), 'non-member')}. Give labels with both classes."
        )
    if strays:
        notes.append(f"Left out {_such_as(strays)} of the scores that the labels lack.")
    if unscored:
        notes.append(f"Left out {_such_as(unscored)} of the labels that the scores lack.")
    if unlabelled:
        notes.append(f"Left out {counted(unlabelled, 'unlabelled row')}.")

    fitted = kept & table.fitted
    if fitted.any():
        rows = f"{counted(fitted.sum(), 'row')} that the detector was fitted on"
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
        only_in_scores=len(strays),
        only_in_labels=len(unscored),
        fitted_left_out=int((fitted & ~kept).sum()),
        fitted_included=int((fitted & kept).sum()),
    )
    stated = np.array([language or UNKNOWN for _, language in found], object)
    table = replace(table, languages=np.where(table.languages == "", stated, table.languages))
    return LabelledScores(_without_empty_columns(table.take(kept), notes), labels[kept], counts)


def _is_table(value: Any) -> bool:
    """Whether a value of a mapping is a whole table, as opposed to one column."""
    if isinstance(value, str | os.PathLike | Mapping):
        return True
    return len(getattr(getattr(value, "table", value), "shape", ())) == 2


def _stem(path: Path) -> str:
    """The name without its format and compression. A model's name may hold a dot: pythia-1.4b."""
    while path.suffix[1:2].isalpha():
        path = path.with_suffix("")
    return path.name


def _read(name: str, source: Any, settings: ReadSettings) -> ScoreTable:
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


def _stacked(shards: Sequence[ScoreTable]) -> ScoreTable:
    return ScoreTable(
        shards[0].name,
        ids=np.concatenate([shard.ids for shard in shards]),
        scores={n: np.concatenate([s.scores[n] for s in shards]) for n in shards[0].scores},
        languages=np.concatenate([shard.languages for shard in shards]),
        tokens=np.concatenate([shard.tokens for shard in shards]),
        fitted=np.concatenate([shard.fitted for shard in shards]),
    )


def _side_by_side(tables: Sequence[ScoreTable], notes: list[str]) -> ScoreTable:
    """An inner join, so that every column is measured on the same rows and tests are paired."""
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
            notes.append(f"Left out {_such_as(extra)} of {table.name} that another table lacks.")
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
    # Two tokenizers' counts don't compare, so one table gives all the lengths.
    tokens = min((table.tokens for table in aligned), key=lambda counts: np.isnan(counts).sum())
    fitted = np.any([table.fitted for table in aligned], axis=0)
    return ScoreTable(tables[0].name, aligned[0].ids, scores, languages, tokens, fitted)


def _without_empty_columns(table: ScoreTable, notes: list[str]) -> ScoreTable:
    scores = {name: column for name, column in table.scores.items() if not np.isnan(column).all()}
    if not scores:
        raise AftertasteError(
            "The table has no scores for the labelled rows. Give the output of `aftertaste score`, "
            "or a table with a column of numbers such as membership_score."
        )
    if empty := [name for name in table.scores if name not in scores]:
        notes.append(f"Left out for having no scores: {', '.join(empty)}.")
    return replace(table, scores=scores)


def _such_as(ids: Sequence[str]) -> str:
    return f"{counted(len(ids), 'id')} ({ids[0][:100]!r}{', …' if len(ids) > 1 else ''})"
