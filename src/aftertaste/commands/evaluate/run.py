"""`evaluate`, which reads scores and labels, computes the metrics and writes the outputs."""

import inspect
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Unpack

from aftertaste._util.arguments import check_numbers
from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike, atomic_file, check_output
from aftertaste.commands.evaluate import analysis
from aftertaste.commands.evaluate.analysis import MetricSettings
from aftertaste.commands.evaluate.joining import (
    LabelledScores,
    join_labels,
    name_sources,
    read_tables,
)
from aftertaste.commands.evaluate.plot import check_plot_path, downsample_roc, save_figure
from aftertaste.commands.evaluate.result import AttackMeasures, Detections, Evaluation, OutOfFold
from aftertaste.commands.evaluate.selection import (
    default_references,
    parse_rates,
    select_column,
    select_columns,
)
from aftertaste.commands.evaluate.tables import check_by
from aftertaste.corpus import (
    Corpus,
    Inputs,
    ReadSettings,
    check_table_path,
    protect_inputs,
    read,
    read_labels,
    write_table,
)
from aftertaste.render import format_count
from aftertaste.stats.metrics import LOW_FPR, Ranking, has_both_classes
from aftertaste.tracing.options import ReadOptions

_logger = logging.getLogger(__name__)

_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".json": "json"}
_DEFAULT_TEXT_ROWS = 5000
# Reading the text of more files than this would take longer than the rest of the evaluation.
_MAX_FILES_READ_BY_DEFAULT = 50_000


@check_numbers
def evaluate(
    scores: Any,
    labels: Inputs,
    *,
    fpr: float | str | Iterable[float | str] = LOW_FPR,
    against: str | None = None,
    references: str | Sequence[str] | None = None,
    negate: str | Sequence[str] = (),
    text_rows: int | None = None,
    include_fitted: bool = False,
    output: PathLike | None = None,
    by: str | None = None,
    plot: PathLike | None = None,
    overlap_plot: PathLike | None = None,
    found: PathLike | None = None,
    quiet: bool = False,
    **read_options: Unpack[ReadOptions],
) -> Evaluation:
    """Measure every score column against the labels: overall, by language and by length.

    Args:
        scores: A table's path, a pyarrow Table, a DataFrame, a mapping of columns, or what `score`
            returns. Several, in a list or in a mapping from their names, are joined by id.
        labels: A labelled table or data set.
        fpr: The false-positive rate, or rates, at which to give the true-positive rate.
        against: The column to compare every other column with, by a paired test.
        references: The columns that novelty is measured against, in path of the competition's.
        negate: The columns in which lower means member. Here and in `references`, `*` in a name
            stands for any text.
        text_rows: The maximum number of rows for the text-only baseline. With 0, no text is read.
            The default is 5,000, or 0 if the labels hold more than 50,000 files.
        include_fitted: Keep the rows that the detector was fitted on.
        output: A .csv, .md, .tex or .json file for the metrics.
        by: "language" or "length", to break down the table in `output`.
        plot: A file for the ROC curves.
        overlap_plot: A file for the plot of which columns detect the same members.
        found: A file for the table of detected members.
        quiet: Don't repeat each of the result's `notes` as a `Notice`.
    """
    _check_keywords(read_options)
    check_by(by)
    if by is not None and output is None:
        notice("`by` has no effect without `output`. Call to_pandas(by=...) on the result instead.")
    rates, settings, sources = parse_rates(fpr), ReadSettings(**read_options), name_sources(scores)
    if text_rows and text_rows < (least := 2 * analysis.MIN_ROWS_PER_CLASS):
        raise AftertasteError(f"--text-rows is {text_rows}. Give {least} or more, or 0 for none.")
    if isinstance(labels, Iterator):
        labels = list(labels)
    outputs = _OutputPaths.validate(output, plot, overlap_plot, found, [*sources.values(), labels])

    notes: list[str] = []
    table = read_tables(sources, settings, notes)
    corpus = _try_read_corpus(labels, settings, notes) if text_rows != 0 else None
    labelled = read_labels(labels if corpus is None else corpus, settings)
    data = join_labels(table, labelled, include_fitted, notes)
    columns = list(data.table.scores)
    negated = select_columns(negate, columns, "--negate")
    for name in negated:
        data.table.scores[name] *= -1
    chosen = None if references is None else select_columns(references, columns, "--references")
    metric_settings = MetricSettings(
        rates,
        references=default_references(columns) if chosen is None else chosen,
        against=None if against is None else select_column(against, columns, "--against"),
    )
    result = _analyse(
        data, metric_settings, _read_texts(corpus, data, text_rows, notes), negated, notes
    )
    if not quiet:
        for note in result.notes:
            notice(note)
    outputs.write(result, by)
    return result


def format_result(result: Evaluation, form: str, by: str | None) -> str:
    """Format the metrics as "csv", "markdown", "latex" or "json". JSON has every breakdown."""
    if form == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    formatters = {"csv": result.to_csv, "markdown": result.to_markdown, "latex": result.to_latex}
    return formatters[form](by)


@dataclass(frozen=True)
class _TextResults:
    """The results that need the files' text: lengths in characters and the text-only baseline."""

    lengths: np.ndarray
    baseline: OutOfFold | None


def _analyse(
    data: LabelledScores,
    metric_settings: MetricSettings,
    texts: _TextResults | None,
    negated: tuple[str, ...],
    notes: list[str],
) -> Evaluation:
    """Compute every metric and baseline for the joined rows."""
    table, labels = data.table, data.labels
    rankings = {name: Ranking(column, labels) for name, column in table.scores.items()}
    attacks, combined = analysis.measure_columns(rankings, metric_settings), None
    if len(rankings) > 1 and analysis.can_fit(labels):
        combined, attacks = analysis.ablate_columns(rankings, labels, attacks)

    unit, lengths = None, table.tokens
    if np.isfinite(lengths).any():
        unit = "tokens"
    elif texts is not None:
        unit, lengths = "characters", texts.lengths
    quartiles = analysis.length_quartiles(lengths) if unit else {}
    languages = {n: np.flatnonzero(table.languages == n) for n in sorted(set(table.languages))}
    length_only = None
    if unit and analysis.can_fit(labels):
        length_only = analysis.length_baseline(lengths, labels)

    found = np.column_stack([ranking.detected() for ranking in rankings.values()])
    detected = found.any(axis=1)
    groups = {"language": languages, "length": quartiles}
    return Evaluation(
        attacks=attacks,
        by_language=analysis.measure_groups(languages, table.scores, labels, metric_settings),
        references=metric_settings.references,
        rows=data.counts,
        notes=(*notes, *_caveats(labels, attacks, groups, metric_settings)),
        by_length=analysis.measure_groups(quartiles, table.scores, labels, metric_settings),
        length_unit=unit,
        against=metric_settings.against,
        negated=negated,
        combined=combined,
        length_only=length_only,
        text_only=texts.baseline if texts else None,
        detections=Detections(table.ids[detected], tuple(rankings), found[detected]),
        roc_curves={
            name: downsample_roc(*ranking.roc_curve()) for name, ranking in rankings.items()
        },
    )


def _caveats(
    labels: np.ndarray,
    attacks: Mapping[str, AttackMeasures],
    groups: Mapping[str, Mapping[str, np.ndarray]],
    metric_settings: MetricSettings,
) -> Iterator[str]:
    """Yield notes on missing scores, AUCs below chance, and groups too small for a metric."""
    if missing := {name: m.missing for name, m in attacks.items() if m.missing}:
        each = ", ".join(f"{number:,} in {name}" for name, number in missing.items())
        if len(missing) == len(attacks) > 1 and len(set(missing.values())) == 1:
            each = f"{max(missing.values()):,} in every column"
        yield f"Missing scores, ranked last: {each}."
    if below_chance := [name for name, m in attacks.items() if m.auc_high < 0.5]:
        more = f" and {len(below_chance) - 3} more" if len(below_chance) > 3 else ""
        yield (
            f"Below chance: {', '.join(below_chance[:3])}{more}. If lower means member there, as "
            "with a perplexity, name the columns with --negate, or all of them with --negate '*'."
        )
    for by, parts in groups.items():
        if one_class := [
            name for name, rows in parts.items() if not has_both_classes(labels[rows])
        ]:
            yield f"Only one class, so counted overall but not by {by}: {', '.join(one_class)}."
    classes = {name: labels[rows] for name, rows in groups["language"].items()}
    for rate in sorted({LOW_FPR, *metric_settings.rates.values()}):
        needed, others = math.ceil(1 / rate - 1e-9), int((~labels).sum())
        few = [n for n, c in classes.items() if has_both_classes(c) and (~c).sum() < needed]
        if others < needed:
            few = [f"all rows ({format_count(others, 'non-member')})"]
        if few:
            yield (
                f"Too few non-members for a {100 * rate:g}% rate, which takes {needed:,}, in "
                f"{', '.join(few)}. There, only members above every non-member are detected."
            )


def _try_read_corpus(labels: Inputs, settings: ReadSettings, notes: list[str]) -> Corpus | None:
    """Read the labelled files with their text, or return None if the labels come without it."""
    try:
        return read(labels, settings)
    except AftertasteError as error:
        _logger.debug("No text-only baseline: %s", error)
        if settings.text_columns:
            notes.append(f"No text-only baseline: {error}")
        return None


def _read_texts(
    corpus: Corpus | None, data: LabelledScores, max_rows: int | None, notes: list[str]
) -> _TextResults | None:
    """Measure the files' lengths, and fit the text-only baseline on a sample of them."""
    if corpus is None:
        return None
    if max_rows is None and len(corpus) > _MAX_FILES_READ_BY_DEFAULT:
        notes.append(
            f"The text of {len(corpus):,} files was not read, to save time. To see what it alone "
            f"explains, add --text-rows {_DEFAULT_TEXT_ROWS}."
        )
        return None
    position = {name: row for row, name in enumerate(data.table.ids)}
    drawn = analysis.sample_rows(data.labels, max_rows or _DEFAULT_TEXT_ROWS)
    sample = dict.fromkeys(drawn.tolist(), "")
    lengths = np.full(len(position), np.nan)
    try:
        for file in corpus:
            if (row := position.get(file.sample_id)) is not None and file.content:
                lengths[row] = len(file.content)
                if row in sample:
                    sample[row] = file.content
    except AftertasteError as error:
        notes.append(f"No text-only baseline: {error}")
        return None
    if np.isnan(lengths).all():
        return None
    return _TextResults(lengths, analysis.text_baseline(list(sample.values()), data.labels[drawn]))


def _check_keywords(given: Iterable[str]) -> None:
    parameters = inspect.signature(evaluate).parameters.values()
    valid = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    valid += ReadOptions.__annotations__
    if unknown := [name for name in given if name not in valid]:
        raise AftertasteError(f"evaluate has no keyword {unknown[0]!r}. Use {', '.join(valid)}.")


@dataclass(frozen=True)
class _OutputPaths:
    """The files to write. They are validated before any work is done."""

    table: Path | None
    roc: Path | None
    overlap: Path | None
    found: Path | None

    @classmethod
    def validate(
        cls,
        table: PathLike | None,
        roc: PathLike | None,
        overlap: PathLike | None,
        found: PathLike | None,
        inputs: Sequence[Any],
    ) -> "_OutputPaths":
        if table is not None and Path(table).suffix.lower() not in _FORMATS:
            raise AftertasteError(
                f"Can't tell which format to write to {table}. End it in {', '.join(_FORMATS)}."
            )
        paths = [
            None if table is None else check_output(table),
            None if roc is None else check_plot_path(roc),
            None if overlap is None else check_plot_path(overlap),
            None if found is None else check_table_path(found),
        ]
        resolved = [path.resolve() for path in paths if path]
        if twice := [path for path in resolved if resolved.count(path) > 1]:
            raise AftertasteError(f"Two outputs are named {twice[0]}. Give each its own file.")
        protect_inputs(paths, *inputs)
        return cls(*paths)

    def write(self, result: Evaluation, by: str | None) -> None:
        if self.roc:
            save_figure(result.plot_roc(), self.roc)
        if self.overlap:
            save_figure(result.plot_overlap(), self.overlap)
        if self.found:
            _write_detections(result, self.found)
        if self.table:
            text = format_result(result, _FORMATS[self.table.suffix.lower()], by)
            with atomic_file(self.table) as scratch:
                scratch.write_text(text, encoding="utf-8")


def _write_detections(result: Evaluation, path: Path) -> None:
    """Write a row for each detected member, showing which columns detected it."""
    detections = result.detections
    headings = [f"found_by_{name}" for name in detections.columns]
    rows = (
        {
            "sample_id": name,
            "found_alone_by": detections.columns[found.index(True)] if sum(found) == 1 else None,
            **dict(zip(headings, found, strict=True)),
        }
        for name, found in zip(detections.ids, detections.found.tolist(), strict=True)
    )
    columns = {"sample_id": str, "found_alone_by": str, **dict.fromkeys(headings, bool)}
    write_table(path, columns, rows, spreadsheet_safe=True)
