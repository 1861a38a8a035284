"""The files that a run writes: the submission, and the run record beside it."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from aftertaste._util.errors import Notice, notice
from aftertaste._util.outputs import write_json
from aftertaste._util.run_record import run_record
from aftertaste.corpus import write_table
from aftertaste.entry.budget import Budget

logger = logging.getLogger(__name__)

Outcome = Literal[
    "running", "complete", "out_of_time", "cut_off", "model_failed", "failed", "interrupted"
]
Source = Literal["neutral", "text_only", "label_free", "shallow_fit", "detector", "extra_passes"]
"""The most expensive kind of signal in a row's score. "shallow_fit" means probes."""
SOURCES: tuple[Source, ...] = get_args(Source)


def fill_with_median(scores: np.ndarray) -> np.ndarray:
    """Replace each score that isn't finite with the median of the others, a neutral rank."""
    known = np.isfinite(scores)
    return np.where(known, scores, np.median(scores[known]) if known.any() else 0.0)


class SubmissionWriter:
    """Writes the submission, the record and the log. It is all that the run's two threads share.

    Once it is closed it writes nothing, whatever a thread that was cut off goes on to do.
    """

    def __init__(
        self, path: Path, ids: Sequence[str], columns: Sequence[str], budget: Budget
    ) -> None:
        self.scores = np.empty(0)
        self._path, self._ids, self._columns, self._budget = path, ids, columns, budget
        self._lock = threading.RLock()
        self._outcome: Outcome = "running"
        self._record: dict[str, Any] = {}
        self._notes: list[str] = []

    def log(self, line: str) -> None:
        if self._outcome == "running":
            logger.info("[%7.1f s] %s", self._budget.used(), line)

    def note(self, message: str) -> None:
        """Add a message to the record, and warn the user of it unless it is a repeat."""
        if self.add_note(message):
            with suppress(Notice):  # A filter that turns warnings into errors mustn't end the run.
                notice(message)

    def add_note(self, message: str) -> bool:
        """Add a message to the record. Return False if it is a repeat, or the writer is closed."""
        with self._lock:
            if is_new := self._outcome == "running" and message not in self._notes:
                self._notes.append(message)
            return is_new

    def unless_closed(self, write: Callable[[], object]) -> None:
        """Call `write`, unless the run has ended. The run can't end while it is writing."""
        with self._lock:
            if self._outcome == "running":
                write()

    def publish(self, scores: np.ndarray, sources: np.ndarray, record: dict[str, Any]) -> None:
        """Replace both files atomically. A row without a finite score gets the median."""
        scores = fill_with_median(scores)
        counts = np.bincount(sources, minlength=len(SOURCES)).tolist()

        def write() -> None:
            if not np.array_equal(scores, self.scores):
                self.write_columns(self._path, {self._columns[1]: scores}, self._columns[0])
            self.scores = scores
            self._record = {"scored_by": dict(zip(SOURCES, counts, strict=True)), **record}
            self._write_record()

        self.unless_closed(write)

    def write_columns(
        self, path: Path, columns: Mapping[str, np.ndarray], id_column: str = "sample_id"
    ) -> None:
        """Write a table of the test rows' ids and some columns of scores."""
        types = {id_column: str} | dict.fromkeys(columns, float)
        cells = zip(self._ids, *(values.tolist() for values in columns.values()), strict=True)
        rows = (dict(zip(types, row, strict=True)) for row in cells)
        self.unless_closed(lambda: write_table(path, types, rows, spreadsheet_safe=False))

    def close(self, outcome: Outcome) -> dict[str, Any]:
        """Write the record for the last time, and return it."""
        with self._lock:
            self._outcome = outcome
            return self._write_record()

    def _write_record(self) -> dict[str, Any]:
        record = run_record(
            "entry run",
            outcome=self._outcome,
            rows=len(self._ids),
            **self._record,
            notes=self._notes,
            budget_seconds=self._budget.seconds,
            seconds=round(self._budget.used(), 2),
        )
        write_json(Path(f"{self._path}.run.json"), record)
        return record
