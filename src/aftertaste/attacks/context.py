"""What an attack may use beyond its traces: the model, a second one, and the user's other files."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.errors import AftertasteError
from aftertaste.tracing import Measurement, ModelInfo, Needs, Trace, Tracer
from aftertaste.tracing.store import key_of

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
        found = zip(self.tracer.log_probs(given, counts), sizes, strict=True)
        return [np.full(size, np.nan) if values is None else values for values, size in found]

    def log_probs_of(self, traces: Sequence[Trace]) -> list[np.ndarray]:
        """This model's ℓ for the tokens of another model with the same tokenizer."""
        stored = [self.tracer.stored_log_probs(trace) for trace in traces]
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
        rows = self.tracer.traces(given, needs or Needs(), max_tokens=max_tokens)
        return [row.trace for row in rows]

    def measure(self, measurement: Measurement, sequences: Sequence[np.ndarray]) -> list[Any]:
        """A measurement of each sequence's first window. It is NaN where memory ran out."""
        return self.tracer.measure(measurement, sequences)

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
