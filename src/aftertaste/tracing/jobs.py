"""One sequence's way through the pass: cut into windows, and put together again."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.tracing.statistics import STANDARD_STATISTICS, Output
from aftertaste.tracing.store import Store, key_of
from aftertaste.tracing.trace import Trace, Traced
from aftertaste.tracing.windows import ModelInput, windows

TOKEN_ARRAYS = ("sequence", "offsets", "kinds", "weights", "characters")
"""What the tokenizer and the parser give for a file, with no model."""
JOBS_IN_A_CHUNK = 256
_CHARACTERS_IN_A_CHUNK = 1 << 26
_FIRST_CHUNK = 16

Arrays = dict[str, np.ndarray]


class Widened(Arrays):
    """The arrays of a window that overflowed reduced precision, and was run again in float32."""


@dataclass(eq=False)
class Job:
    """A file or a made-up sequence, with the arrays that the store had and those that it lacked.

    It is finished when `pending` is empty: then either `arrays` is whole, or there is a `problem`.
    """

    file: SourceFile | None
    key: str = ""
    arrays: Arrays = field(default_factory=dict)
    problem: str | None = None
    missing: tuple[Output, ...] = ()
    pending: dict[int, ModelInput] = field(default_factory=dict)
    finished: dict[int, Arrays] = field(default_factory=dict)

    def cut(self, size: int, prefix: int, store: Store) -> None:
        """Make the windows, less those that an interrupted run has left in the store."""
        ids, pooling = self.arrays["sequence"], None
        if any(output.layer is not None for output in self.missing):
            pooling = np.stack([np.ones_like(self.arrays["weights"]), self.arrays["weights"]])
            pooling /= pooling.sum(axis=1, keepdims=True)
        spans, names = windows(len(ids), size, prefix), [output.name for output in self.missing]
        for index, span in enumerate(spans):
            kept = store.get(self._key_of_window(index), names) if len(spans) > 1 else {}
            if len(kept) == len(names):
                self.finished[index] = kept
            else:
                share = None if pooling is None else pooling[:, span.first - 1 : span.end - 1]
                scored = span.end - span.first
                self.pending[index] = ModelInput(span.tokens(ids, prefix), scored, share)
        if not self.pending:
            self._join(store)

    def accept(self, index: int, outcome: Arrays | str, store: Store) -> None:
        del self.pending[index]
        if isinstance(outcome, str):
            self.problem = outcome
            return
        self.finished[index] = outcome
        if self.pending or self.problem:
            store.put(self._key_of_window(index), outcome)
        else:
            self._join(store)

    def traced(self) -> Traced:
        assert self.file is not None
        if self.problem:
            return Traced(self.file, None, self.problem)
        arrays = dict(self.arrays)
        characters = int(arrays.pop("characters")[0])
        fields = {name: arrays.pop(name) for name in TOKEN_ARRAYS[:-1]}
        for name in STANDARD_STATISTICS:
            dtype = np.int32 if name == "top_ids" else np.float32
            fields[name] = arrays.pop(name) if name in arrays else np.empty(0, dtype)
        layers = sorted(int(name[7:]) for name in arrays if name.startswith("pooled."))
        trace = Trace(
            text=self.file.content[:characters],
            language=self.file.language,
            truncated=characters < len(self.file.content),
            pooled={layer: arrays.pop(f"pooled.{layer}") for layer in layers},
            extra=arrays,
            **fields,
        )
        return Traced(self.file, trace, "truncated" if trace.truncated else "ok")

    def _join(self, store: Store) -> None:
        parts = [self.finished[index] for index in sorted(self.finished)]
        for output in self.missing:
            self.arrays[output.name] = _joined(output, [part[output.name] for part in parts])
        store.put(self.key, self.arrays)
        for index in self.finished if len(parts) > 1 else ():
            store.forget(self._key_of_window(index))
        self.finished.clear()

    def _key_of_window(self, index: int) -> str:
        return key_of(self.key, index)


def _joined(output: Output, parts: list[np.ndarray]) -> np.ndarray:
    """A file's array from its windows'. Those of a mean are shares, and add up."""
    if output.statistic is None and output.layer is None:
        return np.concatenate(parts)
    reduction, dtype, first = "mean", "float16", None
    if statistic := output.statistic:
        reduction, dtype, first = statistic.reduction, statistic.dtype, statistic.first
    if reduction == "none":
        whole = np.concatenate(parts)[:first]
    else:
        whole = np.max(parts, axis=0) if reduction == "max" else np.sum(parts, axis=0)
    limits = np.finfo(dtype)
    return np.atleast_1d(whole.clip(float(limits.min), float(limits.max)).astype(dtype))


def chunks(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Chunks start small, so that the model has work at once, and grow, so that batches fill."""
    chunk, characters, size = [], 0, _FIRST_CHUNK
    for job in jobs:
        chunk.append(job)
        characters += len(job.file.content) if job.file else 0
        if len(chunk) >= size or characters >= _CHARACTERS_IN_A_CHUNK:
            yield chunk
            chunk, characters, size = [], 0, min(4 * size, JOBS_IN_A_CHUNK)
    if chunk:
        yield chunk


def prefetched(source: Iterator[list[Job]]) -> Iterator[list[Job]]:
    """Make the next chunk in another thread while the model works on this one.

    Behind a chunk that came wholly from the store, a thread would only fight for the interpreter.
    """
    with ThreadPoolExecutor(1, "aftertaste-prepare") as thread:
        chunk = next(source, None)
        while chunk is not None:
            needs_model = any(job.pending for job in chunk)
            upcoming = thread.submit(next, source, None) if needs_model else None
            yield chunk
            chunk = upcoming.result() if upcoming else next(source, None)
