"""`evaluate`: from a table of scores and its labels to figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from typing_extensions import Unpack

from aftertaste.corpus import Inputs, ReadSettings, protect_inputs, read_labels, read_scores
from aftertaste.errors import AftertasteError, first_line, notice
from aftertaste.evaluation.matching import Matched, counted, has_both, match
from aftertaste.evaluation.plot import check_plot_path, plot_roc
from aftertaste.evaluation.result import REFERENCES, Evaluation
from aftertaste.options import ReadOptions
from aftertaste.outputs import PathLike
from aftertaste.stats.metrics import LOW_FPR, Measures, measure

_FEWEST_NON_MEMBERS = round(1 / LOW_FPR)


def evaluate(
    scores: Any,
    labels: Inputs,
    *,
    plot: PathLike | None = None,
    include_fitted: bool = False,
    **read_options: Unpack[ReadOptions],
) -> Evaluation:
    """Measure every score column against the labels, overall and by language.

    `scores` is a table's path, a pyarrow Table, a mapping of columns, or what `score` returns.
    Rows that the detector was fitted on are left out unless `include_fitted` is set. `plot` names
    a file for the ROC curves. Each of the result's `notes` is also given as a `Notice`.
    """
    evaluation = evaluate_quietly(
        scores, labels, plot, include_fitted, ReadSettings(**read_options)
    )
    for note in evaluation.notes:
        notice(note)
    return evaluation


def evaluate_quietly(
    scores: Any, labels: Inputs, plot: PathLike | None, include_fitted: bool, settings: ReadSettings
) -> Evaluation:
    """For a caller that shows the notes itself."""
    plot_path = None if plot is None else check_plot_path(plot)
    protect_inputs([plot_path], scores, labels)
    table = read_scores(_table_of(scores), settings)
    matched = match(table, read_labels(labels, settings), include_fitted)
    references = tuple(name for name in REFERENCES if name in matched.scores)

    def measured(rows: np.ndarray | slice) -> dict[str, Measures]:
        columns = {name: column[rows] for name, column in matched.scores.items()}
        earlier = [columns[name] for name in references]
        return {n: measure(c, matched.labels[rows], earlier) for n, c in columns.items()}

    languages = {name: matched.languages == name for name in sorted(set(matched.languages))}
    attacks = measured(slice(None))
    by_language = {n: measured(r) for n, r in languages.items() if has_both(matched.labels[r])}
    notes = (*matched.notes, *_limits(matched, attacks, languages))
    evaluation = Evaluation(attacks, by_language, references, matched.counts, notes)
    if plot_path is not None:
        plot_roc(matched, evaluation, plot_path)
    return evaluation


def _table_of(scores: Any) -> Any:
    import pyarrow

    if isinstance(scores, Mapping):
        try:
            return pyarrow.table(dict(scores))
        except (pyarrow.ArrowException, TypeError, ValueError) as error:
            raise AftertasteError(
                f"These scores don't make a table: {first_line(error)}. "
                "Map each column's name to its values, one for each row."
            ) from error
    held = getattr(scores, "table", None)
    return held if isinstance(held, pyarrow.Table) else scores


def _limits(
    matched: Matched, attacks: dict[str, Measures], languages: dict[str, np.ndarray]
) -> list[str]:
    notes = []
    missing = {name: measures.missing for name, measures in attacks.items() if measures.missing}
    if missing:
        each = ", ".join(f"{number:,} in {name}" for name, number in missing.items())
        if len(missing) == len(attacks) > 1 and len(set(missing.values())) == 1:
            each = f"{max(missing.values()):,} in every column"
        notes.append(f"Missing scores, ranked last: {each}.")
    classes = {name: matched.labels[rows] for name, rows in languages.items()}
    if lone := [name for name, labels in classes.items() if not has_both(labels)]:
        notes.append(f"Only one class, so counted overall but not by language: {', '.join(lone)}.")
    few = [n for n, c in classes.items() if has_both(c) and (~c).sum() < _FEWEST_NON_MEMBERS]
    if matched.counts.non_members < _FEWEST_NON_MEMBERS:
        few = [f"all rows ({counted(matched.counts.non_members, 'non-member')})"]
    if few:
        notes.append(
            f"Too few non-members for a 1% rate, which takes {_FEWEST_NON_MEMBERS}, in "
            f"{', '.join(few)}. There, TPR and novelty count members above every non-member."
        )
    return notes
