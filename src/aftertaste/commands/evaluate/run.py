"""`evaluate`: from tables of scores and their labels to figures and files."""

import inspect
import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Unpack

from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike, check_output, whole_file
from aftertaste.commands.evaluate import analysis
from aftertaste.commands.evaluate.analysis import Questions
from aftertaste.commands.evaluate.joining import (
    LabelledScores,
    join_labels,
    read_tables,
    sources_of,
)
from aftertaste.commands.evaluate.plot import check_plot_path, save, thinned
from aftertaste.commands.evaluate.result import (
    REFERENCES,
    AttackMeasures,
    Detections,
    Evaluation,
    OutOfFold,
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
from aftertaste.render.display import counted
from aftertaste.stats.metrics import LOW_FPR, Ranking, has_both_classes
from aftertaste.tracing.options import ReadOptions

_logger = logging.getLogger(__name__)

_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".json": "json"}
_DEFAULT_TEXT_ROWS = 5000
# Reading the text of more files than this would take longer than all the rest.
_MOST_FILES_READ_UNASKED = 50_000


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
        against: The column that every other is compared with, by a paired test.
        references: The columns that novelty is measured against, in place of the competition's.
        negate: The columns in which lower means member. Here and in `references`, `*` in a name
            stands for any text.
        text_rows: The most rows that the text-only baseline uses. With 0, no text is read. By
            default 5,000, if the labels hold no more than 50,000 files.
        include_fitted: Keep the rows that the detector was fitted on.
        output: A .csv, .md, .tex or .json file for the figures.
        by: "language" or "length", to break down the table in `output`.
        plot: A file for the ROC curves.
        overlap_plot: A file for the picture of which columns detect the same members.
        found: A file for the table of detected members.
        quiet: Don't repeat each of the result's `notes` as a `Notice`.
    """
    _check_keywords(read_options)
    check_by(by)
    if by is not None and output is None:
        notice("`by` shapes the file `output`, and there is none. Call to_pandas(by=...) instead.")
    rates, settings, sources = _rates(fpr), ReadSettings(**read_options), sources_of(scores)
    if text_rows and text_rows < (least := 2 * analysis.FEWEST_TO_FIT):
        raise AftertasteError(f"--text-rows is {text_rows}. Give {least} or more, or 0 for none.")
    if isinstance(labels, Iterator):
        labels = list(labels)
    outputs = _Outputs.checked(output, plot, overlap_plot, found, [*sources.values(), labels])

    notes: list[str] = []
    table = read_tables(sources, settings, notes)
    corpus = _corpus_with_text(labels, settings, notes) if text_rows != 0 else None
    labelled = read_labels(labels if corpus is None else corpus, settings)
    data = join_labels(table, labelled, include_fitted, notes)
    columns = list(data.table.scores)
    negated = _columns(negate, columns, "--negate")
    for name in negated:
        data.table.scores[name] *= -1
    chosen = None if references is None else _columns(references, columns, "--references")
    questions = Questions(
        rates,
        references=_default_references(columns) if chosen is None else chosen,
        against=None if against is None else _column(against, columns, "--against"),
    )
    result = _analyse(data, questions, _read_texts(corpus, data, text_rows, notes), negated, notes)
    if not quiet:
        for note in result.notes:
            notice(note)
    outputs.write(result, by)
    return result


def exported(result: Evaluation, form: str, by: str | None) -> str:
    """The figures as "csv", "markdown", "latex" or "json", which holds every breakdown."""
    if form == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    return {"csv": result.to_csv, "markdown": result.to_markdown, "latex": result.to_latex}[form](
        by
    )


@dataclass(frozen=True)
class _Texts:
    """What the files' text says: each row's length in characters, and the text-only baseline."""

    lengths: np.ndarray
    baseline: OutOfFold | None


def _analyse(
    data: LabelledScores,
    questions: Questions,
    texts: _Texts | None,
    negated: tuple[str, ...],
    notes: list[str],
) -> Evaluation:
    table, labels = data.table, data.labels
    rankings = {name: Ranking(column, labels) for name, column in table.scores.items()}
    attacks, combined = analysis.measure_columns(rankings, questions), None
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
        by_language=analysis.measure_groups(languages, table.scores, labels, questions),
        references=questions.references,
        rows=data.counts,
        notes=(*notes, *_limits(labels, attacks, groups, questions)),
        by_length=analysis.measure_groups(quartiles, table.scores, labels, questions),
        length_unit=unit,
        against=questions.against,
        negated=negated,
        combined=combined,
        length_only=length_only,
        text_only=texts.baseline if texts else None,
        detections=Detections(table.ids[detected], tuple(rankings), found[detected]),
        roc_curves={name: thinned(*ranking.roc_curve()) for name, ranking in rankings.items()},
    )


def _limits(
    labels: np.ndarray,
    attacks: Mapping[str, AttackMeasures],
    groups: Mapping[str, Mapping[str, np.ndarray]],
    questions: Questions,
) -> Iterator[str]:
    """Notes on missing scores, and on sets of rows that are too small for a figure."""
    if missing := {name: m.missing for name, m in attacks.items() if m.missing}:
        each = ", ".join(f"{number:,} in {name}" for name, number in missing.items())
        if len(missing) == len(attacks) > 1 and len(set(missing.values())) == 1:
            each = f"{max(missing.values()):,} in every column"
        yield f"Missing scores, ranked last: {each}."
    if backwards := [name for name, m in attacks.items() if m.auc_high < 0.5]:
        more = f" and {len(backwards) - 3} more" if len(backwards) > 3 else ""
        yield (
            f"Below chance: {', '.join(backwards[:3])}{more}. If lower means member there, as "
            "with a perplexity, name the columns with --negate, or all of them with --negate '*'."
        )
    for by, parts in groups.items():
        if lone := [name for name, rows in parts.items() if not has_both_classes(labels[rows])]:
            yield f"Only one class, so counted overall but not by {by}: {', '.join(lone)}."
    classes = {name: labels[rows] for name, rows in groups["language"].items()}
    for rate in sorted({LOW_FPR, *questions.rates.values()}):
        fewest, others = math.ceil(1 / rate - 1e-9), int((~labels).sum())
        few = [n for n, c in classes.items() if has_both_classes(c) and (~c).sum() < fewest]
        if others < fewest:
            few = [f"all rows ({counted(others, 'non-member')})"]
        if few:
            yield (
                f"Too few non-members for a {100 * rate:g}% rate, which takes {fewest:,}, in "
                f"{', '.join(few)}. There, only members above every non-member are detected."
            )


def _corpus_with_text(labels: Inputs, settings: ReadSettings, notes: list[str]) -> Corpus | None:
    """The labelled files, if they come with their text. Labels don't have to."""
    try:
        return read(labels, settings)
    except AftertasteError as error:
        _logger.debug("No text-only baseline: %s", error)
        if settings.text_columns:
            notes.append(f"No text-only baseline: {error}")
        return None


def _read_texts(
    corpus: Corpus | None, data: LabelledScores, most: int | None, notes: list[str]
) -> _Texts | None:
    """One pass over the files, which keeps only the texts that the baseline is fitted on."""
    if corpus is None:
        return None
    if most is None and len(corpus) > _MOST_FILES_READ_UNASKED:
        notes.append(
            f"The text of {len(corpus):,} files was not read, to save time. To see what it alone "
            f"explains, add --text-rows {_DEFAULT_TEXT_ROWS}."
        )
        return None
    position = {name: row for row, name in enumerate(data.table.ids)}
    drawn = analysis.sample_rows(data.labels, most or _DEFAULT_TEXT_ROWS)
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
    return _Texts(lengths, analysis.text_baseline(list(sample.values()), data.labels[drawn]))


def _check_keywords(given: Iterable[str]) -> None:
    parameters = inspect.signature(evaluate).parameters.values()
    valid = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    valid += ReadOptions.__annotations__
    if unknown := [name for name in given if name not in valid]:
        raise AftertasteError(f"evaluate has no keyword {unknown[0]!r}. Use {', '.join(valid)}.")


def _rates(fpr: float | str | Iterable[float | str]) -> dict[str, float]:
    """Each rate by its plain decimal form. Text, such as "0.1%,0.05", is read too."""
    several = fpr if isinstance(fpr, Iterable) and not isinstance(fpr, str) else [fpr]
    rates = {}
    for given in ",".join(map(str, several)).split(","):
        text = given.strip()
        try:
            rate = float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
        except ValueError:
            rate = math.nan
        if not 1e-9 <= rate < 1:
            raise AftertasteError(
                f"--fpr is {text!r}. Give a rate above 0 and below 1, such as 0.05 or 5%."
            )
        rates[np.format_float_positional(rate)] = rate
    return rates


def _default_references(columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(c for name in REFERENCES for c in columns if c.rpartition("/")[2] == name)


def _columns(chosen: str | Sequence[str], columns: Sequence[str], flag: str) -> tuple[str, ...]:
    """The columns that names, lists with commas, and patterns such as `*:loss` stand for."""
    names, found = [], []
    for given in [chosen] if isinstance(chosen, str) else chosen:
        # A column's name may hold a comma, as in min_k:a=1,b=2.
        names += [given] if _matches(given, columns) else given.split(",")
    for name in names:
        if "*" in name and name not in columns and (matches := _matches(name, columns)):
            found += matches
        elif name != "@none":
            found.append(_column(name, columns, flag))
    return tuple(dict.fromkeys(found))


def _column(name: str, columns: Sequence[str], flag: str) -> str:
    matches = _matches(name, columns)
    if len(matches) == 1:
        return matches[0]
    problem = "fits several score columns" if matches else "is not a score column"
    raise AftertasteError(
        f"{name!r} {problem}. Give {flag} one of {', '.join(matches or columns)}."
    )


def _matches(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that `name` may mean: as it is, as its file spelt it, or without its table."""

    def loose(text: str) -> str:
        return re.sub(r"[\s_-]+", "", text.casefold())

    pattern = loose(name).replace("[", "[[]")
    return (
        [column for column in columns if column == name]
        or [column for column in columns if fnmatchcase(loose(column), pattern)]
        or [column for column in columns if fnmatchcase(loose(column), f"*/{pattern}")]
    )


@dataclass(frozen=True)
class _Outputs:
    """The files to write, each checked before any work is done."""

    table: Path | None
    roc: Path | None
    overlap: Path | None
    found: Path | None

    @classmethod
    def checked(
        cls,
        table: PathLike | None,
        roc: PathLike | None,
        overlap: PathLike | None,
        found: PathLike | None,
        inputs: Sequence[Any],
    ) -> "_Outputs":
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
        places = [path.resolve() for path in paths if path]
        if twice := [place for place in places if places.count(place) > 1]:
            raise AftertasteError(f"Two outputs are named {twice[0]}. Give each its own file.")
        protect_inputs(paths, *inputs)
        return cls(*paths)

    def write(self, result: Evaluation, by: str | None) -> None:
        if self.roc:
            save(result.plot_roc(), self.roc)
        if self.overlap:
            save(result.plot_overlap(), self.overlap)
        if self.found:
            _write_detections(result, self.found)
        if self.table:
            text = exported(result, _FORMATS[self.table.suffix.lower()], by)
            with whole_file(self.table) as scratch:
                scratch.write_text(text, encoding="utf-8")


def _write_detections(result: Evaluation, path: Path) -> None:
    """A row for each detected member: the column that alone found it, and each column's verdict."""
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
