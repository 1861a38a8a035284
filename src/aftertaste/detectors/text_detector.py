"""The text-only classifier as a detector of its own. It knows nothing about any model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from aftertaste.detectors.base import Detector, Origin
from aftertaste.detectors.examples import Examples
from aftertaste.detectors.validation import Fit, summarise
from aftertaste.stats.text import TextClassifier, fit_text, text_features
from aftertaste.tracing import Traced


@dataclass(frozen=True)
class TextDetector(Detector):
    method: ClassVar[str] = "text"
    columns: ClassVar[tuple[str, ...]] = ("text_only",)

    classifier: TextClassifier

    @property
    def wanted(self) -> None:
        return None

    def score(self, rows: Sequence[Traced]) -> np.ndarray:
        return text_margins(self.classifier, rows)[:, None]


def text_margins(classifier: TextClassifier, rows: Sequence[Traced]) -> np.ndarray:
    return classifier.margins(text_features(row.file.content for row in rows))


def fit_text_detector(rows: Iterable[Traced], *, seed: int = 0) -> Fit:
    with Examples(rows, {}, seed) as examples:
        classifier, margins = fit_text(examples.text, examples.labels, examples.folds)
    scores = {"text_only": margins}
    report = summarise(scores, examples.labels, "text_only")
    detector = TextDetector(Origin(np.unique(examples.hashes)), report, classifier)
    return Fit(detector, examples.sample_ids, examples.labels, examples.folds, scores)
