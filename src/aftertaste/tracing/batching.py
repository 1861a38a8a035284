"""Grouping a stream of jobs into chunks, and a chunk's windows into batches."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from aftertaste.tracing.jobs import Job

JOBS_IN_A_CHUNK = 256
_CHARACTERS_IN_A_CHUNK = 1 << 26
_FIRST_CHUNK = 16
# A shorter window starts a new batch once this share of its row would be padding.
_MOST_PADDING = 0.05


def batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices, longest first, so that a batch with its padding stays within `budget` tokens."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if batch:
            widest = lengths[batch[0]]
            wasteful = widest - lengths[index] > max(_MOST_PADDING * widest, budget / 64)
            if wasteful or widest * (len(batch) + 1) > budget:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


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


def ahead(source: Iterator[list[Job]]) -> Iterator[list[Job]]:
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
