"""`audit`: suspects and controls in; verdicts, a summary and a report out."""

import logging
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from aftertaste.attacks import default_formula
from aftertaste.auditing.inference import Inference, TextCheck, check_text, infer
from aftertaste.auditing.inputs import read_inputs
from aftertaste.auditing.report import write_report
from aftertaste.auditing.samples import Samples, TokenFile, score_samples, select
from aftertaste.auditing.summary import COLUMNS, Summary, compute_figures, explain, verdict_rows
from aftertaste.auditing.view import Pictures, audit_html
from aftertaste.corpus import Inputs, ReadSettings, protect_inputs, write_table
from aftertaste.display import counted, data_frame
from aftertaste.errors import AftertasteError
from aftertaste.options import Options, split_options
from aftertaste.outputs import PathLike, check_output, write_json
from aftertaste.progress import progress_bar
from aftertaste.record import run_record
from aftertaste.stats.text import Cue, cues, text_features
from aftertaste.tracing import ModelLike, Tracer

if TYPE_CHECKING:
    import pandas

_OUTPUTS = ("verdicts.csv", "summary.json", "report.html")
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    """The result of `audit`: a verdict on each suspect, and one on the set."""

    table: pa.Table
    """The contents of `verdicts.csv`: a row for each suspect, in order."""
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
    model: ModelLike,
    output: PathLike | None = None,
    *,
    controls: Inputs | None = None,
    cutoff: str | date | None = None,
    level: float = 0.05,
    control_split: str | None = None,
    control_text_columns: Sequence[str] | None = None,
    control_id_column: str | None = None,
    control_language: str | None = None,
    **options: Unpack[Options],
) -> Audit:
    """Compare the suspects in `inputs` with `controls`, files that `model` can't have seen.

    With `cutoff`, `inputs` are paths in a git repository, and the files first committed after that
    date are controls too. `level` is the false-discovery rate among flagged files, and the error
    rate of the set test and of the bound on the share seen. The `control_` settings default to the
    suspects' where those fit. With `output`, three files are written to that folder.
    """
    started = time.monotonic()
    reading, settings = split_options(options)
    if not 0.0001 <= level <= 0.5:
        raise AftertasteError(
            f"--level is {level:g}. Give a rate from 0.0001 to 0.5, such as 0.05."
        )
    control_reading = ReadSettings(
        control_split, control_text_columns, control_id_column, language=control_language
    )
    suspects, others, record = read_inputs(
        inputs, controls, cutoff, reading, control_reading, level
    )
    samples = Samples.from_files(suspects, others)
    log.info("Read %d suspects and %d controls", samples.suspect.sum(), (~samples.suspect).sum())
    # Too few controls should be known before a model is loaded.
    select(samples, level)
    folder = None if output is None else check_output(output, folder=True)
    paths = [check_output(folder / name) for name in _OUTPUTS] if folder else []
    protect_inputs(paths, inputs, controls, *suspects.parts, *others.parts, model)

    with tempfile.TemporaryFile(dir=folder) as scratch:
        token_file, mask = TokenFile(scratch), _worth_scoring(samples)
        with (
            Tracer(model, settings) as tracer,
            progress_bar("Scoring", int(mask.sum()), settings.progress) as advance,
        ):
            files = chain(suspects, others)
            scored = score_samples(samples, files, mask, tracer, token_file, advance)
        result = infer(scored.samples, scored.scores, scored.tokens, level, scored.text_statistics)
        text, text_cues = _text_check(scored.samples, result, token_file)
        rows = verdict_rows(scored, result, text.confounded)
        figures = compute_figures(scored, result, text, text_cues, level)
        log.info("Verdict: %s, with %d files flagged", figures["verdict"], figures["flagged"])
        words = explain(figures, tracer.max_tokens, record.get("cutoff"))
        details = {
            **words,
            **figures,
            **record,
            **tracer.record(),
            "formula": default_formula().name,
        }
        seconds = round(time.monotonic() - started, 2)
        summary = cast(Summary, run_record("audit", **details, seconds=seconds))
        pictures = Pictures.of([row["sample_id"] for row in rows], result, token_file)
        if paths:
            write_table(paths[0], COLUMNS, rows, spreadsheet_safe=True)
            write_json(paths[1], summary)
            write_report(paths[2], summary, rows, result, token_file)
    schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in COLUMNS.items()})
    return Audit(pa.Table.from_pylist(rows, schema), summary, pictures)


def _worth_scoring(samples: Samples) -> np.ndarray:
    languages = samples.language_codes()
    audited = np.isin(languages, languages[samples.suspect & samples.usable])
    return samples.suspect | (samples.usable & audited)


def _text_check(
    samples: Samples, result: Inference, token_file: TokenFile
) -> tuple[TextCheck, list[Cue]]:
    """Only the text that the model read can have misled it."""
    check = check_text(samples, result, lambda rows: text_features(map(token_file.text, rows)))
    if not check.confounded:
        return check, []
    return check, cues(map(token_file.text, check.rows), samples.suspect[check.rows])
