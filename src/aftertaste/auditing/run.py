"""`audit`: suspects and controls in; verdicts, a summary and a report out."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from aftertaste.auditing.confounding import TextCheck, check_text, rows_to_check
from aftertaste.auditing.findings import Findings, judge
from aftertaste.auditing.measuring import Readings, measure
from aftertaste.auditing.report import write_report
from aftertaste.auditing.selection import Roster, enrol, select
from aftertaste.auditing.sides import gather
from aftertaste.auditing.summary import COLUMNS, summarise, verdict_rows
from aftertaste.auditing.wording import explain
from aftertaste.corpus import Inputs, ReadSettings, protect_inputs, write_table
from aftertaste.errors import AftertasteError
from aftertaste.options import Options, split_options
from aftertaste.outputs import PathLike, check_output, write_json
from aftertaste.progress import progress_bar
from aftertaste.record import run_record
from aftertaste.stats.text import Cue, cues, text_features
from aftertaste.tracing import ModelLike, Tracer

_OUTPUTS = ("verdicts.csv", "summary.json", "report.html")
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


@dataclass(frozen=True)
class Audit:
    table: pa.Table
    """The contents of `verdicts.csv`: a row for each suspect, in order."""
    summary: dict[str, Any]
    """The contents of `summary.json`: the verdict on the whole set, and the run record."""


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
    theirs = ReadSettings(
        control_split, control_text_columns, control_id_column, language=control_language
    )
    suspects, others, sources = gather(inputs, controls, cutoff, reading, theirs, level)
    roster = enrol(suspects, others)
    # Too few controls should be known before a model is loaded.
    select(roster, level)
    folder = None if output is None else check_output(output, folder=True)
    paths = [check_output(folder / name) for name in _OUTPUTS] if folder else []
    protect_inputs(paths, inputs, controls, *suspects.parts, *others.parts, model)

    with tempfile.TemporaryFile(dir=folder) as scratch:
        readings, wanted = Readings(scratch), _worth_scoring(roster)
        with (
            Tracer(model, settings) as tracer,
            progress_bar("Scoring", int(wanted.sum()), settings.progress) as advance,
        ):
            measured = measure(roster, chain(suspects, others), wanted, tracer, readings, advance)
        findings = judge(measured.roster, measured.scores, measured.tokens, level, measured.traits)
        text, text_cues = _text_check(measured.roster, findings, readings)
        rows = verdict_rows(measured, findings, text.confounded)
        figures = summarise(measured, findings, text, text_cues, level) | sources | tracer.record()
        summary = run_record(
            "audit", **explain(figures), **figures, seconds=round(time.monotonic() - started, 2)
        )
        if paths:
            write_table(paths[0], COLUMNS, rows, spreadsheet_safe=True)
            write_json(paths[1], summary)
            write_report(paths[2], summary, rows, findings, readings)
    schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in COLUMNS.items()})
    return Audit(pa.Table.from_pylist(rows, schema), summary)


def _worth_scoring(roster: Roster) -> np.ndarray:
    languages = roster.language_numbers()
    audited = np.isin(languages, languages[roster.suspect & roster.usable])
    return roster.suspect | (roster.usable & audited)


def _text_check(
    roster: Roster, findings: Findings, readings: Readings
) -> tuple[TextCheck, list[Cue]]:
    """Only the text that the model read can have misled it."""
    rows = rows_to_check(roster, findings)
    suspect = roster.suspect[rows]
    check = check_text(text_features(map(readings.text, rows)), suspect)
    return check, cues(map(readings.text, rows), suspect) if check.confounded else []
