"""What an attack may use beyond its traces: the model, a second one, and the user's other files."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste._util.progress import ExtraPassProgress
from aftertaste.corpus import SourceFile
from aftertaste.tracing import Measurement, ModelInfo, Needs, Trace, Traced, Tracer
from aftertaste.tracing.store import key_of

if TYPE_CHECKING:
    from aftertaste.attacks.record import Attack

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Context:
    """One run's model, for an attack. All that it computes is batched and stored."""

    tracer: Tracer
    reference_model: "Context | None" = None
    frequency_corpus: Iterable[SourceFile] | None = None
    recall_prefix: Iterable[SourceFile] | None = None
    """Files whose membership is known. One without a label is a non-member."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    _progress: list[ExtraPassProgress] = field(default_factory=list, repr=False)

    @property
    def info(self) -> ModelInfo:
        return self.tracer.info

    @property
    def window(self) -> int:
        """How many tokens the model sees at once."""
        return self.tracer.window

    @property
    def leading_tokens(self) -> int:
        """How many special tokens, such as a BOS, the tokenizer puts before a text."""
        return len(self.tracer.session.encoder.prefix)

    @property
    def reference(self) -> "Context":
        """The second model."""
        if self.reference_model is None:
            raise AftertasteError("This attack needs a second model. Add --reference-model.")
        return self.reference_model

    def shares_tokenizer(self, other: "Context") -> bool:
        return self.tracer.session.tokenizer_digest == other.tracer.session.tokenizer_digest

    def encode(self, text: str, max_tokens: int | None = None) -> np.ndarray:
        """Token ids, special ones included; by default as many as a file gets."""
        return self.tracer.encode(text, max_tokens or self.tracer.max_tokens)

    def log_probs(
        self, sequences: Iterable[np.ndarray], last: Iterable[int] | None = None
    ) -> list[np.ndarray]:
        """ℓ for each token after the first of each sequence, or for its `last` few.

        Where the model fails on a sequence, they are NaN, and so is any score made from them.
        """
        given, counts = list(sequences), None if last is None else list(last)
        sizes = [max(len(ids) - 1, 1) for ids in given] if counts is None else counts
        found = []
        for values, size in zip(self.tracer.log_probs(given, counts), sizes, strict=True):
            found.append(np.full(size, np.nan) if values is None else values)
            self._ran(size)
        return found

    def log_probs_of(self, traces: Sequence[Trace]) -> list[np.ndarray]:
        """This model's ℓ for the tokens of another model with the same tokenizer."""
        stored = [self.tracer.stored_log_probs(trace) for trace in traces]
        self._ran(sum(len(known) for known in stored if known is not None))
        lacking = (t.sequence for t, known in zip(traces, stored, strict=True) if known is None)
        computed = iter(self.log_probs(lacking))
        return [next(computed) if known is None else known for known in stored]

    def traces(
        self,
        files: Iterable[SourceFile | str],
        needs: Needs | None = None,
        max_tokens: int | None = None,
    ) -> list[Trace | None]:
        """The traces of other texts; None where there is none."""
        given = (SourceFile("", file) if isinstance(file, str) else file for file in files)
        found = []
        for row in self.tracer.traces(given, needs or Needs(), max_tokens=max_tokens):
            found.append(row.trace)
            self._ran(len(row.trace.ids) if row.trace else 0)
        return found

    def measure(self, measurement: Measurement, sequences: Sequence[np.ndarray]) -> list[Any]:
        """A measurement of each sequence's first window. It is NaN where memory ran out."""
        return self.tracer.measure(measurement, sequences, self._ran)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned when this run first asked for `key`."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def fingerprint(self, resource: str) -> str:
        """What a detector remembers of a resource, so that it never scores with another."""
        given = getattr(self, resource)
        if given is None:
            return "none"
        if isinstance(given, Context):
            return given.info.fingerprint
        return key_of([key_of(f.content.encode("utf-8", "replace"), f.label) for f in given])

    def _ran(self, tokens: int) -> None:
        for progress in self._progress:
            progress.ran(tokens)


@contextmanager
def shared_pass(
    context: Context,
    files: Iterable[SourceFile],
    needs: Needs,
    attacks: "Iterable[Attack]",
    advance: Callable[[int], None],
) -> Iterator[Iterator[Traced]]:
    """Each file's trace. `advance` counts files, and also follows the extra passes of `attacks`."""
    costs = [attack.cost for attack in attacks if attack.cost.passes > 1]
    if not costs:
        yield context.tracer.traces(files, needs, advance=advance)
        return
    extra_passes = sum(cost.passes - 1 for cost in costs)
    progress = ExtraPassProgress(advance, 1 + extra_passes)

    def rows() -> Iterator[Traced]:
        for row in context.tracer.traces(files, needs, advance=progress.traced):
            progress.handed_over(extra_passes * len(row.trace.ids) if row.trace else 0)
            yield row

    listening = [each._progress for each in (context, context.reference_model) if each]
    for each in listening:
        each.append(progress)
    try:
        yield rows()
        progress.finish_batch()
    finally:
        for each in listening:
            each.remove(progress)
