"""The state that the stages work on, and the one score for each row that it adds up to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from aftertaste.attacks import label_free
from aftertaste.corpus import SourceFile
from aftertaste.entry.inputs import RunSettings
from aftertaste.entry.labels import ModelFit, TextFit
from aftertaste.entry.planning import Budget, Timing
from aftertaste.entry.submission import SOURCES, EntryRecord, Resource, Source, SubmissionWriter
from aftertaste.entry.timed_tracer import TimedTracer, TraceSize
from aftertaste.errors import first_line, notice
from aftertaste.stats.linear import normal_scores
from aftertaste.tracing import Traced

ASSUMED_SEPARATION = 0.5
"""Log-odds for one standard deviation of the label-free score, when no labels can tell. It is the
right weight for a score with an AUC of 0.64, a little above Loss in the first competition."""
FEWEST_PAIRS = 30
"""The rows that two passes must share for one's scores to be put on the other's scale."""

_ROWS_SCORED_AT_ONCE = 512
_SHARE_FOR_WRITING = 0.02


class RowScores:
    """What is known of each test row so far. A missing score is NaN."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self.files = files
        order = np.random.default_rng(0).permutation(len(files))
        self.order = np.array([i for i in order if not files[i].problem], int)
        """The rows that can be scored, shuffled, so that any first few are a fair sample."""
        self.read_to = np.zeros(len(files), int)
        """The `max_tokens` of the last pass that read each row."""
        self.whole_at = np.full(len(files), np.inf)
        """The `max_tokens` of a pass that read all of it."""
        self.problems = {i: file.problem for i, file in enumerate(files) if file.problem}
        self.label_free: dict[int, np.ndarray] = {}
        """The label-free scores of each `max_tokens`."""
        self.traces: dict[int, Traced] | None = None
        """None unless a detector may yet need them."""
        self.text_odds: np.ndarray | None = None
        """None if the text stays out of the score."""
        self.fit: ModelFit | None = None
        self.fitted, self.with_extra_passes = self._blank(), self._blank()

    def at(self, indices: np.ndarray) -> list[SourceFile]:
        return [self.files[i] for i in indices]

    def unfinished(self) -> np.ndarray:
        """The rows that a longer read could add to."""
        return self.order[np.isinf(self.whole_at[self.order])]

    def unread(self) -> np.ndarray:
        return np.array([i for i in self.order if not (self.read_to[i] or i in self.problems)], int)

    def add(
        self, indices: Sequence[int], rows: Sequence[Traced], max_tokens: int, fallback: int = 0
    ) -> None:
        """Take in a slice of a pass. `fallback` is a lesser `max_tokens` that others may get."""
        shorter = self.label_free.setdefault(fallback, self._blank()) if fallback else None
        scores = self.label_free.setdefault(max_tokens, self._blank())
        for i, row in zip(indices, rows, strict=True):
            if row.trace is None:
                self.problems[i] = row.status
                continue
            self.problems.pop(i, None)
            scores[i], self.read_to[i] = label_free(row.trace), max_tokens
            if shorter is not None:
                shorter[i] = label_free(row.trace.first(fallback))
            if not row.trace.truncated:
                self.whole_at[i] = max_tokens
            if self.traces is not None:
                self.traces[i] = row
        self._apply_fit(indices)

    def use(self, fit: ModelFit) -> None:
        self.fit, self.fitted = fit, self._blank()
        self._apply_fit(self.order.tolist())

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best score, and its source's index in `SOURCES`."""
        scores, sources = self._blank(), np.zeros(len(self.files), int)

        def prefer(values: np.ndarray, source: Source) -> None:
            known = np.isfinite(values)
            scores[known], sources[known] = values[known], SOURCES.index(source)

        if self.text_odds is not None:
            prefer(self.text_odds, "text_only")
        if self.fit:
            for n in sorted(self.label_free.keys() & self.fit.short_weights.keys()):
                prefer(self.fit.short_log_odds(self.label_free[n], n), "shallow_fit")
            prefer(self.fitted, "detector" if self.fit.detector else "label_free")
            prefer(self.with_extra_passes, "extra_passes")
        elif self.label_free:
            merged = on_one_scale(self.label_free, self.whole_at)
            if self.text_odds is not None:
                merged = ASSUMED_SEPARATION * normal_scores(merged) + self.text_odds
            prefer(merged, "label_free")
        return scores, sources

    def _apply_fit(self, indices: Sequence[int]) -> None:
        if not (self.fit and self.traces):
            return
        is_ready = (self.read_to == self.fit.max_tokens) | np.isfinite(self.whole_at)
        ready = [i for i in indices if is_ready[i]]
        for start in range(0, len(ready), _ROWS_SCORED_AT_ONCE):
            some = ready[start : start + _ROWS_SCORED_AT_ONCE]
            try:
                self.fitted[some] = self.fit.log_odds([self.traces[i] for i in some], some)
            except Exception as error:  # It mustn't end the pass: these rows have a label-free fit.
                notice(f"The detector failed, so some rows go without it: {first_line(error)}.")

    def _blank(self) -> np.ndarray:
        return np.full(len(self.files), np.nan)


def on_one_scale(scores: Mapping[int, np.ndarray], whole_at: np.ndarray) -> np.ndarray:
    """One score for each row, from those of each `max_tokens`, which are NaN where it didn't reach.

    A pass takes its rows in random order, so those that it reached show what a short read says
    about the long one. The others get that expectation, which also pulls noisy scores out of the
    top ranks. A row that ended within `whole_at` tokens has nothing more to show.
    """
    first, *longer = sorted(scores)
    merged = scores[first].copy()
    for max_tokens in longer:
        new = scores[max_tokens]
        read, earlier = np.isfinite(new), np.isfinite(merged)
        pairs, behind = read & earlier, earlier & ~read & (whole_at >= max_tokens)
        if behind.any():
            if pairs.sum() < min(FEWEST_PAIRS, behind.sum()):
                continue
            ranks = normal_scores(np.where(pairs | behind, merged, np.nan))
            merged[behind] = _regressed(ranks[pairs], new[pairs], ranks[behind])
        merged[read] = new[read]
    return merged


def _regressed(known: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The `values` to expect at `asked`. The slope stays above 0, so their order is kept."""
    values = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    # The 1 keeps a handful of pairs from giving a wild slope.
    slope = (known - known.mean()) @ values / (len(known) * known.var() + 1)
    return values.mean() + max(slope, 1e-3 * values.std()) * (asked - known.mean())


@dataclass
class LabelledRows:
    """The labelled rows on their way through the model, all at one `max_tokens`."""

    text: TextFit
    lengths: np.ndarray
    trace_size: TraceSize
    max_tokens: int = 0
    tried: int = 0
    """How many of `text.files` have been through the model."""
    traced: dict[int, Traced] = field(default_factory=dict)
    """Those that gave a trace, by their index in `text.files`."""
    passed_check: bool = False
    last_fit: Timing | None = None

    @property
    def rows(self) -> list[Traced]:
        return list(self.traced.values())

    @property
    def margins(self) -> np.ndarray:
        return self.text.margins[list(self.traced)]


@dataclass
class RunState:
    """All that a run knows. Only the stages change it, and all in one thread."""

    settings: RunSettings
    budget: Budget
    writer: SubmissionWriter
    record: EntryRecord
    test: RowScores
    text: TextFit | None = None
    """None without labels that are of use for these test rows."""
    labelled: LabelledRows | None = None
    """None unless a detector may be fitted."""
    max_tokens: int = 0
    """That of the longest pass over the test rows so far."""
    model: TimedTracer = field(init=False)
    """There once the preflight has passed."""
    cleanup: ExitStack = field(default_factory=ExitStack)
    next_publish: float = 0.0

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started, timings = self.budget.used(), self.record["timings"]
        try:
            yield
        finally:
            timings[phase] = round(timings.get(phase, 0) + self.budget.used() - started, 2)

    def publish(self) -> None:
        started, test = self.budget.used(), self.test
        names = {-1: "whole", 0: "unread"}
        reads = Counter(np.where(np.isinf(test.whole_at), test.read_to, -1).tolist())
        self.record["read"] = {names.get(n, str(n)): rows for n, rows in sorted(reads.items())}
        self.record["problems"] = dict(Counter(test.problems.values()).most_common(20))
        self.record["declared_resources"] = self._resources_in_use()
        self.writer.publish(*test.best(), self.record)
        self.next_publish = started + (self.budget.used() - started) / _SHARE_FOR_WRITING

    def publish_if_due(self) -> None:
        """Publish within a stage, as often as a small share of the time pays for."""
        if self.budget.used() >= self.next_publish:
            self.publish()

    def _resources_in_use(self) -> dict[str, Resource]:
        """The rules ask for every classifier that labels went into to be declared."""
        used: dict[str, Resource] = {}
        if self.text and self.test.text_odds is not None:
            used["text_classifier"] = {"labelled_rows": len(self.text.files)}
        if (fit := self.test.fit) and fit.detector and np.isfinite(self.test.fitted).any():
            used["detector"] = {"labelled_rows": fit.validation["rows"]}
        return used
