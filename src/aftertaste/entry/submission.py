"""What a run leaves behind: the submission, and the record beside it."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from aftertaste._util.errors import Notice, notice
from aftertaste._util.outputs import write_json
from aftertaste._util.run_record import run_record
from aftertaste.corpus import write_table
from aftertaste.entry.budget import Budget
from aftertaste.entry.inputs import LabelCounts

logger = logging.getLogger(__name__)

Outcome = Literal[
    "running", "complete", "out_of_time", "cut_off", "model_failed", "failed", "interrupted"
]
Source = Literal["neutral", "text_only", "label_free", "shallow_fit", "detector", "extra_passes"]
"""The costliest thing that a row's score rests on."""
SOURCES: tuple[Source, ...] = get_args(Source)
Figures = dict[str, float]
"""A score's AUC and TPR on held-out rows, with their intervals and the size of each class."""


class PreflightCheck(TypedDict):
    """What one check of the model found."""

    check: str
    found: str
    fallback: str | None


class LabelCheck(TypedDict):
    """The result of a test of whether the labels apply."""

    passed: bool
    auc: float
    auc_low: float
    auc_high: float
    rows: int


class LabelsRecord(LabelCounts, total=False):
    """How many labelled rows there were, and what the text made of them."""

    text_classifier: Figures


class PassRecord(TypedDict):
    """One pass of the model over test or labelled rows."""

    of: Literal["test", "labelled"]
    rows: int
    depth: int
    """Its `max_tokens`."""
    blocks: int
    head: bool
    seconds: float


class SignalRecord(TypedDict, total=False):
    """What one signal added to those before it."""

    name: str
    kind: str
    used: bool
    reason: str
    rows: int
    auc_gain: float
    auc_gain_low: float
    auc_gain_high: float


class Validation(TypedDict, total=False):
    """Out-of-fold results on the labelled rows."""

    rows: int
    depth: int | None
    """The `max_tokens` of those rows."""
    text_only: Figures
    representation: Figures
    label_free: Figures
    memory: Figures
    model_only: Figures
    combined: Figures
    submitted: Figures
    weights: dict[str, float]


class Resource(TypedDict):
    """A classifier, a model or code of the user's that the scores use, for the paper to declare."""

    labelled_rows: int
    what: str


class Baselines(TypedDict):
    """Our scores and the first edition's methods on the same rows, with novelty against those."""

    of: str
    rows: int
    depth: int
    sersem_rows: int
    methods: dict[str, Figures]


class EntryRecord(TypedDict, total=False):
    """What the stages record. `SubmissionWriter` adds the outcome, the notes and the counts."""

    inputs: dict[str, list[str]]
    switches: dict[str, bool]
    formula: str | None
    model: dict[str, Any] | None
    settings: dict[str, Any]
    preflight: list[PreflightCheck]
    labels: LabelsRecord | None
    checks: dict[str, LabelCheck]
    passes: list[PassRecord]
    extra_passes: list[SignalRecord]
    signals: list[SignalRecord]
    plan: dict[str, Any]
    baselines: Baselines
    saved: list[str]
    tokens_through_model: int
    validation: Validation | None
    declared_resources: dict[str, Resource]
    read: dict[str, int]
    problems: dict[str, int]
    timings: dict[str, float]


class SubmissionWriter:
    """The two files and the log. It is all that the stages' thread shares with the caller's.

    Once it is closed, nothing is written, whatever a thread that was cut off goes on to do.
    """

    def __init__(
        self, path: Path, ids: Sequence[str], columns: Sequence[str], budget: Budget
    ) -> None:
        self.scores = np.empty(0)
        self._path, self._ids, self._columns, self._budget = path, ids, columns, budget
        self._lock = threading.Lock()
        self._outcome: Outcome = "running"
        self._record: EntryRecord = {}
        self._scored_by: dict[Source, int] = {}
        self._notes: list[str] = []

    def log(self, line: str) -> None:
        if self._outcome == "running":
            logger.info("[%7.1f s] %s", self._budget.used(), line)

    def note(self, message: str) -> None:
        """Record a message and raise it as a notice, once."""
        if self.add_note(message):
            with suppress(Notice):  # A filter that makes it an error mustn't cost the scores.
                notice(message)

    def add_note(self, message: str) -> bool:
        """Record a message. False if it is there already, or comes too late."""
        with self._lock:
            if is_new := self._outcome == "running" and message not in self._notes:
                self._notes.append(message)
            return is_new

    def publish(self, scores: np.ndarray, sources: np.ndarray, record: EntryRecord) -> None:
        """Replace both files. A row without a finite score gets the median: a neutral rank."""
        known = np.isfinite(scores)
        scores = np.where(known, scores, np.median(scores[known]) if known.any() else 0.0)
        counts = np.bincount(sources, minlength=len(SOURCES))
        name, value = self._columns
        with self._lock:
            if self._outcome != "running":
                return
            if not np.array_equal(scores, self.scores):
                pairs = zip(self._ids, scores.tolist(), strict=True)
                rows = ({name: sample_id, value: score} for sample_id, score in pairs)
                write_table(self._path, {name: str, value: float}, rows, spreadsheet_safe=False)
            self.scores, self._record = scores, deepcopy(record)
            self._scored_by = dict(zip(SOURCES, counts.tolist(), strict=True))
            self._write_record()

    def write_kinds(self, path: Path, kinds: Mapping[str, np.ndarray]) -> None:
        """A table with each kind of signal in a column, for `evaluate`."""
        cells = zip(self._ids, *(values.tolist() for values in kinds.values()), strict=True)
        types = {"sample_id": str} | dict.fromkeys(kinds, float)
        rows = (dict(zip(types, row, strict=True)) for row in cells)
        with self._lock:
            if self._outcome == "running":
                write_table(path, types, rows, spreadsheet_safe=False)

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
            scored_by=self._scored_by,
            **self._record,
            notes=self._notes,
            budget_seconds=self._budget.seconds,
            seconds=round(self._budget.used(), 2),
        )
        write_json(Path(f"{self._path}.run.json"), record)
        return record
