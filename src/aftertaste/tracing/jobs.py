"""Track one sequence through the model: split it into windows, then merge their results."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.tracing.statistics import STANDARD_STATISTICS, Output
from aftertaste.tracing.store import Store, make_key
from aftertaste.tracing.trace import Trace, Traced
from aftertaste.tracing.unavailable import Unavailable
from aftertaste.tracing.windows import Arrays, ModelInput, windows

TOKEN_ARRAYS = ("sequence", "offsets", "kinds", "weights", "characters")
"""The arrays that the tokenizer and the parser give for a file, without the model."""
MAX_JOBS_PER_CHUNK = 256
_MAX_CHARACTERS_PER_CHUNK = 1 << 26
_FIRST_CHUNK_JOBS = 16


@dataclass(eq=False)
class Job:
    """The work for one file, or for a bare sequence of token ids if `file` is None.

    It is finished when `pending` is empty. Then either `arrays` is complete, or `problem` says why
    not.
    """

    file: SourceFile | None
    key: str = ""
    arrays: Arrays = field(default_factory=dict)
    problem: str | None = None
    missing: tuple[Output, ...] = ()
    """The outputs that the store didn't have."""
    pending: dict[int, ModelInput] = field(default_factory=dict)
    """The windows that still have to be run, by index."""
    finished: dict[int, Arrays] = field(default_factory=dict)

    def split_into_windows(self, size: int, prefix: int, store: Store) -> None:
        """Split the sequence into windows, skipping those that an interrupted run has cached."""
        ids, pooling = self.arrays["sequence"], None
        if any(output.layer is not None for output in self.missing):
            pooling = np.stack([np.ones_like(self.arrays["weights"]), self.arrays["weights"]])
            pooling /= pooling.sum(axis=1, keepdims=True)
        spans, names = windows(len(ids), size, prefix), [output.name for output in self.missing]
        for index, span in enumerate(spans):
            cached = store.get(self._window_key(index), names) if len(spans) > 1 else {}
            if len(cached) == len(names):
                self.finished[index] = cached
            else:
                weights = None if pooling is None else pooling[:, span.first - 1 : span.end - 1]
                scored = span.end - span.first
                self.pending[index] = ModelInput(span.tokens(ids, prefix), scored, weights)
        if not self.pending:
            self._merge_windows(store)

    def add_outcome(self, index: int, outcome: Arrays | str, store: Store) -> None:
        """Record and cache a window's outcome. After the last window, merge them all."""
        del self.pending[index]
        if isinstance(outcome, str):
            self.problem = outcome
            return
        self.finished[index] = outcome
        if self.pending or self.problem:
            store.put(self._window_key(index), outcome)
        else:
            self._merge_windows(store)

    def to_traced(self) -> Traced:
        assert self.file is not None
        if self.problem:
            return Traced(self.file, None, self.problem)
        arrays = dict(self.arrays)
        characters = int(arrays.pop("characters")[0])
        fields: dict[str, Any] = {name: arrays.pop(name) for name in TOKEN_ARRAYS[:-1]}
        for name in STANDARD_STATISTICS:
            dtype = np.int32 if name == "top_ids" else np.float32
            absent = Unavailable(name) if "log_prob" in self.arrays else np.empty(0, dtype)
            fields[name] = arrays.pop(name, absent)
        layers = sorted(int(name.split(".")[1]) for name in arrays if name.startswith("pooled."))
        trace = Trace(
            text=self.file.content[:characters],
            language=self.file.language,
            truncated=characters < len(self.file.content),
            pooled={layer: arrays.pop(f"pooled.{layer}") for layer in layers},
            extra=arrays,
            **fields,
        )
        return Traced(self.file, trace, "truncated" if trace.truncated else "ok")

    def _merge_windows(self, store: Store) -> None:
        """Merge the windows' arrays, and replace their entries in the store with the file's."""
        parts = [self.finished[index] for index in sorted(self.finished)]
        for output in self.missing:
            self.arrays[output.name] = _merge_output(output, [part[output.name] for part in parts])
        store.put(self.key, self.arrays)
        for index in self.finished if len(parts) > 1 else ():
            store.delete(self._window_key(index))
        self.finished.clear()

    def _window_key(self, index: int) -> str:
        return make_key(self.key, index)


def _merge_output(output: Output, parts: list[np.ndarray]) -> np.ndarray:
    """Merge one output's arrays from a file's windows.

    For a mean, each window's array is already weighted by its share of the file, so they are
    summed.
    """
    if output.statistic is None and output.layer is None:
        return np.concatenate(parts)
    reduction, dtype, first = "mean", "float16", None
    if statistic := output.statistic:
        reduction, dtype, first = statistic.reduction, statistic.dtype, statistic.first
    if reduction == "none":
        merged = np.concatenate(parts)[:first]
    else:
        merged = np.max(parts, axis=0) if reduction == "max" else np.sum(parts, axis=0)
    limits = np.finfo(dtype)
    return np.atleast_1d(merged.clip(float(limits.min), float(limits.max)).astype(dtype))


def chunks(jobs: Iterable[Job], start_small: bool) -> Iterator[list[Job]]:
    """Group jobs into chunks, within which windows of similar length are batched.

    Larger chunks give fuller batches. With `start_small`, the first ones are smaller, so that a GPU
    or a server isn't idle while they are prepared.
    """
    chunk, characters, size = [], 0, _FIRST_CHUNK_JOBS if start_small else MAX_JOBS_PER_CHUNK
    for job in jobs:
        chunk.append(job)
        characters += len(job.file.content) if job.file else 0
        if len(chunk) >= size or characters >= _MAX_CHARACTERS_PER_CHUNK:
            yield chunk
            chunk, characters, size = [], 0, min(4 * size, MAX_JOBS_PER_CHUNK)
    if chunk:
        yield chunk


def prefetch(source: Iterator[list[Job]]) -> Iterator[list[Job]]:
    """Yield the chunks, preparing the next in another thread while the model runs this one.

    After a fully cached chunk no thread is used, since it would only compete for the GIL.
    """
    with ThreadPoolExecutor(1, "aftertaste-prepare") as thread:
        chunk = next(source, None)
        while chunk is not None:
            needs_model = any(job.pending for job in chunk)
            upcoming = thread.submit(next, source, None) if needs_model else None
            yield chunk
            chunk = upcoming.result() if upcoming else next(source, None)
