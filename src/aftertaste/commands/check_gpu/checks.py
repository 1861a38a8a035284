"""The checks. Each returns what it found, or raises."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Context, default_attacks, default_formula
from aftertaste.commands.check_gpu.measuring import (
    matrix_speed,
    memory_capped,
    operations,
    release_memory,
    usage_of,
)
from aftertaste.commands.check_gpu.random_model import Sizes, sample_files
from aftertaste.commands.score.table import ScoreTable
from aftertaste.corpus import SourceFile
from aftertaste.entry import entry_run
from aftertaste.render.display import counted
from aftertaste.tracing import Tracer
from aftertaste.tracing.models.loading import load_model, skeleton
from aftertaste.tracing.models.placement import device_map
from aftertaste.tracing.options import PassSettings

GIB = 2**30
# The CPU has to run the model that a GPU is compared with.
_FEW_BLOCKS = 2
_FILES_IN_A_BATCH = 16
_SECONDS_AT_MATRIX_SPEED = 12


@dataclass(frozen=True)
class Speed:
    """One GPU, with the model loaded. We compute every one-pass attack, the starter its loss."""

    files: int
    tokens_a_second: float
    starter_tokens_a_second: float
    matrix_tflops: float
    share_of_matrix_speed: float
    weights_gib: float
    working_gib: float
    starter_working_gib: float


class Checks:
    """The random model in `folder`, on `gpus`. All but `spread` and `entry` use the first."""

    def __init__(self, folder: Path, sizes: Sizes, gpus: list[torch.device]) -> None:
        self._folder, self._sizes, self._gpus, self._gpu = folder, sizes, gpus, gpus[0]
        self._files = sample_files(_FILES_IN_A_BATCH, sizes.tokens)
        self.measured: Speed | None = None

    def parity(self, dtype: torch.dtype) -> str:
        """Our pass on the GPU against a plain one in float32 on the CPU."""
        with self._tracer(self._model(dtype, self._gpu)) as tracer:
            return _agreement(_log_probs(tracer, self._files[:2]), self._on_the_cpu, dtype)

    def shared_prefix(self) -> str:
        with self._tracer(self._model(torch.float16, self._gpu)) as tracer:
            first, second = self._sequences(tracer, self._files[:2])
            half = len(first) // 2
            forks = [first, np.concatenate([first[:half], second[half:]])]
            last = len(first) - half - 1
            found = list(tracer.log_probs(forks, [last] * 2))
        return _agreement(found[:1], [self._on_the_cpu[0][-last:]], torch.float16)

    def spread(self) -> str:
        """One copy over two GPUs, with its tied head."""
        shape = skeleton(str(self._folder), PassSettings(), _FEW_BLOCKS)
        free = {gpu.index: 2 * shape.num_parameters() for gpu in self._gpus[:2]}
        model = self._model(torch.float16, device_map(shape, torch.float16, free))
        if len({weight.device for weight in model.parameters()}) != 2:
            raise AftertasteError("The model's weights are not on two GPUs")
        with self._tracer(model) as tracer:
            return _agreement(_log_probs(tracer, self._files[:2]), self._on_the_cpu, torch.float16)

    def attention(self) -> str:
        """A fused kernel never holds the attention matrices."""
        shape = 4, 4 * self._sizes.tokens
        ids = np.random.default_rng(0).integers(self._sizes.vocabulary, size=shape)
        matrices = 4 * self._sizes.heads * ids.size * shape[1]
        with self._tracer(self._model(torch.float16, self._gpu)) as tracer:
            found: list[np.ndarray | None] = []
            used = usage_of(lambda: found.extend(tracer.log_probs(ids, [1] * 4)), self._gpu)
        seen = (
            f"{shape[0]} windows of {shape[1]:,} tokens took {used.working_bytes / GIB:.2f} GiB; "
            f"their attention matrices alone would take {matrices / GIB:.2f}"
        )
        if used.working_bytes >= matrices or any(each is None for each in found):
            raise AftertasteError(seen)
        return seen

    def overflow(self) -> str:
        """A block whose output is past float16's range."""
        exact, narrow = self._model(torch.float32, None), self._model(torch.float16, self._gpu)
        for model in (exact, narrow):
            for layer in (model.model.layers[0].mlp.c_fc, model.model.layers[0].mlp.c_proj):
                layer.weight.detach().mul_(1024)
        with self._tracer(narrow) as tracer:
            found = _log_probs(tracer, self._files[:2])
            expected = _plain(exact, self._sequences(tracer, self._files[:2]))
        if not tracer.overflowed:
            raise AftertasteError("No window was run again in float32")
        return f"run again in float32; {_agreement(found, expected, torch.float16)}"

    def out_of_memory(self) -> str:
        """A batch with half the memory that it needs."""
        gpu, expected = self._gpu, []
        with self._tracer(self._model(torch.float16, gpu)) as tracer:
            _log_probs(tracer, self._files[:1])  # Libraries take their workspaces at the start.
            used = usage_of(lambda: expected.extend(_log_probs(tracer, self._files)), gpu)
            release_memory()
            before = torch.cuda.memory_stats(gpu)["num_ooms"]
            with memory_capped(gpu, torch.cuda.memory_reserved(gpu) + used.working_bytes / 2):
                found = _log_probs(tracer, self._files)
        if not (times := torch.cuda.memory_stats(gpu)["num_ooms"] - before):
            raise AftertasteError("Memory never ran out, so nothing was tested")
        return (
            f"memory ran out {counted(times, 'time')}; {_agreement(found, expected, torch.float16)}"
        )

    def speed(self) -> str:
        """The whole model, which also has to give the numbers of a plain pass."""
        gpu, sizes = self._gpu, self._sizes
        best = matrix_speed(min(8192, 4 * sizes.width), torch.float16, gpu)
        model = load_model(str(self._folder), PassSettings(), torch.float16, gpu)
        table = ScoreTable([], default_formula(), default_attacks())
        with self._tracer(model, cache=self._folder / "traces") as tracer:
            with tracer.store.paused():  # This warms both ways up, too.
                expected = _plain(model, self._sequences(tracer, self._files))
                agreement = _agreement(_log_probs(tracer, self._files), expected, torch.float16)
            per_file = operations(tracer.info, np.array([sizes.tokens]))
            count = int(_SECONDS_AT_MATRIX_SPEED * best / per_file)
            files = sample_files(min(max(count, _FILES_IN_A_BATCH), sizes.most_files), sizes.tokens)
            ours = usage_of(lambda: table.fill(files, Context(tracer), lambda _: None), gpu)
            tokens, tokenizer = len(files) * sizes.tokens, tracer.encoder.tokenizer
        starter = usage_of(lambda: _starter(model, tokenizer, files, sizes.tokens), gpu)
        self.measured = Speed(
            files=len(files),
            tokens_a_second=tokens / ours.seconds,
            starter_tokens_a_second=tokens / starter.seconds,
            matrix_tflops=best / 1e12,
            share_of_matrix_speed=len(files) * per_file / best / ours.seconds,
            weights_gib=2 * model.num_parameters() / GIB,
            working_gib=ours.working_bytes / GIB,
            starter_working_gib=starter.working_bytes / GIB,
        )
        return f"all {sizes.depth} blocks; {agreement}"

    def entry(self) -> str:
        """The competition's run on every GPU, with made-up labels to fit on."""
        sizes = self._sizes
        files = sample_files(sizes.entry_files, sizes.tokens)
        test, train = files[: len(files) // 4], files[len(files) // 4 :]
        record = entry_run(
            test,
            self._folder,
            self._folder / "entry" / "submission.csv",
            budget_minutes=sizes.entry_minutes,
            train=train,
            text=False,
            trust_labels=True,
            device=",".join(map(str, self._gpus)),
            max_tokens=sizes.tokens,
            cache=self._folder / "traces",
        ).record
        read = len(test) - record["scored_by"]["neutral"] - record["scored_by"]["text_only"]
        seen = f"{record['outcome']}; the model scored {read} of {len(test)} rows"
        if record["outcome"] not in ("complete", "out_of_time") or read < len(test):
            raise AftertasteError(" ".join([f"{seen}.", *record["notes"][-1:]]))
        return f"{seen} in {record['seconds']:.0f} s"

    @cached_property
    def _on_the_cpu(self) -> list[np.ndarray]:
        with self._tracer(model := self._model(torch.float32, None)) as tracer:
            return _plain(model, self._sequences(tracer, self._files[:2]))

    def _model(self, dtype: torch.dtype, place: Any) -> Any:
        return load_model(str(self._folder), PassSettings(), dtype, place, _FEW_BLOCKS)

    def _tracer(self, model: Any, cache: Path | bool = False) -> Tracer:
        return Tracer(model, PassSettings(str(self._folder), self._sizes.tokens, cache=cache))

    def _sequences(self, tracer: Tracer, files: list[SourceFile]) -> list[np.ndarray]:
        return [tracer.encode(file.content, self._sizes.tokens) for file in files]


def _log_probs(tracer: Tracer, files: list[SourceFile]) -> list[np.ndarray]:
    found = []
    for row in tracer.traces(files):
        if row.trace is None:
            raise AftertasteError(f"A file was not scored ({row.status})")
        found.append(row.trace.log_prob)
    return found


@torch.no_grad()
def _plain(model: Any, sequences: list[np.ndarray]) -> list[np.ndarray]:
    found = []
    for sequence in sequences:
        ids = torch.from_numpy(sequence).long().to(model.device)
        log_probs = model(ids[None]).logits[0, :-1].float().log_softmax(1)
        found.append(log_probs.gather(1, ids[1:, None])[:, 0].cpu().numpy())
    return found


@torch.no_grad()
def _starter(model: Any, tokenizer: Any, files: list[SourceFile], tokens: int) -> None:
    """The starter kit's loop: a file at a time, and its loss alone."""
    for file in files:
        encoded = tokenizer(file.content, truncation=True, max_length=tokens, return_tensors="pt")
        ids = encoded["input_ids"].to(model.device)
        model(ids, labels=ids).loss.item()


def _agreement(found: Sequence[Any], expected: Sequence[np.ndarray], dtype: torch.dtype) -> str:
    """Rounding moves a log-probability by a few steps of `dtype`; a wrong one is off by about 1."""
    if any(each is None for each in found):
        raise AftertasteError("The model gave no result")
    gap = max(float(np.abs(a - b).mean()) for a, b in zip(found, expected, strict=True))
    allowed = 30 * torch.finfo(dtype).eps
    seen = f"log-probabilities differ by {gap:.4f} on average, of {allowed:.4f} allowed"
    if not gap <= allowed:
        raise AftertasteError(seen)
    return seen
