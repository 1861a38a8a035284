"""The fitted detector: several parts, blended by how each does out of fold."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import ClassVar, Literal

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Context, built_in, default_formula
from aftertaste.detectors.blending import covariates, tail_blend
from aftertaste.detectors.detector import (
    Batch,
    Detector,
    Fit,
    FittedPart,
    Gain,
    Origin,
    gain_of,
    report_of,
)
from aftertaste.detectors.evidence import EVIDENCE, LABEL_FREE, NETWORKS
from aftertaste.detectors.features import TEXT, AttackFeature, FeatureSet
from aftertaste.detectors.network import ENOUGH_FOR_A_NETWORK, fit_networks
from aftertaste.detectors.parts import TEXT_PART, Part
from aftertaste.detectors.pooling import POOLING
from aftertaste.detectors.probes import DYNAMICS, PROBES
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData, TrainingSet
from aftertaste.stats.folds import out_of_fold
from aftertaste.stats.linear import Linear, blend
from aftertaste.stats.metrics import measure
from aftertaste.tracing import Needs, Traced

MODEL_PARTS = (LABEL_FREE, EVIDENCE, NETWORKS, PROBES, DYNAMICS, POOLING)
"""The built-in parts, in the order in which they are tried."""
Aim = Literal["auc", "score"]
# The first edition's methods that a standard trace is enough for.
_REFERENCES = ("loss", "min_k", "calibrated_probs")

logger = logging.getLogger(__name__)


@storable("aftertaste")
@dataclass(frozen=True)
class Stack(Detector):
    """A logistic blend of its parts' margins: the log-odds of membership, with balanced classes."""

    method: ClassVar[str] = "aftertaste"
    columns: ClassVar[tuple[str, ...]] = ("fitted",)

    blend: Linear
    stacking: FittedPart | None = None
    """A network on the parts' margins and its own features, whose margin the blend takes too."""

    def _combine(self, margins: list[np.ndarray], batch: Batch) -> np.ndarray:
        if self.stacking:
            table = np.column_stack([*margins, *map(batch.table, self.stacking.features)])
            margins = [*margins, self.stacking.classifier.margins(table)]
        return self.blend.margins(np.column_stack(margins))[:, None]


@storable("text")
@dataclass(frozen=True)
class TextDetector(Detector):
    """The text-only classifier by itself. It knows nothing about any model."""

    method: ClassVar[str] = "text"
    columns: ClassVar[tuple[str, ...]] = ("text_only",)

    @property
    def needs(self) -> None:
        return None

    def _combine(self, margins: list[np.ndarray], batch: Batch) -> np.ndarray:
        return margins[0][:, None]


def needs_for(
    depth: int, parts: Sequence[Part] = MODEL_PARTS, head: bool = True, rows: int = 0
) -> Needs:
    """The pass that fitting `parts` on `rows` takes, given `depth` blocks, and the head or not."""
    tried = (part.feature_sets(part.layers(depth)) for part in parts if rows in part.rows)
    needs = (Needs.of(each.needs for each in features) for features in tried)
    return Needs.of(own for own in needs if head or not own.head)


def fit_stack(
    rows: Iterable[Traced],
    parts: Sequence[Part] = MODEL_PARTS,
    *,
    depth: int | None = None,
    with_text: bool = False,
    aim: Aim = "auc",
    seed: int = 0,
    context: Context | None = None,
    groups: Mapping[str, str] | None = None,
) -> Fit:
    """Fit on what the traces hold of `needs_for(depth, parts)`: what they lack is left out.

    By default, `depth` reaches as far as the first trace's pooled states do. Rows whose ids have
    the same `groups` entry share a fold.
    """
    rows, depth = with_depth(rows, depth)
    label_free = AttackFeature.of("label_free", default_formula())
    references = [
        AttackFeature.of(name, built_in()[name]) for name in _REFERENCES if aim == "score"
    ]
    features = chain(features_of(parts, depth), [TEXT, covariates, label_free], references)
    with TrainingSet(rows, features, seed, context, groups) as data:
        ensemble = _Ensemble(data, parts, depth)
        text, text_only = fit_text_part(data)
        scores = {"text_only": text_only}
        if with_text:
            scores["model_only"] = ensemble.out_of_fold
            ensemble.offer(text, text_only, always=True)
        if len(data.labels) in ENOUGH_FOR_A_NETWORK:
            ensemble.offer_stacking()
        if not with_text:
            scores["combined"] = ensemble.blended(text_only)
        own = "combined" if with_text else "model_only"
        found_before = [data.table(each)[:, 0] for each in references if each in data]
        weights, scores[own], aim = ensemble.final_blend(aim, found_before)
        if label_free in data:
            scores["label_free"] = data.table(label_free)[:, 0]

    return ensemble.as_fit(weights, scores, own, aim)


def features_of(parts: Iterable[Part], depth: int) -> list[FeatureSet]:
    return [each for part in parts for each in part.feature_sets(part.layers(depth))]


def fit_parts(data: TrainingSet, parts: Sequence[Part], depth: int) -> Fit:
    """A detector of `parts` alone, on tables that other detectors may be fitted on too."""
    ensemble = _Ensemble(data, parts, depth)
    weights, margins, aim = ensemble.final_blend("auc", [])
    return ensemble.as_fit(weights, {"model_only": margins}, "model_only", aim)


class _Ensemble:
    """The parts that have been kept so far, with their out-of-fold margins."""

    def __init__(self, data: TrainingSet, parts: Sequence[Part], depth: int) -> None:
        self._data = data
        self._margins: list[np.ndarray] = []
        self.parts: list[FittedPart] = []
        self.stacking: FittedPart | None = None
        self.gains: dict[str, Gain] = {}
        for part in (part for part in parts if len(data.labels) in part.rows):
            if fitted := fit_part(part, features_of([part], depth), data):
                self.offer(*fitted, always=part.always)
        if not self.parts:
            raise AftertasteError(
                "No part can be fitted on this pass. Raise --cost, or add --parts."
            )

    @cached_property
    def out_of_fold(self) -> np.ndarray:
        """The blend of the parts that are kept."""
        return self.blended()

    def blended(self, *more: np.ndarray) -> np.ndarray:
        table = np.column_stack([*self._margins, *more])
        return out_of_fold(blend, table, self._data.labels, self._data.folds)

    def offer(self, part: FittedPart, margins: np.ndarray, always: bool) -> None:
        if always or not self.parts or self._helps(part.name, margins):
            self.parts.append(part)
            self._keep(margins)

    def offer_stacking(self) -> None:
        """A network on the margins, the length and the language, for their interactions."""
        table = np.column_stack([*self._margins, self._data.table(covariates)])
        networks, margins = fit_networks(table, TrainingData([covariates], self._data))
        if self._helps("stacking", margins):
            self.stacking = FittedPart("stacking", [covariates], networks)
            self._keep(margins)

    def final_blend(self, aim: Aim, references: list[np.ndarray]) -> tuple[Linear, np.ndarray, Aim]:
        """The blend for `aim`, if that serves it better out of fold than the logistic one."""
        labels, folds, table = self._data.labels, self._data.folds, np.column_stack(self._margins)
        plain = self.out_of_fold
        if aim == "score":
            aimed = np.zeros(len(labels))
            for held in (folds == fold for fold in np.unique(folds)):
                weights = tail_blend(table[~held], labels[~held], [r[~held] for r in references])
                aimed[held] = weights.margins(table[held])
            if measure(aimed, labels, references).score > measure(plain, labels, references).score:
                return tail_blend(table, labels, references), aimed, "score"
        return blend(table, labels), plain, "auc"

    def as_fit(self, weights: Linear, scores: dict[str, np.ndarray], own: str, aim: Aim) -> Fit:
        data = self._data
        report = report_of(scores, data.labels, own)
        names = [part.name for part in (*self.parts, self.stacking) if part]
        report.update({"parts": names, "gains": self.gains, "aim": aim})
        detector = Stack(Origin(np.unique(data.hashes)), report, self.parts, weights, self.stacking)
        return Fit(detector, data.sample_ids, data.labels, data.folds, scores)

    def _keep(self, margins: np.ndarray) -> None:
        self._margins.append(margins)
        vars(self).pop("out_of_fold", None)

    def _helps(self, name: str, margins: np.ndarray) -> bool:
        gain = gain_of(self.blended(margins), self.out_of_fold, self._data.labels)
        self.gains[name] = gain
        logger.info("The part %s adds %+.3f AUC (%+.3f to %+.3f).", name, *gain.values())
        return gain["auc_low"] > 0


def fit_text_detector(
    rows: Iterable[Traced], *, seed: int = 0, groups: Mapping[str, str] | None = None
) -> Fit:
    with TrainingSet(rows, [TEXT], seed, groups=groups) as data:
        text, margins = fit_text_part(data)
    scores = {"text_only": margins}
    report = report_of(scores, data.labels, "text_only")
    detector = TextDetector(Origin(np.unique(data.hashes)), report, [text])
    return Fit(detector, data.sample_ids, data.labels, data.folds, scores)


def with_depth(rows: Iterable[Traced], depth: int | None) -> tuple[Iterable[Traced], int]:
    """The rows, all still to come, and `depth` or else that of the first trace's pooled states."""
    if depth is not None:
        return rows, depth
    traced = (row for row in rows if row.trace)
    first = list(islice(traced, 1))
    layers = [layer for row in first if row.trace for layer in row.trace.pooled]
    return chain(first, traced), max(layers, default=0) + 1


def fit_part(
    part: Part, asked: Sequence[FeatureSet], data: TrainingSet
) -> tuple[FittedPart, np.ndarray] | None:
    """The fitted part and its out-of-fold margins; None if the traces lack one of its sets."""
    features = [each for each in asked if each in data]
    if {each.name for each in features} != {each.name for each in part.features}:
        return None
    classifier, margins = part.learner(TrainingData(features, data))
    used = getattr(classifier, "tables_used", range(len(features)))
    return FittedPart(part.name, [features[place] for place in used], classifier), margins


def fit_text_part(data: TrainingSet) -> tuple[FittedPart, np.ndarray]:
    fitted = fit_part(TEXT_PART, [TEXT], data)
    assert fitted is not None
    return fitted
