"""`audit`: suspects, controls and models in; verdicts, a summary and a report out."""

import logging
import os
import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike, check_output, write_json
from aftertaste._util.progress import progress_bar
from aftertaste._util.run_record import run_record
from aftertaste.attacks import default_formula
from aftertaste.attacks.resources import Resources
from aftertaste.auditing.chat import ChatTemplate
from aftertaste.auditing.explanation import explain
from aftertaste.auditing.identifiers import Identifier, find_identifiers, ranks_among_decoys
from aftertaste.auditing.inputs import Material, read_inputs
from aftertaste.auditing.judgement import CONFOUNDED, NO_EVIDENCE, SEEN, judge
from aftertaste.auditing.outcomes import Outcomes, pass_rates, read_outcomes
from aftertaste.auditing.passages import longest_passages
from aftertaste.auditing.report import write_comparison, write_report
from aftertaste.auditing.samples import ScoredSamples, TokenFile, score_samples
from aftertaste.auditing.summary import (
    ModelRow,
    Summary,
    VerdictRow,
    columns_of,
    compute_figures,
    model_row,
    verdict_rows,
)
from aftertaste.auditing.timeline import Timeline
from aftertaste.auditing.view import Pictures, audit_html
from aftertaste.corpus import Inputs, ReadSettings, SourceFile, protect_inputs, write_table
from aftertaste.render.display import counted, data_frame
from aftertaste.tracing import ModelLike, Tracer
from aftertaste.tracing.models.locating import models_by_name
from aftertaste.tracing.options import Options, PassSettings, split_options

if TYPE_CHECKING:
    import pandas

_VERDICTS, _SUMMARY, _REPORT, _MODELS = "verdicts.csv", "summary.json", "report.html", "models.csv"
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    """The result of `audit`: a verdict on each suspect, and one on the set."""

    table: pa.Table
    """The contents of `verdicts.csv`: a row for each suspect, in order, and for each model."""
    summary: Summary
    """The contents of `summary.json`: the verdict on the whole set, and the run record."""
    _pictures: Pictures = field(default=Pictures(), compare=False)

    def to_pandas(self) -> "pandas.DataFrame":
        """`table` as a DataFrame."""
        return data_frame(self.table)

    def __repr__(self) -> str:
        suspects = counted(len(self.table), "suspect")
        return (
            f"<Audit: {self.summary['verdict']}, {self.summary['flagged']:,} of {suspects} flagged>"
        )

    def _repr_html_(self) -> str:
        return audit_html(self.table, self.summary, self._pictures)


def audit(
    inputs: Inputs,
    model: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike],
    output: PathLike | None = None,
    *,
    controls: Inputs | None = None,
    cutoff: str | date | None = None,
    level: float = 0.05,
    unit: str | None = None,
    reference_model: ModelLike | None = None,
    reference_tokenizer: Any = None,
    prompt_column: str | None = None,
    chat_template: bool = False,
    results: PathLike | Sequence[PathLike] | None = None,
    control_split: str | None = None,
    control_text_columns: Sequence[str] | None = None,
    control_id_column: str | None = None,
    control_language: str | None = None,
    **options: Unpack[Options],
) -> Audit:
    """Ask whether `model` was trained on the suspects in `inputs`.

    They are compared with `controls`, which the model can't have seen; with `cutoff`, with what
    their git repository gained after that date; with neither, with a built-in background. `level`
    is the false-discovery rate among the flagged, and the error rate of the tests of the set. The
    `control_` settings default to the suspects' where those fit.

    `results` holds each task's outcome under each model in turn, then under any others. With
    `output`, three files are written to that folder; with several models, also to one for each.
    """
    reading, settings = split_options(options)
    if not 0.0001 <= level <= 0.5:
        raise AftertasteError(
            f"--level is {level:g}. Give a rate from 0.0001 to 0.5, such as 0.05."
        )
    control_reading = ReadSettings(
        control_split, control_text_columns, control_id_column, language=control_language
    )
    if not (models := models_by_name(model)):
        raise AftertasteError("Give --model.")
    material = read_inputs(
        inputs,
        controls,
        cutoff,
        reading,
        control_reading,
        unit=unit,
        prompt_column=prompt_column,
        level=level,
    )
    suspect = material.samples.suspect
    log.info("Read %d suspects and %d others", suspect.sum(), (~suspect).sum())
    if chat_template and not material.record.get("prompt_column"):
        raise AftertasteError("--chat-template needs prompts. Name them with --prompt-column.")
    result_files = [results] if isinstance(results, str | os.PathLike) else list(results or ())
    if 0 < len(result_files) < len(models):
        raise AftertasteError("Give --results once for each --model, in the same order.")
    outcomes = [read_outcomes(path, material.samples.ids[: suspect.sum()]) for path in result_files]
    folder = None if output is None else check_output(output, folder=True)
    folders = _folders(folder, list(models))
    protected = inputs, controls, *material.sources, *models.values(), reference_model, result_files
    protect_inputs(_checked_outputs(folder, folders), *protected)

    resources = Resources(reference_model, reference_tokenizer, None, None)
    identifiers = find_identifiers(material.whole_suspects)
    plan = _Plan(material, settings, level, chat_template, resources, identifiers, outcomes)
    audits = [plan.run(n, each, folders[n]) for n, each in enumerate(models.values())]
    if len(audits) == 1:
        return audits[0]
    together = _side_by_side(dict(zip(models, audits, strict=True)))
    if folder:
        columns = {"model": str, **columns_of(VerdictRow)}
        write_table(folder / _VERDICTS, columns, together.table.to_pylist())
        write_table(folder / _MODELS, columns_of(ModelRow), together.summary["models"])
        write_json(folder / _SUMMARY, together.summary)
        write_comparison(folder / _REPORT, together.summary, [f.name for f in folders if f])
    return together


@dataclass(frozen=True)
class _Plan:
    """What the audits of several models have in common."""

    material: Material
    settings: PassSettings
    level: float
    chat_template: bool
    resources: Resources
    identifiers: list[Identifier]
    outcomes: list[Outcomes]

    def run(self, number: int, model: ModelLike, folder: Path | None) -> Audit:
        started, material = time.monotonic(), self.material
        files: Iterable[SourceFile] = chain(material.suspects, material.controls)
        chat = ChatTemplate.of(model, self.settings) if self.chat_template else None
        with tempfile.TemporaryFile(dir=folder) as scratch:
            token_file = TokenFile(scratch)
            with self.resources.context(model, chat.settings if chat else self.settings) as context:
                tracer, reference = context.tracer, context.reference_model
                scored = _score(
                    material, chat.applied(files) if chat else files, tracer, token_file
                )
                ranks = ranks_among_decoys(self.identifiers, context)
                second = _reference_scores(material, reference.tracer) if reference else None
            judgement = judge(scored, second, token_file, ranks, self.level)
            rows, figures = verdict_rows(scored, judgement), compute_figures(scored, judgement)
            log.info("Verdict: %s, with %d flagged", figures["verdict"], figures["flagged"])
            ids = material.samples.ids
            details = {
                **explain(figures, material.record, tracer.max_tokens),
                **figures,
                **self._pass_rates(number, rows),
                "passages": longest_passages(scored.recalls, len(rows), ids, token_file.text),
                **material.record,
                **tracer.record(),
                "reference_model": reference.tracer.record()["model"] if reference else None,
                "chat_template": self.chat_template,
                "formula": default_formula().name,
            }
            seconds = round(time.monotonic() - started, 2)
            summary = cast(Summary, run_record("audit", **details, seconds=seconds))
            pictures = Pictures.of([row["sample_id"] for row in rows], judgement, token_file)
            if folder:
                cutoff = summary["cutoff"]["date"] if "cutoff" in summary else None
                timeline = Timeline.of(judgement.result, material.dates, cutoff)
                write_table(folder / _VERDICTS, columns_of(VerdictRow), rows)
                write_json(folder / _SUMMARY, summary)
                write_report(
                    folder / _REPORT, summary, rows, judgement.result, token_file, timeline
                )
        types = {name: _ARROW_TYPES[kind] for name, kind in columns_of(VerdictRow).items()}
        return Audit(pa.Table.from_pylist(rows, pa.schema(types)), summary, pictures)

    def _pass_rates(self, number: int, rows: list[VerdictRow]) -> dict[str, Any]:
        if not self.outcomes:
            return {}
        drop = [row["sample_id"] for row in rows if (row["p_value"] or 1) <= self.level]
        others = self.outcomes[:number] + self.outcomes[number + 1 :]
        return {"pass_at_1": pass_rates(self.outcomes[number], others, drop)}


def _score(
    material: Material, files: Iterable[SourceFile], tracer: Tracer, token_file: TokenFile
) -> ScoredSamples:
    """Controls in a language that no suspect has are not worth a pass."""
    samples, languages = material.samples, material.samples.language_codes()
    audited = np.isin(languages, languages[samples.suspect & samples.usable])
    mask = samples.suspect | (samples.usable & audited)
    with progress_bar("Scoring", int(mask.sum()), tracer.settings.progress) as advance:
        return score_samples(samples, files, mask, tracer, token_file, advance)


def _reference_scores(material: Material, tracer: Tracer) -> np.ndarray:
    with tempfile.TemporaryFile() as scratch:
        files = chain(material.suspects, material.controls)
        scores = _score(material, files, tracer, TokenFile(scratch)).scores
    if np.isnan(scores).all():
        raise AftertasteError("The --reference-model scored no file. Name another.")
    # Where it alone fails, it has nothing to correct.
    return np.where(np.isnan(scores), np.nanmedian(scores, axis=0), scores)


def _side_by_side(audits: Mapping[str, Audit]) -> Audit:
    order = [SEEN, CONFOUNDED, NO_EVIDENCE]
    best = min(
        audits.values(), key=lambda a: (order.index(a.summary["verdict"]), a.summary["p_value"])
    )
    summary = best.summary.copy()
    summary["models"] = [model_row(name, each.summary) for name, each in audits.items()]
    tables = (a.table.add_column(0, "model", [[name] * len(a.table)]) for name, a in audits.items())
    return replace(best, table=pa.concat_tables(tables), summary=summary)


def _folders(folder: Path | None, models: list[str]) -> list[Path | None]:
    """Where each model's files go."""
    if folder is None or len(models) == 1:
        return [folder] * len(models)
    names = (re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)[-80:] for name in models)
    return [folder / f"{number}-{name}" for number, name in enumerate(names, 1)]


def _checked_outputs(folder: Path | None, folders: list[Path | None]) -> list[Path]:
    places = filter(None, dict.fromkeys([folder, *folders]))
    paths = [place / name for place in places for name in (_VERDICTS, _SUMMARY, _REPORT)]
    if folder and len(folders) > 1:
        paths.append(folder / _MODELS)
    return list(map(check_output, paths))
