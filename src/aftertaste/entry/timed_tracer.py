"""The model, run in slices that are sized to the time left."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from aftertaste.attacks import Attack, Context
from aftertaste.commands.fit import pass_cost
from aftertaste.corpus import SourceFile
from aftertaste.entry.budget import (
    USABLE_SHARE,
    Budget,
    Slowness,
    Speed,
    Timing,
    rows_within,
    slice_rows,
)
from aftertaste.tracing import Needs, Trace, Traced, Tracer
from aftertaste.tracing.models.encoding import ROUND_TRIP_SAMPLE

SAMPLE = SourceFile("sample", ROUND_TRIP_SAMPLE, "Python")
FULL = Needs()

_LEAST_FREE_DISK = 2 << 30
_FIRST_SLICE_ROWS, _MOST_SLICE_ROWS = 8, 1024
_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.006, 15.0


def trial_seconds(budget: Budget) -> float:
    """How long one measurement of the speed should take."""
    return min(_TRIAL_SHARE * budget.left(), _LONGEST_TRIAL_SECONDS)


@dataclass
class TimedTracer:
    """A tracer that measures its own speed, and stops when the budget says so."""

    tracer: Tracer
    budget: Budget
    measured: Speed
    tokens_per_character: float
    slowness: dict[bool, Slowness] = field(init=False)
    """How reads have gone since `measured`, with the head and without."""

    def __post_init__(self) -> None:
        self.context = Context(self.tracer)
        self.cap = self.tracer.max_tokens
        self._use(self.measured)

    def speed(self, head: bool = True) -> Speed:
        return self.measured.slowed(self.slowness[head].factor)

    def lengths(self, files: Sequence[SourceFile]) -> np.ndarray:
        """Estimated, since tokenizing everything would take time that may not be there."""
        return np.array([len(file.content) for file in files]) * self.tokens_per_character + 1

    def seconds(self, lengths: np.ndarray, max_tokens: int, needs: Needs = FULL) -> np.ndarray:
        """For each row."""
        share = pass_cost(self.tracer.info, needs)
        return self.speed(needs.head).seconds(np.minimum(lengths, max_tokens), share)

    def read(
        self,
        files: Sequence[SourceFile],
        max_tokens: int,
        needs: Needs = FULL,
        *,
        keep_seconds: float = 0.0,
        then: Sequence[SourceFile] = (),
        fallback: int = 0,
    ) -> Iterator[list[Traced]]:
        """The files in order, a slice at a time, until only `keep_seconds` are left.

        What the caller does with a slice is timed along with it. It stops while the same read of
        the files in `then` is still paid for, and a read of `fallback` tokens of each other file.
        """
        lengths, later = self.lengths(files), self.lengths(then)
        done, most, share = 0, _FIRST_SLICE_ROWS, pass_cost(self.tracer.info, needs)
        while done < len(files):
            owed = self.seconds(later, max_tokens, needs).sum()
            if fallback:
                owed += self.seconds(lengths[done + 1 :], fallback, needs).sum() / USABLE_SHARE
            costs = self.seconds(lengths[done : done + most], max_tokens, needs)
            if not (count := slice_rows(costs, self.budget.left() - keep_seconds - owed)):
                return
            # Pooled states can fill a disk, and then the submission couldn't be written either.
            self.tracer.store.stop_below(_LEAST_FREE_DISK)
            started, before = self.budget.used(), self.tracer.tokens_run
            rows = []
            for row in self.tracer.traces(files[done : done + count], needs, max_tokens=max_tokens):
                rows.append(row)
                if not self.budget.left():
                    break
            yield rows
            if tokens := self.tracer.tokens_run - before:
                expected = len(rows) * self.measured.seconds(np.array(tokens / len(rows)), share)
                self.slowness[needs.head].add(float(expected), self.budget.used() - started)
            done, most = done + len(rows), min(4 * count, _MOST_SLICE_ROWS)

    def attack_seconds(self, attack: Attack, lengths: np.ndarray) -> np.ndarray:
        """For each row, beyond the pass that gave its trace."""
        speed, cost = self.speed(), attack.cost
        prefix = speed.seconds(np.array(cost.prefix_tokens)) - speed.per_row
        return (cost.passes - 1) * speed.seconds(lengths) + prefix

    def attack(self, attack: Attack, traces: Sequence[Trace]) -> Iterator[tuple[slice, np.ndarray]]:
        """An attack's scores, a slice at a time at its own speed, while time is left."""
        costs = self.attack_seconds(attack, np.array([len(t.sequence) for t in traces])) + 1e-6
        slowness, done, most = 1.0, 0, 2
        while done < len(traces):
            if not (count := slice_rows(slowness * costs[done : done + most], self.budget.left())):
                return
            span, started = slice(done, done + count), self.budget.used()
            yield span, attack.scores(traces[span], self.context)
            slowness = max((self.budget.used() - started) / costs[span].sum(), 1.0)
            done, most = done + count, 4 * count

    def measure_speed(
        self, files: Sequence[SourceFile], trials: Sequence[tuple[int, Needs]]
    ) -> None:
        """Time a few reads, each of some `max_tokens`, before a plan is staked on the speed."""
        timings = [self._timed(files, min(tokens, self.cap), needs) for tokens, needs in trials]
        if usable := [each for each in timings if each.tokens and each.seconds]:
            self._use(Speed.measured(usable), sum(each.seconds for each in usable))

    def _timed(self, files: Sequence[SourceFile], max_tokens: int, needs: Needs) -> Timing:
        seconds = trial_seconds(self.budget)
        lengths, timing = self.lengths(files), Timing(0, 0.0, 0)
        costs = self.seconds(lengths, max_tokens, needs)
        # A short budget may stretch for two rows, since nothing can be learnt from none.
        count = max(rows_within(costs, seconds / 4), rows_within(costs[:2], 6 * seconds))
        while count > timing.rows and timing.seconds < seconds / 3 and self.budget.left():
            started, before = self.budget.used(), self.tracer.tokens_run
            with self.tracer.store.paused():
                rows = sum(
                    1 for _ in self.tracer.traces(files[:count], needs, max_tokens=max_tokens)
                )
            taken, tokens = self.budget.used() - started, self.tracer.tokens_run - before
            timing = Timing(rows, taken, tokens, pass_cost(self.tracer.info, needs))
            count = min(int(rows * seconds / max(taken, 1e-6)), len(files), _MOST_SLICE_ROWS)
        return timing

    def _use(self, speed: Speed, seconds: float = 0.1) -> None:
        """`seconds` is how long it was measured for, and so how soon it gives way."""
        self.measured = speed
        self.slowness = {head: Slowness(seconds, seconds) for head in (False, True)}
