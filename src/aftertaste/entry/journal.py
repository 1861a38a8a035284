"""What the entry shows of itself: the submission, the record beside it, and the log."""

import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from aftertaste.corpus import write_table
from aftertaste.entry.budget import Budget
from aftertaste.errors import Notice, notice
from aftertaste.outputs import write_json
from aftertaste.record import run_record

SOURCES = ("neutral", "text_only", "label_free", "shallow_fit", "detector", "extra_passes")
"""What a row's score rests on, from the least evidence to the most."""


class Journal:
    """Once it is closed, nothing is written, whatever a thread that was cut off goes on to do."""

    def __init__(
        self,
        path: Path,
        ids: Sequence[str],
        columns: Sequence[str],
        budget: Budget,
        shown: bool,
    ) -> None:
        self.path, self.record_path = path, Path(f"{path}.run.json")
        self.scores = np.zeros(len(ids))
        self._ids, self._columns, self._budget, self._shown = ids, columns, budget, shown
        self._lock = threading.RLock()
        self._closed = False
        self._facts: dict[str, Any] = {
            "outcome": "running",
            "rows": len(ids),
            "scored_by": {},
            "model": None,
            "preflight": [],
            "labels": None,
            "checks": {},
            "passes": [],
            "extra_passes": [],
            "validation": None,
            "declared_resources": {},
            "timings": {"start_up": round(budget.used(), 2)},
            "notes": [],
        }

    def set(self, **facts: Any) -> None:
        with self._lock:
            self._facts.update(facts)

    def put(self, section: str, name: str, value: Any) -> None:
        with self._lock:
            self._facts[section] = {**(self._facts[section] or {}), name: value}

    def add(self, section: str, item: Any) -> None:
        with self._lock:
            if item not in self._facts[section]:
                self._facts[section].append(item)

    def get(self, section: str) -> Any:
        with self._lock:
            return deepcopy(self._facts[section])

    def say(self, line: str) -> None:
        if self._shown and not self._closed:
            print(f"[{self._budget.used():7.1f} s] {line}", file=sys.stderr, flush=True)

    def note(self, message: str) -> None:
        if not self._closed and message not in self.get("notes"):
            self.add("notes", message)
            self.say(f"note: {message}")

    def passed(self, split: str, rows: int, depth: int, seconds: float) -> None:
        self.add(
            "passes", {"of": split, "rows": rows, "depth": depth, "seconds": round(seconds, 2)}
        )
        self.say(f"Read {rows:,} {split} rows, up to {depth:,} tokens each, in {seconds:.1f} s.")

    def declare(self, resource: str, labelled_rows: int) -> None:
        """The rules ask for every classifier that labels went into to be declared."""
        self.put("declared_resources", resource, {"labelled_rows": labelled_rows})

    @contextmanager
    def keeping_notices(self) -> Iterator[None]:
        """Notices from the layers below, in any thread, become notes.

        The record gets them whatever the caller's warning filters say. Without a log to show them
        in, they are raised at the end.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("always", Notice)
            show = warnings.showwarning

            def keep(message: Any, category: type[Warning], *rest: Any, **named: Any) -> None:
                if issubclass(category, Notice):
                    self.note(str(message))
                else:
                    show(message, category, *rest, **named)

            warnings.showwarning = keep
            yield
        for message in [] if self._shown else self.get("notes"):
            notice(message)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = self._budget.used()
        try:
            yield
        finally:
            seconds = self.get("timings").get(phase, 0) + self._budget.used() - started
            self.put("timings", phase, round(seconds, 2))

    def publish(self, scores: np.ndarray, sources: np.ndarray) -> None:
        """Replace both files. A row without a finite score gets the median: a neutral rank."""
        known = np.isfinite(scores)
        scores = np.where(known, scores, np.median(scores[known]) if known.any() else 0.0)
        counts = np.bincount(np.where(known, sources, 0), minlength=len(SOURCES))
        name, value = self._columns
        with self._lock:
            if self._closed:
                return
            rows = ({name: i, value: s} for i, s in zip(self._ids, scores.tolist(), strict=True))
            write_table(self.path, {name: str, value: float}, rows, spreadsheet_safe=False)
            self.scores = scores
            self.set(scored_by=dict(zip(SOURCES, counts.tolist(), strict=True)))
            self._write_record()

    def close(self, outcome: str) -> dict[str, Any]:
        with self._lock:
            self._closed = True
            self.set(outcome=outcome)
            return self._write_record()

    def _write_record(self) -> dict[str, Any]:
        record = run_record(
            "entry run",
            **deepcopy(self._facts),
            budget_seconds=self._budget.seconds,
            seconds=round(self._budget.used(), 2),
        )
        write_json(self.record_path, record)
        return record
