"""The model, run in slices that are sized to the time left, within the memory and disk there is."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.entry.budget import Budget, Meter
from aftertaste.entry.planning import CHEAP_DEPTHS, USABLE_SHARE, Planner, Sounding
from aftertaste.errors import notice
from aftertaste.tracing import Needs, Traced, Tracer

LEAST_FREE_DISK = 2 << 30
_MEMORY_SHARE = 0.3
_BYTES_PER_TOKEN = 50
_BYTES_PER_ROW = 3000
_LONGEST_SLICE_SECONDS = 45.0
_SLICE_SHARE = 0.25
_FIRST_SLICE_ROWS = 8
_SOUNDING_SHARE, _LONGEST_SOUNDING_SECONDS = 0.015, 30.0
_DEEP_SOUNDING = 512


@dataclass
class Reader:
    tracer: Tracer
    budget: Budget
    meter: Meter
    tokens_per_character: float
    wanted: Needs = field(default_factory=Needs)
    planner: Planner = field(default_factory=Planner)

    def lengths(self, files: Sequence[SourceFile]) -> np.ndarray:
        """Estimated, since tokenizing everything would take time that may not be there."""
        return np.array([len(file.content) for file in files]) * self.tokens_per_character + 1

    def tokens_left(self, keep_seconds: float = 0.0) -> float:
        return max(self.budget.left() - keep_seconds, 0.0) * self.meter.rate

    def bytes_held(self, lengths: np.ndarray, depth: int) -> np.ndarray:
        """For each row's trace. A layer's pooled states are two float16 vectors."""
        pooled = 4 * self.tracer.info.width * len(self.wanted.layers)
        return np.minimum(lengths, depth) * _BYTES_PER_TOKEN + pooled + _BYTES_PER_ROW

    def read(
        self, files: Sequence[SourceFile], depth: int, keep_seconds: float = 0.0, rest_at: int = 0
    ) -> Iterator[list[Traced]]:
        """The files in order, a slice at a time, until only `keep_seconds` are left.

        A slice is planned to take a quarter of the time left at most, so the model can turn four
        times slower without warning. What the caller does with it is timed along with it.
        With `rest_at`, it stops while the other files can still be read at that lesser depth.
        """
        lengths, done, most = self.lengths(files), 0, _FIRST_SLICE_ROWS
        while done < len(files):
            tokens, ahead = self.tokens_left(keep_seconds), lengths[done : done + most]
            owed = self.planner.cost(lengths[done + 1 :], rest_at) if rest_at else 0
            tokens -= owed / USABLE_SHARE
            if self.planner.cost(ahead[:1], depth) > tokens:
                return
            share = min(_SLICE_SHARE * tokens, _LONGEST_SLICE_SECONDS * self.meter.rate)
            count = max(self.planner.rows_within(ahead, depth, share), 1)
            self._mind_the_disk()
            started, before = self.budget.used(), self.tracer.tokens_run
            rows = []
            for row in self.tracer.traces(
                files[done : done + count], self.wanted, max_tokens=depth
            ):
                rows.append(row)
                if not self.budget.left():
                    break
            yield rows
            if run := self.tracer.tokens_run - before:
                run_cost = run + self.planner.overhead * len(rows)
                self.meter.add(run_cost, self.budget.used() - started)
            done, most = done + len(rows), 4 * count

    def calibrate(self, files: Sequence[SourceFile]) -> None:
        """Tell the cost of a row from that of a token."""
        cap = self.tracer.max_tokens
        shallow = self.sound(files, min(CHEAP_DEPTHS[-1], cap))
        deep = self.sound(files, min(_DEEP_SOUNDING, cap))
        self.planner = Planner.measured(shallow, deep)
        self._restart_meter(shallow, deep)

    def sound(self, files: Sequence[SourceFile], depth: int) -> Sounding:
        """Measure the speed at `depth` before a plan is staked on it, and never from the store."""
        seconds = min(_SOUNDING_SHARE * self.budget.left(), _LONGEST_SOUNDING_SECONDS)
        lengths, tokens = self.lengths(files), seconds * self.meter.rate
        # A short budget may stretch for two rows, since nothing can be learnt from none.
        least = self.planner.rows_within(lengths[:2], depth, 3 * tokens)
        count = max(self.planner.rows_within(lengths, depth, tokens), least)
        started, before = self.budget.used(), self.tracer.tokens_run
        folder, self.tracer.store.folder = self.tracer.store.folder, None
        try:
            rows = sum(map(len, self.read(files[:count], depth)))
        finally:
            self.tracer.store.folder = folder
        sounding = Sounding(rows, self.tracer.tokens_run - before, self.budget.used() - started)
        self._restart_meter(sounding)
        return sounding

    def _restart_meter(self, *soundings: Sounding) -> None:
        if timed := [each for each in soundings if each.tokens]:
            tokens = sum(each.tokens + self.planner.overhead * each.rows for each in timed)
            self.meter = Meter(tokens, sum(each.seconds for each in timed))

    def _mind_the_disk(self) -> None:
        """Pooled states can fill a disk, and then the submission couldn't be written either."""
        store = self.tracer.store
        if store.folder and shutil.disk_usage(store.folder).free < LEAST_FREE_DISK:
            notice(f"The disk under {store.folder} is nearly full, so no more traces are stored.")
            store.folder = None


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
