"""Files to traces: from the store when they are there, else through the model."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import Self

from aftertaste.corpus import SourceFile
from aftertaste.errors import AftertasteError, first_line
from aftertaste.options import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW, PassSettings
from aftertaste.syntax import mark_tokens
from aftertaste.tracing.batching import JOBS_IN_A_CHUNK, ahead, batches, chunks
from aftertaste.tracing.jobs import TOKEN_ARRAYS, Job, outputs_of
from aftertaste.tracing.locating import ModelLike
from aftertaste.tracing.ordinary import ORDINARY_CODE, ORDINARY_TOKENS
from aftertaste.tracing.pieces import Arrays, Wanted
from aftertaste.tracing.session import Session
from aftertaste.tracing.store import Store, key_of
from aftertaste.tracing.trace import Trace

BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 8192}
EVERYTHING_BUT_STATES = Wanted()


@dataclass(frozen=True)
class Traced:
    file: SourceFile
    trace: Trace | None
    status: str
    """Either "ok", "truncated", or the reason why there is no trace."""

    @property
    def usable(self) -> bool:
        return self.status in ("ok", "truncated")


class Tracer:
    """Use it in a `with` block, which ends its worker threads."""

    def __init__(self, model: ModelLike, settings: PassSettings) -> None:
        self.settings = settings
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
        self._tokenizing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()

    def traces(
        self,
        files: Iterable[SourceFile],
        wanted: Wanted = EVERYTHING_BUT_STATES,
        *,
        max_tokens: int | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Iterator[Traced]:
        """One result for each file, in order. `advance` hears of each as soon as it is done."""
        cap = max_tokens or self.max_tokens
        maker = key_of(self.info.weights, self.session.tokenizer_digest, cap, min(self.window, cap))
        jobs = (self._job_for_file(file, maker, cap, wanted) for file in files)
        for job in self._run(jobs, wanted, advance):
            assert job.file is not None
            trace = job.trace()
            status = job.problem or ("truncated" if trace and trace.truncated else "ok")
            yield Traced(job.file, trace, status)

    def log_probs(self, sequences: Iterable[np.ndarray]) -> Iterator[np.ndarray | None]:
        """ℓ for each token after the first, for attacks that make up sequences of their own."""
        jobs = (self._job_for_sequence(ids) for ids in sequences)
        for job in self._run(jobs, EVERYTHING_BUT_STATES, lambda _: None):
            yield None if job.problem else job.arrays["statistics"][0]

    def gradient_norms(self, sequences: Sequence[np.ndarray]) -> list[float]:
        """For each sequence's first window."""
        firsts = [ids[: self.window] for ids in sequences]
        keys = [key_of("gradient", self.info.weights, ids.tolist()) for ids in firsts]
        norms = {key: self.store.get_json(key) for key in keys}
        missing = {key: ids for key, ids in zip(keys, firsts, strict=True) if norms[key] is None}
        while missing:
            workers = self.session.workers
            turn = list(missing)[: workers.count]
            running = {key: workers.submit("gradient_norm", missing[key]) for key in turn}
            for key, future in running.items():
                norms[key] = future.result()
                self.tokens_run += len(missing.pop(key))
                if np.isfinite(norms[key]):
                    self.store.put_json(key, norms[key])
        return [norms[key] for key in keys]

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
    def _ordinary(self) -> list[np.ndarray]:
        most = min(ORDINARY_TOKENS, self.info.context or ORDINARY_TOKENS)
        pieces = (self.encode(code, most) for code in ORDINARY_CODE)
        return [ids[ids < self.info.vocabulary] for ids in pieces]

    def _job_for_file(self, file: SourceFile, maker: str, cap: int, wanted: Wanted) -> Job:
        if file.problem:
            return Job(file, problem=file.problem)
        job = Job(file, key_of(maker, file.language, file.content.encode("utf-8", "replace")))
        if stored := self.store.get(job.key, [*TOKEN_ARRAYS, *outputs_of(wanted)]):
            job.arrays = stored
            return job
        try:
            job.arrays = self._tokens(file, cap)
        except AftertasteError:
            raise
        except Exception as error:  # Tokenizers raise plain Exceptions.
            job.problem = f"failed: {first_line(error)}"
            return job
        return self._cut(job, wanted)

    def _job_for_sequence(self, ids: np.ndarray) -> Job:
        ids = ids.astype("<i4")
        job = Job(None, key_of(self.info.weights, min(self.window, len(ids)), ids.tobytes()))
        if stored := self.store.get(job.key, ["statistics"]):
            job.arrays = stored
            return job
        job.arrays = {"sequence": ids}
        return self._cut(job, EVERYTHING_BUT_STATES)

    def _tokens(self, file: SourceFile, cap: int) -> Arrays:
        with self._tokenizing:
            encoded = self.session.encoder.encode(file.content, cap)
        kinds, weights = mark_tokens(file.content, file.language, encoded.offsets[1:])
        values = encoded.ids, encoded.offsets[1:], kinds, weights, np.array([encoded.characters])
        return dict(zip(TOKEN_ARRAYS, values, strict=True))

    def _cut(self, job: Job, wanted: Wanted) -> Job:
        ids = job.arrays["sequence"]
        if len(ids) < 2:
            job.problem = "too short: nothing follows the first token"
        elif ids.max() >= self.info.vocabulary:
            job.problem = "failed: the tokenizer gave a token that the model lacks"
        elif self.window <= len(self.session.encoder.prefix):
            raise AftertasteError("--window leaves no room after the special tokens. Raise it.")
        else:
            job.cut(self.window, len(self.session.encoder.prefix), wanted, self.store)
        return job

    def _run(
        self, jobs: Iterable[Job], wanted: Wanted, advance: Callable[[int], None]
    ) -> Iterator[Job]:
        """Keep two batches queued for each worker, while another thread prepares the next chunk."""
        budget = self.settings.batch_tokens or BATCH_TOKENS.get(self.info.device, 4096)
        waiting: deque[Job] = deque()
        running: dict[Future[Any], list[tuple[Job, int]]] = {}

        def settle(most_running: int) -> Iterator[Job]:
            while len(running) > most_running or any(future.done() for future in running):
                wait(running, return_when=FIRST_COMPLETED)
                # In the order given, so that a batch that raises costs no earlier one.
                for future in [future for future in running if future.done()]:
                    for (job, index), outcome in zip(
                        running.pop(future), future.result(), strict=True
                    ):
                        self.tokens_run += len(job.pending[index].ids)
                        job.accept(index, outcome, self.store)
                        advance(not job.pending)
            while waiting and not waiting[0].pending:
                yield waiting.popleft()

        try:
            for chunk in ahead(chunks(jobs)):
                waiting.extend(chunk)
                advance(sum(not job.pending for job in chunk))
                places = [(job, index) for job in chunk for index in job.pending]
                pieces = [job.pending[index] for job, index in places]
                depth = 2 * self.session.workers.count if pieces else 1
                for batch in batches([len(piece.ids) for piece in pieces], budget):
                    given = [pieces[i] for i in batch]
                    future = self.session.workers.submit("run", given, wanted, self._ordinary)
                    running[future] = [places[i] for i in batch]
                    yield from settle(depth - 1)
                # Stored files would otherwise pile up behind one that is still running.
                piled_up = not pieces or len(waiting) > (2 + depth) * JOBS_IN_A_CHUNK
                yield from settle(0 if piled_up else depth)
            while running:
                yield from settle(len(running) - 1)
        finally:
            for future in running:
                future.cancel()
