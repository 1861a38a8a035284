"""`entry_run`: a complete submission at once, then better ones until the budget is spent."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Unpack

from aftertaste._util.errors import NOTICES, AftertasteError, first_line
from aftertaste._util.outputs import PathLike, check_output
from aftertaste.corpus import Inputs, check_table_path, paths_of, protect_inputs
from aftertaste.entry.budget import Budget
from aftertaste.entry.inputs import RunSettings, read_test
from aftertaste.entry.sample import read_sample, rows_for
from aftertaste.entry.submission import EntryRecord, Outcome, SubmissionWriter
from aftertaste.tracing.options import Options, split_options

if TYPE_CHECKING:
    from aftertaste.attacks import AttackChoice
    from aftertaste.tracing import ModelLike

COLUMNS = ("sample_id", "membership_score")
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_TO_STOP = 5
_TRACER_THREADS = ("aftertaste-model", "aftertaste-prepare")


@dataclass(frozen=True)
class Submission:
    """What `entry_run` wrote."""

    sample_ids: list[str]
    scores: np.ndarray
    """A finite score for each test row, in order. Higher means member."""
    record: dict[str, Any]
    """The preflight, the choices, the declared resources, timings and validation results."""


def entry_run(
    test: Inputs,
    model: "ModelLike",
    output: PathLike,
    *,
    budget_minutes: float,
    train: Inputs | None = None,
    train_split: str | None = None,
    text: bool = True,
    trust_labels: bool = False,
    columns: Sequence[str] = COLUMNS,
    started_at: float | None = None,
    sample_submission: PathLike | None = None,
    attacks: "AttackChoice" = (),
    reference_model: "ModelLike | None" = None,
    detector: PathLike | None = None,
    detector_model: "ModelLike | None" = None,
    save_detector: PathLike | None = None,
    signals: PathLike | None = None,
    baselines: bool = False,
    **options: Unpack[Options],
) -> Submission:
    """Score every row of `test` within the budget; write `output` and `output.run.json`.

    Only a test table that can't be read or doesn't fit `sample_submission`, or an output that
    can't be written, is an error. Any later failure leaves the best scores so far, a notice, and
    its name in the record's `outcome`.

    `text` allows the text-only classifier into the score. `trust_labels` uses `train` even if it
    fails the checks. `started_at` is the Unix time from which the budget counts; by default, now.
    `attacks`, which may name your own functions and parts, count if they help on held-out rows.
    `save_detector` gets what the run learns, for a later run's `detector`; if its probes read
    another model than that run's, `detector_model` names it. `signals` gets a table of the scores
    from text, representation and memory apart. With `baselines`, spare time goes to the first
    edition's methods, for the record.
    """
    if not 0 < budget_minutes < math.inf:
        raise AftertasteError(f"--budget-minutes is {budget_minutes}. Give a number above 0.")
    if isinstance(columns, str) or len(columns) != 2 or len(set(filter(None, columns))) != 2:
        raise AftertasteError(f"--columns takes two different names, as in {','.join(COLUMNS)}.")
    spent = 0.0 if started_at is None else max(0.0, time.time() - started_at)
    budget = Budget(60 * budget_minutes, spent)
    reading, tracing = split_options(options)
    path = check_table_path(Path(output))
    saved = None if save_detector is None else check_output(save_detector, folder=True)
    apart = None if signals is None else check_table_path(Path(signals))
    others = sample_submission, reference_model, detector, detector_model
    protect_inputs(
        [path, check_output(f"{path}.run.json"), saved, apart], test, train, model, *others
    )

    if sample_submission is None:
        files = read_test(test, reading)
    else:
        sample = read_sample(Path(sample_submission))
        files = rows_for(sample, test, reading)
        columns = sample.columns if tuple(columns) == COLUMNS else columns
    ids = [file.sample_id for file in files]
    record: EntryRecord = {
        "inputs": {"test": paths_of(test), "train": paths_of(train)},
        "switches": {"text": text, "trust_labels": trust_labels},
        "formula": None,
        "model": None,
        "preflight": [],
        "labels": None,
        "checks": {},
        "passes": [],
        "tokens_through_model": 0,
        "extra_passes": [],
        "signals": [],
        "validation": None,
        "declared_resources": {},
        "timings": {"start_up": round(budget.used(), 2)},
    }
    writer = SubmissionWriter(path, ids, columns, budget)
    writer.publish(np.full(len(ids), np.nan), np.zeros(len(ids), int), record)
    writer.log(
        f"Wrote neutral scores for {len(ids):,} rows; {budget.left():,.0f} s to improve them."
    )

    def work() -> Outcome:
        started = budget.used()
        from aftertaste.entry.additions import usable_additions
        from aftertaste.entry.stages import run_stages

        own, parts, learned = usable_additions(attacks, reference_model, detector, writer.note)
        settings = RunSettings(
            model=model,
            tracing=tracing,
            train=train,
            train_reading=replace(reading, split=train_split),
            text=text,
            trust_labels=trust_labels,
            test=test,
            test_reading=reading,
            baselines=baselines,
            attacks=own,
            parts=parts,
            reference_model=reference_model,
            learned=learned,
            detector_model=detector_model,
            save_detector=saved,
            signals=apart,
        )
        record["timings"]["imports"] = round(budget.used() - started, 2)
        return run_stages(files, settings, budget, writer, record)

    final = writer.close(_supervised(work, budget, writer))
    return Submission(ids, writer.scores, final)


class _NoticeRecorder(logging.Handler):
    """Copies into the record the notices of a run's thread, and of the tracer's worker threads."""

    def __init__(self, writer: SubmissionWriter, thread: threading.Thread) -> None:
        super().__init__()
        self._writer, self._thread = writer, thread

    def emit(self, record: logging.LogRecord) -> None:
        thread = threading.current_thread()
        if thread is self._thread or thread.name.startswith(_TRACER_THREADS):
            self._writer.add_note(record.getMessage())


def _supervised(work: Callable[[], Outcome], budget: Budget, writer: SubmissionWriter) -> Outcome:
    """Run `work` until the cut-off, which keeps the budget when the plan's estimates don't.

    Loading a model or running a batch can't be interrupted, so the work has a thread of its own,
    which is left behind if it overruns.
    """
    if not budget.left():
        writer.note("The budget was spent before any work began, so every score is neutral.")
        return "out_of_time"
    outcomes: list[Outcome] = []

    def guarded() -> None:
        try:
            outcomes.append(work())
        except Exception as error:
            writer.note(f"The run failed early, and its scores so far stand: {first_line(error)}.")

    thread = threading.Thread(target=guarded, name="aftertaste-entry", daemon=True)
    NOTICES.addHandler(recorder := _NoticeRecorder(writer, thread))
    try:
        thread.start()
        while thread.is_alive() and not budget.is_cut_off():
            thread.join(_SECONDS_BETWEEN_LOOKS)
    except KeyboardInterrupt:
        budget.stop()
        writer.close("interrupted")
        # Python aborts if it exits while PyTorch computes in another thread.
        thread.join(_SECONDS_TO_STOP)
        raise
    finally:
        NOTICES.removeHandler(recorder)
    if thread.is_alive():
        writer.note("A step was still running as the budget ended. The scores before it stand.")
        return "cut_off"
    return outcomes[0] if outcomes else "failed"
