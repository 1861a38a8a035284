"""A tracer that runs the model in chunks of rows, each sized to the time that is left."""

from collections.abc import Iterator, Sequence

import numpy as np

from aftertaste.attacks import Attack, Context
from aftertaste.corpus import SourceFile
from aftertaste.detectors.cost import pass_fraction
from aftertaste.entry.budget import USABLE_FRACTION, Budget, rows_within
from aftertaste.entry.speed import Slowdown, Speed, Timing
from aftertaste.tracing import Needs, Trace, Traced, Tracer
from aftertaste.tracing.models.encoding import ROUND_TRIP_SAMPLE

SAMPLE = SourceFile("sample", ROUND_TRIP_SAMPLE, "Python")
FULL_PASS = Needs()

_MIN_FREE_DISK = 2 << 30
_FIRST_CHUNK_ROWS, _MAX_CHUNK_ROWS, _MAX_CHUNK_SECONDS = 8, 1024, 45.0
# A chunk can't be interrupted, so it must fit even if it takes this many times its estimate.
_WORST_SLOWDOWN = 4
_TRIAL_FRACTION, _MAX_TRIAL_SECONDS = 0.006, 15.0


def trial_seconds(budget: Budget) -> float:
    """Return how long one speed trial should take."""
    return min(_TRIAL_FRACTION * budget.left(), _MAX_TRIAL_SECONDS)


class TimedTracer:
    """A tracer that keeps an estimate of its own speed, and stops when the budget runs out."""

    def __init__(
        self, tracer: Tracer, budget: Budget, speed: Speed, tokens_per_character: float
    ) -> None:
        self.tracer, self.budget = tracer, budget
        self.max_tokens = tracer.max_tokens
        """The most tokens that any pass may read of a file."""
        self._tokens_per_character = tokens_per_character
        self._reset_speed(speed)

    def speed(self, head: bool = True) -> Speed:
        """Return the current speed estimate for full passes, or for early-exit ones."""
        return self._measured.slowed_by(self._slowdown[head].factor)

    def lengths(self, files: Sequence[SourceFile]) -> np.ndarray:
        """Estimate each file's number of tokens. Tokenizing them all could take too long."""
        return np.array([len(file.content) for file in files]) * self._tokens_per_character + 1

    def seconds(self, lengths: np.ndarray, max_tokens: int, needs: Needs = FULL_PASS) -> np.ndarray:
        """Estimate the time of a forward pass for each row, given its length in tokens."""
        fraction = pass_fraction(self.tracer.info, needs)
        return self.speed(needs.head).seconds(np.minimum(lengths, max_tokens), fraction)

    def run(
        self,
        files: Sequence[SourceFile],
        max_tokens: int,
        needs: Needs = FULL_PASS,
        *,
        reserve_seconds: float = 0.0,
        reserve_files: Sequence[SourceFile] = (),
        fallback_tokens: int = 0,
    ) -> Iterator[list[Traced]]:
        """Yield the traces of `files` in order, a chunk at a time, for as long as time allows.

        It stops early enough to leave `reserve_seconds`, time for the same pass over
        `reserve_files`, and time to read `fallback_tokens` of each file that it didn't reach.
        What the caller does with a chunk counts towards the speed estimate.
        """
        lengths, reserve_lengths = self.lengths(files), self.lengths(reserve_files)
        done, limit, fraction = 0, _FIRST_CHUNK_ROWS, pass_fraction(self.tracer.info, needs)
        while done < len(files):
            reserved = reserve_seconds + self.seconds(reserve_lengths, max_tokens, needs).sum()
            if fallback_tokens:
                fallback = self.seconds(lengths[done + 1 :], fallback_tokens, needs)
                reserved += fallback.sum() / USABLE_FRACTION
            costs = self.seconds(lengths[done : done + limit], max_tokens, needs)
            if not (count := _chunk_size(costs, self.budget.left() - reserved)):
                return
            # Stored hidden states can fill the disk, and then the submission couldn't be written.
            self.tracer.store.stop_below(_MIN_FREE_DISK)
            started, tokens_before = self.budget.used(), self.tracer.tokens_run
            rows = []
            for row in self.tracer.traces(files[done : done + count], needs, max_tokens=max_tokens):
                rows.append(row)
                if not self.budget.left():
                    break
            yield rows
            if tokens := self.tracer.tokens_run - tokens_before:
                per_row = self._measured.seconds(np.array(tokens / len(rows)), fraction)
                taken = self.budget.used() - started
                self._slowdown[needs.head].update(len(rows) * float(per_row), taken)
            done, limit = done + len(rows), min(4 * count, _MAX_CHUNK_ROWS)

    def attack_seconds(self, attack: Attack, traces: Sequence[Trace]) -> np.ndarray:
        """Estimate the time of an attack's extra forward passes for each trace."""
        speed, cost = self.speed(), attack.cost
        lengths = np.array([len(trace.sequence) for trace in traces])
        prefix = speed.seconds(np.array(cost.prefix_tokens)) - speed.per_row
        return (cost.passes - 1) * speed.seconds(lengths) + prefix

    def run_attack(
        self, attack: Attack, traces: Sequence[Trace], context: Context
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a slice of `traces` with the attack's scores for it, for as long as time allows."""
        costs = self.attack_seconds(attack, traces) + 1e-6
        slowdown, done, limit = 1.0, 0, 2
        while done < len(traces):
            if not (
                count := _chunk_size(slowdown * costs[done : done + limit], self.budget.left())
            ):
                return
            chunk, started = slice(done, done + count), self.budget.used()
            yield chunk, attack.scores(traces[chunk], context)
            slowdown = max((self.budget.used() - started) / costs[chunk].sum(), 1.0)
            done, limit = done + count, 4 * count

    def measure_speed(
        self, files: Sequence[SourceFile], trials: Sequence[tuple[int, Needs]]
    ) -> None:
        """Time a short pass for each `(max_tokens, needs)`, and refit the speed estimate."""
        timings = [self._time_pass(files, min(n, self.max_tokens), needs) for n, needs in trials]
        if usable := [timing for timing in timings if timing.tokens and timing.seconds]:
            self._reset_speed(Speed.fit(usable), sum(timing.seconds for timing in usable))

    def _time_pass(self, files: Sequence[SourceFile], max_tokens: int, needs: Needs) -> Timing:
        """Time passes over more and more rows, until one lasts a good part of `trial_seconds`."""
        target, timing = trial_seconds(self.budget), Timing(0, 0.0, 0)
        costs = self.seconds(self.lengths(files), max_tokens, needs)
        # With a short budget, two rows may exceed the target, since no rows would show nothing.
        count = max(rows_within(costs, target / 4), rows_within(costs[:2], 6 * target))
        while count > timing.rows and timing.seconds < target / 3 and self.budget.left():
            started, tokens_before = self.budget.used(), self.tracer.tokens_run
            with self.tracer.store.paused():
                traces = self.tracer.traces(files[:count], needs, max_tokens=max_tokens)
                rows = sum(1 for _ in traces)
            taken, tokens = self.budget.used() - started, self.tracer.tokens_run - tokens_before
            timing = Timing(rows, taken, tokens, pass_fraction(self.tracer.info, needs))
            count = min(int(rows * target / max(taken, 1e-6)), len(files), _MAX_CHUNK_ROWS)
        return timing

    def _reset_speed(self, speed: Speed, measured_for: float = 0.1) -> None:
        """Adopt `speed`. The longer it was measured for, the less each later chunk corrects it."""
        self._measured = speed
        self._slowdown = {head: Slowdown(measured_for, measured_for) for head in (False, True)}


def _chunk_size(seconds: np.ndarray, allowance: float) -> int:
    """Return how many rows to run before checking the clock again; 0 if not even one fits."""
    if seconds[0] > allowance:
        return 0
    return max(rows_within(seconds, min(allowance / _WORST_SLOWDOWN, _MAX_CHUNK_SECONDS)), 1)
