"""The fitted detector: several parts, blended by how each does out of fold."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import ClassVar

import numpy as np

from aftertaste.attacks import Context, default_formula
from aftertaste.detectors.detector import (
    Detector,
    Fit,
    FittedPart,
    Gain,
    Origin,
    gain_of,
    report_of,
)
from aftertaste.detectors.features import TEXT, AttackFeature, FeatureSet
from aftertaste.detectors.parts import MODEL_PARTS, TEXT_PART, Part
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData, TrainingSet
from aftertaste.errors import AftertasteError
from aftertaste.stats.folds import out_of_fold
from aftertaste.stats.linear import Linear, blend
from aftertaste.tracing import Needs, Traced

logger = logging.getLogger(__name__)


@storable("aftertaste")
@dataclass(frozen=True)
class Stack(Detector):
    """A logistic blend of its parts' margins: the log-odds of membership, with balanced classes."""

    method: ClassVar[str] = "aftertaste"
    columns: ClassVar[tuple[str, ...]] = ("fitted",)

    blend: Linear

    def _combine(self, margins: list[np.ndarray]) -> np.ndarray:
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

    def _combine(self, margins: list[np.ndarray]) -> np.ndarray:
        return margins[0][:, None]


def needs_for(depth: int, parts: Sequence[Part] = MODEL_PARTS, head: bool = True) -> Needs:
    """The pass that fitting `parts` takes, if it may run `depth` blocks, and the head or not."""
    needs = [[each.needs for each in part.feature_sets(part.layers(depth))] for part in parts]
    return Needs.of(chain(*(own for own in needs if head or not Needs.of(own).head)))


def fit_stack(
    rows: Iterable[Traced],
    parts: Sequence[Part] = MODEL_PARTS,
    *,
    depth: int | None = None,
    with_text: bool = False,
    seed: int = 0,
    context: Context | None = None,
) -> Fit:
    """Fit on what the traces hold of `needs_for(depth, parts)`: what they lack is left out.

    By default, `depth` reaches as far as the first trace's pooled states do.
    """
    rows, depth = with_depth(rows, depth)
    asked = {part.name: part.feature_sets(part.layers(depth)) for part in parts}
    label_free = AttackFeature.of("label_free", default_formula())
    with TrainingSet(rows, chain(*asked.values(), [TEXT, label_free]), seed, context) as data:
        labels, folds = data.labels, data.folds
        kept: list[FittedPart] = []
        margins: list[np.ndarray] = []
        gains: dict[str, Gain] = {}

        def blended(*more: np.ndarray) -> np.ndarray:
            return out_of_fold(blend, np.column_stack([*margins, *more]), labels, folds)

        for part in parts:
            if not (fitted := fit_part(part, asked[part.name], data)):
                continue
            if margins and not part.always:
                gain = gains[part.name] = gain_of(blended(fitted[1]), blended(), labels)
                logger.info(
                    "The part %s adds %+.3f AUC (%+.3f to %+.3f).", part.name, *gain.values()
                )
                if gain["auc_low"] <= 0:
                    continue
            kept.append(fitted[0])
            margins.append(fitted[1])
        if not kept:
            raise AftertasteError(
                "No part can be fitted on this pass. Raise --cost, or add --parts."
            )
        text, text_only = fit_text_part(data)
        scores = {"text_only": text_only, "model_only": blended(), "combined": blended(text_only)}
        if label_free in data:
            scores["label_free"] = data.table(label_free)[:, 0]

    if with_text:
        kept.append(text)
        margins.append(text_only)
    report = report_of(scores, labels, "combined" if with_text else "model_only")
    report.update({"parts": [part.name for part in kept], "gains": gains})
    weights = blend(np.column_stack(margins), labels)
    detector = Stack(Origin(np.unique(data.hashes)), report, kept, weights)
    return Fit(detector, data.sample_ids, labels, folds, scores)


def fit_text_detector(rows: Iterable[Traced], *, seed: int = 0) -> Fit:
    with TrainingSet(rows, [TEXT], seed) as data:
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
    learnt = part.learner(TrainingData(features, data))
    return None if learnt is None else (FittedPart(part.name, features, learnt[0]), learnt[1])


def fit_text_part(data: TrainingSet) -> tuple[FittedPart, np.ndarray]:
    fitted = fit_part(TEXT_PART, [TEXT], data)
    assert fitted is not None
    return fitted
