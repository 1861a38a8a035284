"""`entry_run`: a complete submission at once, then better ones until the budget is spent."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Unpack

from aftertaste.corpus import Inputs, check_table_path, paths_of, protect_inputs
from aftertaste.entry.budget import Budget
from aftertaste.entry.journal import Journal
from aftertaste.entry.rows import read_test
from aftertaste.errors import AftertasteError, first_line
from aftertaste.options import Options, split_options
from aftertaste.outputs import PathLike, check_output

if TYPE_CHECKING:
    from aftertaste.tracing import ModelLike

COLUMNS = ("sample_id", "membership_score")
_SECONDS_BETWEEN_LOOKS = 0.05


@dataclass(frozen=True)
class Submission:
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
    **options: Unpack[Options],
) -> Submission:
    """Score every row of `test` within the budget; write `output` and `output.run.json`.

    Only a test table that can't be read, or an output that can't be written, is an error. Any
    later failure leaves the best scores so far, a notice, and its name in the record's `outcome`.

    `text` allows the text-only classifier into the score. `trust_labels` uses `train` even if it
    fails the checks. `started_at` is the Unix time from which the budget counts; by default, now.
    """
    if not 0 < budget_minutes < math.inf:
        raise AftertasteError(f"--budget-minutes is {budget_minutes}. Give a number above 0.")
    if isinstance(columns, str) or len(columns) != 2 or len(set(filter(None, columns))) != 2:
        raise AftertasteError(f"--columns takes two different names, as in {','.join(COLUMNS)}.")
    spent = 0.0 if started_at is None else max(0.0, time.time() - started_at)
    budget = Budget(60 * budget_minutes, spent)
    reading, settings = split_options(options)
    path = check_table_path(Path(output))
    protect_inputs([path, check_output(f"{path}.run.json")], test, train, model)
    inputs = {"test": paths_of(test), "train": paths_of(train)}

    files = read_test(test, reading)
    ids = [file.sample_id for file in files]
    journal = Journal(path, ids, columns, budget, settings.progress)
    journal.set(inputs=inputs, switches={"text": text, "trust_labels": trust_labels})
    journal.publish(np.full(len(ids), np.nan), np.zeros(len(ids), int))
    journal.say(
        f"Wrote neutral scores for {len(ids):,} rows; {budget.left():,.0f} s to improve them."
    )

    def work() -> str:
        with journal.timed("imports"):
            from aftertaste.entry.attempt import Attempt

        attempt = Attempt(files, budget, journal, text=text, trust_labels=trust_labels)
        return attempt.run(model, settings, train, replace(reading, split=train_split))

    with journal.keeping_notices():
        record = journal.close(_supervised(work, budget, journal))
    return Submission(ids, journal.scores, record)


def _supervised(work: Callable[[], str], budget: Budget, journal: Journal) -> str:
    """Planning keeps the budget while its estimates hold. This keeps it when they don't.

    Loading a model or running a batch can't be interrupted, so the work has a thread of its own,
    which is left behind if it overruns.
    """
    outcomes: list[str] = []

    def guarded() -> None:
        try:
            outcomes.append(work())
        except Exception as error:
            journal.note(f"The run failed early, and its scores so far stand: {first_line(error)}.")

    thread = threading.Thread(target=guarded, name="aftertaste-entry", daemon=True)
    if not budget.left():
        journal.note("The budget was spent before any work began, so every score is neutral.")
        return "out_of_time"
    thread.start()
    try:
        while thread.is_alive() and not budget.is_cut_off():
            thread.join(_SECONDS_BETWEEN_LOOKS)
    except KeyboardInterrupt:
        budget.stop()
        journal.close("interrupted")
        raise
    if thread.is_alive():
        journal.note("A step was still running as the budget ended. The scores before it stand.")
        return "cut_off"
    return outcomes[0] if outcomes else "failed"
