"""All that is known of each test row so far, and the one score that it adds up to."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from aftertaste.attacks import label_free
from aftertaste.corpus import SourceFile
from aftertaste.entry.journal import SOURCES
from aftertaste.entry.lesson import Lesson
from aftertaste.entry.scales import bridged, normal_scores
from aftertaste.errors import first_line, notice
from aftertaste.tracing import Traced

ASSUMED_SEPARATION = 0.5
"""Log-odds for one standard deviation of the label-free score, when no labels can tell. It is the
right weight for a score with an AUC of 0.64, a little above Loss in the first competition."""

_ROWS_SCORED_AT_ONCE = 512


class Evidence:
    def __init__(self, files: Sequence[SourceFile]) -> None:
        self.files = files
        order = np.random.default_rng(0).permutation(len(files))
        self.order = np.array([i for i in order if not files[i].problem], int)
        """The rows that can be scored, shuffled, so that any first few are a fair sample."""
        self.depths = np.zeros(len(files), int)
        self.whole_at = np.full(len(files), np.inf)
        self.problems = {i: file.problem for i, file in enumerate(files) if file.problem}
        self.label_free: dict[int, np.ndarray] = {}
        self.keeps_traces = False
        self.rows: dict[int, Traced] = {}
        self.text_odds: np.ndarray | None = None
        self.lesson: Lesson | None = None
        self.fitted, self.refined = self._blank(), self._blank()
        """Log-odds from the detector, and from the detector with extra passes."""

    def unfinished(self) -> np.ndarray:
        """The rows that a deeper read could add to."""
        return self.order[np.isinf(self.whole_at[self.order])]

    def unread(self) -> np.ndarray:
        return np.array([i for i in self.order if not (self.depths[i] or i in self.problems)], int)

    def accept(
        self, places: Sequence[int], rows: Sequence[Traced], depth: int, also_at: int = 0
    ) -> None:
        """`also_at` is a lesser depth at which other rows may yet be read."""
        lesser = self.label_free.setdefault(also_at, self._blank()) if also_at else None
        scores = self.label_free.setdefault(depth, self._blank())
        for place, row in zip(places, rows, strict=True):
            if row.trace is None:
                self.problems[place] = row.status
                continue
            self.problems.pop(place, None)
            scores[place], self.depths[place] = label_free(row.trace), depth
            if lesser is not None:
                lesser[place] = label_free(row.trace.first(also_at))
            if not row.trace.truncated:
                self.whole_at[place] = depth
            if self.keeps_traces:
                self.rows[place] = row
        if self.lesson:
            self._apply(self.lesson, places)

    def learn(self, lesson: Lesson) -> None:
        self.lesson, self.fitted = lesson, self._blank()
        self._apply(lesson, list(self.rows))

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, NaN if it has none, and its source's place in `SOURCES`."""
        scores, sources = self._blank(), np.zeros(len(self.files), int)

        def prefer(values: np.ndarray, source: str) -> None:
            known = np.isfinite(values)
            scores[known], sources[known] = values[known], SOURCES.index(source)

        if self.text_odds is not None:
            prefer(self.text_odds, "text_only")
        if self.lesson:
            for depth in sorted(self.label_free.keys() & self.lesson.shallow.keys()):
                prefer(self.lesson.shallow_odds(self.label_free[depth], depth), "shallow_fit")
            prefer(self.fitted, "detector")
            prefer(self.refined, "extra_passes")
        elif self.label_free:
            merged = bridged(self.label_free, self.whole_at)
            if self.text_odds is not None:
                merged = ASSUMED_SEPARATION * normal_scores(merged) + self.text_odds
            prefer(merged, "label_free")
        return scores, sources

    def summary(self) -> dict[str, Any]:
        depths = np.where(np.isinf(self.whole_at), self.depths, -1)
        names = {-1: "whole", 0: "unread"}
        return {
            "read": {names.get(d, str(d)): n for d, n in sorted(Counter(depths.tolist()).items())},
            "problems": dict(Counter(self.problems.values()).most_common(20)),
        }

    def _apply(self, lesson: Lesson, places: Sequence[int]) -> None:
        ready = [i for i in places if self.depths[i] == lesson.depth or self.whole_at[i] < np.inf]
        for start in range(0, len(ready), _ROWS_SCORED_AT_ONCE):
            some = ready[start : start + _ROWS_SCORED_AT_ONCE]
            try:
                self.fitted[some] = lesson.odds([self.rows[i] for i in some], some)
            except Exception as error:  # It mustn't end the pass: these rows have a `shallow` fit.
                notice(f"The detector failed, so some rows go without it: {first_line(error)}.")

    def _blank(self) -> np.ndarray:
        return np.full(len(self.files), np.nan)
