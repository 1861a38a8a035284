"""Passes of a model over test rows and labelled rows, each logged and recorded."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import psutil

from aftertaste._util.errors import first_line
from aftertaste.attacks import Context
from aftertaste.detectors import Detector
from aftertaste.entry.state import RunState, Scorer
from aftertaste.entry.timed_tracer import FULL, TimedTracer
from aftertaste.tracing import Needs, Trace, Traced

MEMORY_SHARE = 0.3
"""Of the memory that is free, for a fit, and again for the traces that attacks read."""
DISK_SHARE = 0.7

_SECONDS_BETWEEN_LOG_LINES = 60
_ROWS_SCORED_AT_ONCE = 128


def free_memory() -> float:
    """Bytes. A container sees its host's memory, but is killed at a limit of its own."""
    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int((Path("/sys/fs/cgroup") / name).read_text()))
    return min(limits)


def scratch_bytes() -> float:
    """What a fit's temporary files may take."""
    return DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free


def scorer_of(detector: Detector, context: Context) -> Scorer:
    return lambda rows: detector.score(rows, context)[:, 0]


def full_pass(
    run: RunState, indices: np.ndarray, max_tokens: int, needs: Needs = FULL, fallback: int = 0
) -> None:
    """Read test rows through the head, for the label-free score and the waiting scorers."""
    scorers, run.scorers = run.scorers, {}
    room = MEMORY_SHARE * free_memory() if run.labelled_traces or run.carried else 0
    for some, rows in _test_slices(run, run.model, indices, max_tokens, needs, scorers, fallback):
        run.test.add(some.tolist(), rows, max_tokens, fallback)
        for index, row in zip(some.tolist(), rows, strict=True):
            if row.trace and room > 0:
                run.test_traces[index] = kept = for_attacks(run, row.trace)
                room -= size_of(kept)


def probe_pass(
    run: RunState, model: TimedTracer, max_tokens: int, needs: Needs, scorers: dict[str, Scorer]
) -> None:
    """Read every test row for `scorers` alone."""
    for some, _ in _test_slices(run, model, run.test.order, max_tokens, needs, scorers):
        run.test.probed[some] = True


def labelled_pass(
    run: RunState, count: int, max_tokens: int, needs: Needs, keep_seconds: float
) -> Iterator[Traced]:
    """Up to `count` labelled rows. It stops while the test rows can still get the same read."""
    files, test = run.labelled[:count], run.test.at(run.test.order)
    slices = run.model.read(files, max_tokens, needs, keep_seconds=keep_seconds, then=test)
    for rows in _logged(run, run.model, slices, "labelled", len(files), max_tokens, needs):
        yield from rows


def for_attacks(run: RunState, trace: Trace) -> Trace:
    """The trace without the wide states that only probes read."""
    needs = Needs.of(attack.needs for attack in run.settings.attacks.values())
    names = {output.name for output in needs.outputs(run.model.tracer.info.depth)}
    pooled = {layer: states for layer, states in trace.pooled.items() if layer in needs.layers}
    return replace(trace, pooled=pooled, extra={n: a for n, a in trace.extra.items() if n in names})


def size_of(trace: Trace) -> int:
    held = (*vars(trace).values(), *trace.extra.values(), *trace.pooled.values())
    return len(trace.text) + sum(a.nbytes + 200 for a in held if isinstance(a, np.ndarray))


def _test_slices(
    run: RunState,
    model: TimedTracer,
    indices: np.ndarray,
    max_tokens: int,
    needs: Needs,
    scorers: dict[str, Scorer],
    fallback: int = 0,
) -> Iterator[tuple[np.ndarray, list[Traced]]]:
    slices = model.read(run.test.at(indices), max_tokens, needs, fallback=fallback)
    done = 0
    for rows in _logged(run, model, slices, "test", len(indices), max_tokens, needs):
        some, done = indices[done : done + len(rows)], done + len(rows)
        traced = {i: row for i, row in zip(some.tolist(), rows, strict=True) if row.trace}
        for name in list(scorers):
            try:
                _fill(run.signals[name].test, scorers[name], traced)
            except Exception as error:  # It mustn't end the pass: the rows have other signals.
                run.writer.note(f"{name} failed, so some rows go without it: {first_line(error)}.")
                del scorers[name]
        yield some, rows
        run.publish_if_due()


def _fill(values: np.ndarray, scorer: Scorer, rows: Mapping[int, Traced]) -> None:
    """A value that is there already is a held-out one, for a row that the signal was fitted on."""
    wanted = [index for index in rows if np.isnan(values[index])]
    for start in range(0, len(wanted), _ROWS_SCORED_AT_ONCE):
        some = wanted[start : start + _ROWS_SCORED_AT_ONCE]
        values[some] = scorer([rows[index] for index in some])


def _logged(
    run: RunState,
    model: TimedTracer,
    slices: Iterator[list[Traced]],
    split: Literal["test", "labelled"],
    count: int,
    max_tokens: int,
    needs: Needs,
) -> Iterator[list[Traced]]:
    tracer, done = model.tracer, 0
    started = logged = run.budget.used()
    before, depth = tracer.tokens_run, tracer.info.depth
    layers = [output.layer for output in needs.outputs(depth)]
    blocks = depth if needs.head else 1 + max(layer or 0 for layer in layers)
    read = f"up to {max_tokens:,} tokens through {blocks} of {depth} blocks"
    with run.timed(f"{split}_rows"):
        for rows in slices:
            yield rows
            done += len(rows)
            if run.budget.used() - logged > _SECONDS_BETWEEN_LOG_LINES:
                logged = run.budget.used()
                run.writer.log(f"{done:,} of {count:,} {split} rows, {read}.")
    if not done:
        return
    seconds = round(run.budget.used() - started, 2)
    run.record["passes"].append(
        {
            "of": split,
            "rows": done,
            "depth": max_tokens,
            "blocks": blocks,
            "head": needs.head,
            "seconds": seconds,
        }
    )
    run.record["tokens_through_model"] += tracer.tokens_run - before
    run.writer.log(f"Read {done:,} {split} rows, {read}, in {seconds:.1f} s.")
