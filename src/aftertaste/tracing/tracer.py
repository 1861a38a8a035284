"""Files to traces: from the store as far as it has them, else through the model."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from typing_extensions import Self

from aftertaste._util.errors import AftertasteError, first_line, notice
from aftertaste.corpus import SourceFile
from aftertaste.syntax import has_parser, mark_tokens
from aftertaste.syntax.parsing import LANGUAGES
from aftertaste.tracing.jobs import (
    JOBS_IN_A_CHUNK,
    TOKEN_ARRAYS,
    Arrays,
    Job,
    Widened,
    chunks,
    prefetched,
)
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.models.locating import (
    NO_BASE,
    ModelLike,
    adapter_base,
    model_folder,
    unwrapped,
)
from aftertaste.tracing.options import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW, PassSettings
from aftertaste.tracing.session import Session
from aftertaste.tracing.statistics import BASELINE_STATISTICS, Measurement, Needs, Output
from aftertaste.tracing.store import Store, key_of
from aftertaste.tracing.trace import Trace, Traced
from aftertaste.tracing.windows import ModelInput, batches, shared_prefixes

BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 8192}
STANDARD = Needs()

_Place = tuple[Job, int]
"""A job, and the number of one of its windows."""


class Tracer:
    """One model with its store. Use it in a `with` block, which ends its worker threads."""

    def __init__(self, model: ModelLike, settings: PassSettings) -> None:
        self._model, self.settings = model, settings
        self.store = Store(settings.cache)
        self.session = Session(model, settings, self.store)
        self.info = self.session.info
        self.max_tokens = settings.max_tokens or DEFAULT_MAX_TOKENS
        self.window = settings.window or min(DEFAULT_WINDOW, self.info.context or DEFAULT_WINDOW)
        if self.window > (self.info.context or self.window):
            self.session.close()
            raise AftertasteError(
                f"--window {self.window} is more than the model's context of "
                f"{self.info.context} tokens. Lower it, or leave it out."
            )
        self.tokens_run = 0
        """Tokens that went through the model, as opposed to coming from the store."""
        self.overflowed = False
        """Whether reduced precision has overflowed, so that some window was run in float32."""
        self._tokenizing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()

    @property
    def encoder(self) -> Encoder:
        return self.session.encoder

    @property
    def copies(self) -> int:
        """How many copies of the model run at once. Asking loads them."""
        return self.session.workers.count

    @cached_property
    def torch_device(self) -> str:
        """The local device for tensor work beside the model, such as "cpu" or "cuda:1".

        It is the device that holds the model or its first copy, and "cpu" with a Dask scheduler
        or on MPS. Reading it doesn't load the model.
        """
        return self.session.local_device()

    def use_window(self, size: int) -> None:
        """Read in windows of `size` tokens from here on, or of the model's context if less."""
        self.window = min(size, self.info.context or size)

    def base(self) -> "Tracer":
        """A tracer of the model that this one's adapter is on, with the same tokenizer."""
        if isinstance(self._model, str | os.PathLike):
            folder = model_folder(self.info.name, self.settings.revision)
            if (base := adapter_base(folder)) is None:
                raise AftertasteError(NO_BASE.format(self.info.name))
            tracer = Tracer(self._model, replace(self.settings, adapter=False))
            tracer.info = replace(tracer.info, name=base.name, revision=base.revision)
            return tracer
        from aftertaste.tracing.models.adapters import without_adapter

        return Tracer(without_adapter(unwrapped(self._model)), self.settings)

    def can_run(self, ids: np.ndarray) -> bool:
        """Whether the model gives finite results for `ids`. The store has no say in it."""
        with self.store.paused():
            (log_probs,) = self.log_probs([ids])
        return log_probs is not None

    def traces(
        self,
        files: Iterable[SourceFile],
        needs: Needs = STANDARD,
        *,
        max_tokens: int | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Iterator[Traced]:
        """One result for each file, in order. `advance` hears of each as soon as it is done."""
        cap, outputs = max_tokens or self.max_tokens, needs.outputs(self.info.depth)
        maker = self._maker(cap)
        names = {*TOKEN_ARRAYS, *(output.name for output in outputs)}
        jobs = (self._job_for_file(file, maker, cap, outputs, names) for file in files)
        reach = (self.info.depth if each.layer is None else each.layer + 1 for each in outputs)
        return (job.traced() for job in self._run(jobs, advance, max(reach, default=0)))

    def stored_log_probs(self, trace: Trace) -> np.ndarray | None:
        """ℓ for the tokens of another model's trace, if the store has this model's of that file."""
        file = SourceFile("", trace.text, trace.language)
        key = _key_of_file(self._maker(self.max_tokens), file)
        stored = self.store.get(key, ["sequence", "log_prob"])
        same_tokens = np.array_equal(stored.get("sequence", ()), trace.sequence)
        return stored.get("log_prob") if same_tokens else None

    def log_probs(
        self, sequences: Iterable[np.ndarray], last: Iterable[int] | None = None
    ) -> Iterator[np.ndarray | None]:
        """ℓ for each token after the first of made-up sequences; None where the model fails.

        `last` says how many tokens of each are wanted, which spares the head a prefix. A prefix
        that several have in common goes through the model once.
        """
        counts = repeat(None) if last is None else last
        jobs = (self._job_for_sequence(*pair) for pair in zip(sequences, counts, strict=False))
        for job in self._run(jobs, lambda _: None, self.info.depth):
            yield None if job.problem else job.arrays["log_prob"]

    def measure(
        self,
        measurement: Measurement,
        sequences: Sequence[np.ndarray],
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[Any]:
        """The measurement of each sequence's first window. It is NaN where memory ran out.

        `advance` hears of the tokens of each that had to be run.
        """
        firsts = [ids[: self.window] for ids in sequences]
        keys = [key_of(measurement.key, self.info.weights, ids.tolist()) for ids in firsts]
        values = {key: self.store.get_json(key) for key in keys}
        missing = {key: ids for key, ids in zip(keys, firsts, strict=True) if values[key] is None}
        while missing:
            workers = self.session.workers
            turn = list(missing)[: workers.count]
            running = {key: workers.submit("measure", measurement, missing[key]) for key in turn}
            for key, future in running.items():
                values[key] = future.result()
                self.tokens_run += len(missing[key])
                advance(len(missing.pop(key)))
                if np.isfinite(values[key]).all():
                    self.store.put_json(key, values[key])
                else:
                    notice(
                        f"The measurement {measurement.function.__name__} ran out of memory or "
                        "gave no number for some files. Try a lower --window."
                    )
        return [np.array(values[key], float)[()] for key in keys]

    def encode(self, text: str, max_tokens: int) -> np.ndarray:
        with self._tokenizing:
            return self.session.encoder.encode(text, max_tokens).ids

    def record(self) -> dict[str, Any]:
        """The model and the settings, for a run record."""
        model = asdict(self.info) | {"tokenizer": self.session.tokenizer_digest}
        settings = {
            "max_tokens": self.max_tokens,
            "window": self.window,
            "cache": self.store.folder,
        }
        return {"model": model, "settings": settings}

    @cached_property
    def _snippets(self) -> list[np.ndarray]:
        from aftertaste.tracing.runtime.baseline import SNIPPET_TOKENS, SNIPPETS

        most = min(SNIPPET_TOKENS, self.info.context or SNIPPET_TOKENS)
        encoded = (self.encode(code, most) for code in SNIPPETS)
        return [ids[ids < self.info.vocabulary] for ids in encoded]

    def _maker(self, cap: int) -> str:
        """A hash of all that decides a file's trace, apart from the file."""
        return key_of(self.info.weights, self.session.tokenizer_digest, cap, min(self.window, cap))

    def _job_for_file(
        self, file: SourceFile, maker: str, cap: int, outputs: tuple[Output, ...], names: set[str]
    ) -> Job:
        if file.problem:
            return Job(file, problem=file.problem)
        key = _key_of_file(maker, file)
        job = Job(file, key, self.store.get(key, names))
        if len(job.arrays) == len(names):
            return job
        job.missing = tuple(output for output in outputs if output.name not in job.arrays)
        try:
            if "sequence" not in job.arrays:
                job.arrays |= self._tokens(file, cap)
        except AftertasteError:
            raise
        except Exception as error:  # Tokenizers raise plain Exceptions.
            job.problem = f"failed: {first_line(error)}"
            return job
        return self._cut(job)

    def _job_for_sequence(self, ids: np.ndarray, last: int | None) -> Job:
        ids = np.asarray(ids, "<i4")
        key = key_of(self.info.weights, min(self.window, len(ids)), ids.tobytes())
        if last is not None and not (0 < last < len(ids) <= self.window):
            raise AftertasteError(
                f"Can't score the last {last} of {len(ids)} tokens in a window of {self.window}. "
                "Give sequences that fit into `context.window`, and leave out their first token."
            )
        if whole := self.store.get(key, ["log_prob"]):
            return Job(None, key, {"log_prob": whole["log_prob"][-(last or 0) :]})
        if last is not None and (tail := self.store.get(key := key_of(key, "last", last))):
            return Job(None, key, tail)
        job = self._cut(Job(None, key, {"sequence": ids}, missing=(Output("log_prob"),)))
        if last is not None and job.pending:
            job.pending[0] = ModelInput(ids, last)
        return job

    def _tokens(self, file: SourceFile, cap: int) -> Arrays:
        with self._tokenizing:
            encoded = self.session.encoder.encode(file.content, cap)
        kinds, weights = mark_tokens(file.content, file.language, encoded.offsets[1:])
        values = encoded.ids, encoded.offsets[1:], kinds, weights, np.array([encoded.characters])
        return dict(zip(TOKEN_ARRAYS, values, strict=True))

    def _cut(self, job: Job) -> Job:
        ids, prefix = job.arrays["sequence"], len(self.session.encoder.prefix)
        if len(ids) < 2:
            job.problem = "too short: nothing follows the first token"
        elif ids.max() >= self.info.vocabulary:
            job.problem = "failed: the tokenizer gave a token that the model lacks"
        elif self.window <= prefix:
            raise AftertasteError("--window leaves no room after the special tokens. Raise it.")
        else:
            job.cut(self.window, prefix, self.store)
        return job

    def _batches(self, chunk: list[Job]) -> list[list[_Place]]:
        """The chunk's windows. Those of a batch lack the same outputs, have the same shared
        prefix or none, and are of like length.

        Results leave in order, so the batch that the earliest file waits for comes first.
        """
        budget = self.settings.batch_tokens or BATCH_TOKENS.get(self.info.device, 4096)
        _mark_shared_prefixes(chunk)
        groups: dict[tuple[tuple[Output, ...], bytes], list[_Place]] = defaultdict(list)
        for job in chunk:
            for index, window in job.pending.items():
                groups[job.missing, window.ids[: window.shared].tobytes()].append((job, index))
        found, turn = [], {job: number for number, job in enumerate(chunk)}
        for places in groups.values():
            inputs = (job.pending[index] for job, index in places)
            lengths = [len(each.ids) - each.shared for each in inputs]
            found += [[places[i] for i in batch] for batch in batches(lengths, budget)]
        return sorted(found, key=lambda batch: min(turn[job] for job, _ in batch))

    def _submit(self, batch: list[_Place], depth: int) -> "Future[Any]":
        outputs, inputs = batch[0][0].missing, [job.pending[index] for job, index in batch]
        needs_baseline = any(output.name in BASELINE_STATISTICS for output in outputs)
        snippets = self._snippets if needs_baseline else None
        return self.session.workers_for(depth).submit("run", inputs, outputs, snippets)

    def _run(
        self, jobs: Iterable[Job], advance: Callable[[int], None], depth: int
    ) -> Iterator[Job]:
        """Keep two batches queued for each worker, while another thread prepares the next chunk.

        No job needs more than the first `depth` blocks.
        """
        waiting: deque[Job] = deque()
        running: dict[Future[Any], list[_Place]] = {}

        def settle(most_running: int) -> Iterator[Job]:
            while len(running) > most_running or any(future.done() for future in running):
                wait(running, return_when=FIRST_COMPLETED)
                # In the order given, so that a batch that raises costs no earlier one.
                for future in [future for future in running if future.done()]:
                    for (job, index), outcome in zip(
                        running.pop(future), future.result(), strict=True
                    ):
                        self.tokens_run += len(job.pending[index].ids)
                        self.overflowed |= isinstance(outcome, Widened)
                        job.accept(index, outcome, self.store)
                        advance(0 if job.pending else 1)
            while waiting and not waiting[0].pending:
                yield waiting.popleft()

        try:
            for chunk in prefetched(chunks(jobs)):
                waiting.extend(chunk)
                ready = sum(not job.pending for job in chunk)
                advance(ready)
                yield from settle(len(running))
                queued = 2 * self.session.workers_for(depth).count if ready < len(chunk) else 1
                for batch in self._batches(chunk):
                    running[self._submit(batch, depth)] = batch
                    yield from settle(queued - 1)
                # Stored files would otherwise pile up behind one that is still running.
                piled_up = ready == len(chunk) or len(waiting) > (2 + queued) * JOBS_IN_A_CHUNK
                yield from settle(0 if piled_up else queued)
            while running:
                yield from settle(len(running) - 1)
        finally:
            for future in running:
                future.cancel()


def _mark_shared_prefixes(chunk: list[Job]) -> None:
    made_up = [job for job in chunk if job.file is None and 0 in job.pending]
    lengths = shared_prefixes([job.pending[0] for job in made_up])
    for job, shared in zip(made_up, lengths, strict=True):
        job.pending[0] = replace(job.pending[0], shared=shared)


def _key_of_file(maker: str, file: SourceFile) -> str:
    key = key_of(maker, file.language, file.content.encode("utf-8", "replace"))
    if (file.language or "").lower() in LANGUAGES and not has_parser(file.language):
        return key_of(key, "lexer")
    return key
