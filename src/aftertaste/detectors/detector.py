"""What all detectors have in common: their origin, their fitted parts, and the report of a fit."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypedDict

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Attack, Context
from aftertaste.detectors.features import AttackFeature, FeatureSet
from aftertaste.detectors.storable import storable
from aftertaste.stats.metrics import auc, auc_gain, auc_interval, tpr_at_fpr
from aftertaste.tracing import ModelInfo, Needs, Traced


def content_hash(content: str) -> int:
    digest = hashlib.sha256(content.encode("utf-8", "replace")).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


class Figures(TypedDict):
    """How a score did on held-out rows."""

    auc: float
    auc_low: float
    auc_high: float
    tpr_at_1pct_fpr: float


class Gain(TypedDict):
    """The AUC that one score has over another, with its paired interval."""

    auc: float
    auc_low: float
    auc_high: float


class Report(TypedDict, total=False):
    """How a detector did on labelled rows that the part in question was not fitted on."""

    validation_rows: int
    detector: Figures
    text_only: Figures
    model_only: Figures
    combined: Figures
    label_free: Figures
    model_adds: Gain
    includes_text: bool
    parts: list[str]
    gains: dict[str, Gain]
    """What each optional part added to those before it, whether it was kept or not."""
    aim: str
    """What the blend's weights were fitted for: "auc", or the competition's "score"."""
    layers: list[int]
    cost: float


@storable("origin")
@dataclass(frozen=True)
class Origin:
    """What a detector was fitted on. A text-only detector has no model and no token limits."""

    seen: np.ndarray
    """The sorted `content_hash` of each row."""
    model: str | None = None
    fingerprint: str | None = None
    max_tokens: int | None = None
    window: int | None = None
    resources: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each second model or corpus that its attacks used."""


@storable("fitted_part")
@dataclass(frozen=True)
class FittedPart:
    """A classifier, and the feature sets that it reads."""

    name: str
    features: list[FeatureSet]
    classifier: Any

    def margins(self, batch: "Batch") -> np.ndarray:
        return self.classifier.margins(*(batch.table(each) for each in self.features))


class Batch:
    """Rows to score. A feature set is worked out once, however many parts read it."""

    def __init__(self, rows: Sequence[Traced], context: Context | None) -> None:
        self._rows, self._context = rows, context
        self._tables: dict[FeatureSet, Any] = {}

    def table(self, features: FeatureSet) -> Any:
        if features not in self._tables:
            self._tables[features] = features.table(self._rows, self._context)
        return self._tables[features]


@dataclass(frozen=True)
class Detector(ABC):
    """A scorer that was fitted on labelled files, and is frozen. `fit` makes one."""

    method: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]
    """The names of its scores. The first is its verdict."""

    origin: Origin
    report: Report
    parts: list[FittedPart]

    @abstractmethod
    def _combine(self, margins: list[np.ndarray], batch: Batch) -> np.ndarray:
        """Its columns, from the margins of its parts."""

    @property
    def features(self) -> list[FeatureSet]:
        return [features for part in self.parts for features in part.features]

    @property
    def needs(self) -> Needs | None:
        """What the pass has to give it; None if it needs no model."""
        return Needs.of(features.needs for features in self.features)

    @property
    def wanted(self) -> Needs | None:
        """Another name for `needs`."""
        return self.needs

    @property
    def attacks(self) -> list[Attack]:
        """The attacks whose scores it takes as features."""
        return [each.function for each in self.features if isinstance(each, AttackFeature)]

    def score(self, rows: Sequence[Traced], context: Context | None = None) -> np.ndarray:
        """A row for each of `rows`, which all have a trace, and a column for each of `columns`."""
        batch = Batch(rows, context)
        return self._combine([part.margins(batch) for part in self.parts], batch)

    def was_fitted_on(self, content: str) -> bool:
        seen, code = self.origin.seen, content_hash(content)
        return bool(seen[min(int(np.searchsorted(seen, code)), len(seen) - 1)] == code)

    def check_model(self, info: ModelInfo) -> None:
        if self.origin.fingerprint not in (None, info.fingerprint):
            raise AftertasteError(
                f"This detector was fitted on other weights ({self.origin.model}) than those of "
                f"{info.name}, and doesn't carry over. Run `aftertaste fit` with this model."
            )

    def check_context(self, context: Context) -> None:
        """Refuse another model, second model or corpus than it was fitted with."""
        self.check_model(context.info)
        for resource, fingerprint in self.origin.resources.items():
            if context.fingerprint(resource) != fingerprint:
                flag = "--" + resource.replace("_", "-")
                raise AftertasteError(
                    f"This detector was fitted with another {flag}. Give it as `fit` had it."
                )


@dataclass(frozen=True)
class Fit:
    """A detector, with scores for labelled rows from parts that were not fitted on them."""

    detector: Detector
    sample_ids: list[str]
    labels: np.ndarray
    folds: np.ndarray
    out_of_fold: dict[str, np.ndarray]


def report_of(scores: dict[str, np.ndarray], labels: np.ndarray, own: str) -> Report:
    """`own` names the score that the detector gives."""
    figures: Any = {name: _figures(values, labels) for name, values in scores.items()}
    report: Report = {"validation_rows": len(labels), "detector": figures[own]}
    report.update(figures)
    if "combined" in scores:
        report["model_adds"] = gain_of(scores["combined"], scores["text_only"], labels)
    report["includes_text"] = own in ("text_only", "combined")
    return report


def gain_of(scores: np.ndarray, baseline: np.ndarray, labels: np.ndarray) -> Gain:
    gain, low, high = auc_gain(scores, baseline, labels)
    return {"auc": gain, "auc_low": low, "auc_high": high}


def _figures(scores: np.ndarray, labels: np.ndarray) -> Figures:
    low, high = auc_interval(scores, labels)
    return {
        "auc": auc(scores, labels),
        "auc_low": low,
        "auc_high": high,
        "tpr_at_1pct_fpr": tpr_at_fpr(scores, labels),
    }
