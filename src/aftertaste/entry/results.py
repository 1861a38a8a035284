"""The values that stages yield, and the immutable snapshot that the loop builds from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from aftertaste.corpus import SourceFile
from aftertaste.detectors.blend import NO_SCORES, BlendFit
from aftertaste.detectors.learned import Learned, LearnedScore
from aftertaste.entry.coverage import Coverage
from aftertaste.entry.signals import (
    LABEL_FREE,
    LABEL_FREE_PRIOR,
    EntrySignal,
    blend_signals,
    predict_test_rows,
)
from aftertaste.entry.timed_tracer import TimedTracer
from aftertaste.entry.validation import validate
from aftertaste.tracing import Trace, Traced


@dataclass(frozen=True)
class LabelledRows:
    """The labelled rows that passed the test for distribution shift."""

    files: Sequence[SourceFile]
    """In random order, so that a pass can take any number from the start."""
    text_rows: int
    """How many of them the text classifier has time for."""
    sample: sparse.csr_matrix
    """The text features of some of them."""
    from_other_projects: bool
    """Whether the test rows seem to be of other projects, so that folds must separate projects."""


@dataclass(frozen=True)
class KeptTraces:
    """Traces from the full pass that stay in memory, for attacks to read."""

    labelled: Sequence[Traced] = ()
    max_tokens: int = 0
    """The token limit at which the labelled rows were read."""
    test: Mapping[int, Trace] = field(default_factory=dict)


@dataclass(frozen=True)
class Event:
    """A fact for the run record. `build_record` merges it into the field `key`."""

    key: str
    value: Any


Value = EntrySignal | Coverage | LabelledRows | Learned | TimedTracer | KeptTraces | Event
"""Everything that a stage can yield."""


@dataclass(frozen=True)
class _LazyBlend:
    """The submitted blend and its validation. Neither changes as more test rows are scored."""

    signals: Sequence[EntrySignal]

    @cached_property
    def fit(self) -> BlendFit:
        return blend_signals(signal for signal in self.signals if signal.is_active)

    @cached_property
    def validation(self) -> dict[str, Any] | None:
        return validate(self.signals, self.fit)


@dataclass(frozen=True)
class Results:
    """Everything that the stages have yielded so far."""

    coverage: Coverage
    signals: Mapping[str, EntrySignal]
    blend: _LazyBlend
    carried: Learned | None = None
    """What `--detector` holds, once it has passed the test for distribution shift."""
    labels: LabelledRows | None = None
    model: TimedTracer | None = None
    traces: KeptTraces = field(default_factory=KeptTraces)
    events: Sequence[Event] = ()

    @classmethod
    def empty(cls, files: Sequence[SourceFile]) -> "Results":
        """Return the results before any stage: the label-free signal, with no scores yet."""
        score = LearnedScore(LABEL_FREE, "memory", NO_SCORES)
        signal = EntrySignal(score, "label_free", ranked=True, prior=LABEL_FREE_PRIOR)
        return cls(Coverage.empty(files), {LABEL_FREE: signal}, _LazyBlend([]))

    def with_value(self, value: Value) -> "Results":
        """Return a new snapshot that includes `value`. A signal replaces any of the same name."""
        match value:
            case EntrySignal():
                return self._with_signal(value)
            case Coverage():
                scores = value.label_free_scores() if value.max_tokens.any() else None
                label_free = replace(self.signals[LABEL_FREE], test_scores=scores)
                return replace(self._with_signal(label_free), coverage=value)
            case LabelledRows():
                return replace(self, labels=value)
            case Learned():
                return replace(self, carried=value)
            case TimedTracer():
                return replace(self, model=value)
            case KeptTraces():
                return replace(self, traces=value)
            case Event():
                return replace(self, events=(*self.events, value))

    @property
    def target(self) -> TimedTracer:
        """The target model, for the stages that run only after it has loaded."""
        assert self.model is not None
        return self.model

    @property
    def pending(self) -> list[EntrySignal]:
        """The accepted signals that are waiting for their test scores."""
        return [signal for signal in self.signals.values() if signal.is_pending]

    @property
    def carried_scores(self) -> dict[str, LearnedScore]:
        return {score.name: score for score in self.carried.scores} if self.carried else {}

    def uses(self, name: str) -> bool:
        """Return whether the submitted scores use the signal `name`."""
        return name in self.blend.fit.blend.signals

    def submission(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each test row's score, or NaN, and the index of its source in `SOURCES`."""
        return predict_test_rows(self.blend.fit, self.signals, len(self.coverage.max_tokens))

    def _with_signal(self, signal: EntrySignal) -> "Results":
        signals, old = {**self.signals, signal.name: signal}, self.signals.get(signal.name)
        only_more_rows = old and old.learned is signal.learned and old.is_active == signal.is_active
        blend = self.blend if only_more_rows else _LazyBlend(list(signals.values()))
        return replace(self, signals=signals, blend=blend)
