"""The model, run in slices that are sized to the time left, within the memory and disk there is."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from aftertaste.attacks import Attack, Context
from aftertaste.corpus import SourceFile
from aftertaste.entry.planning import (
    CHEAP_READS,
    USABLE_SHARE,
    Budget,
    Planner,
    Throughput,
    Timing,
    rows_within,
    slice_rows,
)
from aftertaste.errors import AftertasteError
from aftertaste.tracing import Needs, Trace, Traced, Tracer
from aftertaste.tracing.encoding import ROUND_TRIP_SAMPLE

SAMPLE = SourceFile("sample", ROUND_TRIP_SAMPLE, "Python")

_LEAST_FREE_DISK = 2 << 30
_MEMORY_SHARE = 0.3
_BYTES_PER_ARRAY = 200
_FIRST_SLICE_ROWS = 8
_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.015, 30.0
_LONG_TRIAL_TOKENS = 512


@dataclass(frozen=True)
class TraceSize:
    """The bytes that a trace takes in memory."""

    per_token: float
    per_layer: int
    """For each layer's pooled states."""
    per_row: float
    """For all else, such as per-layer statistics."""

    @classmethod
    def measured(cls, tracer: Tracer, needs: Needs) -> "TraceSize":
        """From two real traces of different lengths, so that it holds for any statistics."""
        with tracer.store.paused():
            rows = [row for n in (4, 8) for row in tracer.traces([SAMPLE], needs, max_tokens=n)]
        short, long = (row.trace for row in rows)
        if short is None or long is None:
            raise AftertasteError(f"The model doesn't give what it reads ({rows[1].status}).")
        added = max(len(long.sequence) - len(short.sequence), 1)
        per_token = (_unpooled_bytes(long) - _unpooled_bytes(short)) / added
        per_layer = max((a.nbytes + _BYTES_PER_ARRAY for a in long.pooled.values()), default=0)
        return cls(per_token, per_layer, _unpooled_bytes(long) - per_token * len(long.sequence))

    def of(self, lengths: np.ndarray, max_tokens: int, needs: Needs) -> np.ndarray:
        """For each row."""
        fixed = self.per_row + self.per_layer * len(needs.layers)
        return np.minimum(lengths, max_tokens) * self.per_token + fixed


def _unpooled_bytes(trace: Trace) -> int:
    held = (*vars(trace).values(), *trace.extra.values())
    return len(trace.text) + sum(
        each.nbytes + _BYTES_PER_ARRAY for each in held if isinstance(each, np.ndarray)
    )


def memory_for_traces() -> float:
    """Bytes. The rest is for the model, the tables, and the copies that fitting makes."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    # A container sees its host's memory, but is killed at a limit of its own.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int((Path("/sys/fs/cgroup") / name).read_text()))
    return _MEMORY_SHARE * min(limits, default=16 << 30)


@dataclass
class TimedTracer:
    """A tracer that measures its own speed, and stops when the budget says so."""

    tracer: Tracer
    budget: Budget
    throughput: Throughput
    tokens_per_character: float
    needs: Needs = field(default_factory=Needs)
    planner: Planner = field(default_factory=Planner)

    def __post_init__(self) -> None:
        self.context = Context(self.tracer)
        self.cap = self.tracer.max_tokens

    def lengths(self, files: Sequence[SourceFile]) -> np.ndarray:
        """Estimated, since tokenizing everything would take time that may not be there."""
        return np.array([len(file.content) for file in files]) * self.tokens_per_character + 1

    def allowance(self, keep_seconds: float = 0.0) -> float:
        return max(self.budget.left() - keep_seconds, 0.0) * self.throughput.rate

    def read(
        self,
        files: Sequence[SourceFile],
        max_tokens: int,
        *,
        keep_seconds: float = 0.0,
        fallback: int = 0,
    ) -> Iterator[list[Traced]]:
        """The files in order, a slice at a time, until only `keep_seconds` are left.

        What the caller does with a slice is timed along with it. With a `fallback`, it stops while
        that many tokens can still be read of each other file.
        """
        lengths, done, most = self.lengths(files), 0, _FIRST_SLICE_ROWS
        while done < len(files):
            owed = self.planner.cost(lengths[done + 1 :], fallback) if fallback else 0
            allowance = self.allowance(keep_seconds) - owed / USABLE_SHARE
            costs = self.planner.costs(lengths[done : done + most], max_tokens)
            if not (count := slice_rows(costs, allowance, self.throughput.rate)):
                return
            # Pooled states can fill a disk, and then the submission couldn't be written either.
            self.tracer.store.stop_below(_LEAST_FREE_DISK)
            started, before = self.budget.used(), self.tracer.tokens_run
            rows, some = [], files[done : done + count]
            for row in self.tracer.traces(some, self.needs, max_tokens=max_tokens):
                rows.append(row)
                if not self.budget.left():
                    break
            yield rows
            if tokens := self.tracer.tokens_run - before:
                cost = tokens + self.planner.overhead * len(rows)
                self.throughput.add(cost, self.budget.used() - started)
            done, most = done + len(rows), 4 * count

    def attack_costs(self, attack: Attack, traces: Sequence[Trace]) -> np.ndarray:
        lengths = np.array([len(trace.sequence) for trace in traces])
        return attack.cost.extra_tokens(lengths + self.planner.overhead)

    def attack(self, attack: Attack, traces: Sequence[Trace]) -> Iterator[tuple[slice, np.ndarray]]:
        """An attack's scores, a slice at a time at its own speed, while time is left."""
        costs, rate, done, most = self.attack_costs(attack, traces), self.throughput.rate, 0, 2
        while done < len(traces):
            if not (
                count := slice_rows(costs[done : done + most], rate * self.budget.left(), rate)
            ):
                return
            span, started = slice(done, done + count), self.budget.used()
            yield span, attack.scores(traces[span], self.context)
            seconds = max(self.budget.used() - started, 1e-9)
            rate = min(costs[span].sum() / seconds, self.throughput.rate)
            done, most = done + count, 4 * count

    def measure_overhead(self, files: Sequence[SourceFile]) -> None:
        """Tell the cost of a row from that of a token."""
        short = self.time_read(files, min(CHEAP_READS[-1], self.cap))
        long = self.time_read(files, min(_LONG_TRIAL_TOKENS, self.cap))
        self.planner = Planner.measured(short, long)
        self._set_throughput(short, long)

    def time_read(self, files: Sequence[SourceFile], max_tokens: int) -> Timing:
        """Measure the speed at `max_tokens` on a few files, before a plan is staked on it."""
        seconds = min(_TRIAL_SHARE * self.budget.left(), _LONGEST_TRIAL_SECONDS)
        costs = self.planner.costs(self.lengths(files), max_tokens)
        allowance = seconds * self.throughput.rate
        # A short budget may stretch for two rows, since nothing can be learnt from none.
        count = max(rows_within(costs, allowance), rows_within(costs[:2], 3 * allowance))
        started, before = self.budget.used(), self.tracer.tokens_run
        with self.tracer.store.paused():
            rows = sum(map(len, self.read(files[:count], max_tokens)))
        timing = Timing(rows, self.budget.used() - started, self.tracer.tokens_run - before)
        self._set_throughput(timing)
        return timing

    def _set_throughput(self, *timings: Timing) -> None:
        if timed := [each for each in timings if each.tokens]:
            tokens = sum(each.tokens + self.planner.overhead * each.rows for each in timed)
            self.throughput = Throughput(tokens, sum(each.seconds for each in timed))
