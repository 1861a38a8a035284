"""The part `text`: a classifier on words, character n-grams and layout, with no model.

It is not in the registry, because `--with-text` and `--no-text` decide whether it is used.
"""

import numpy as np

from aftertaste.detectors.features import TEXT
from aftertaste.detectors.parts.base import Part
from aftertaste.detectors.training import TrainingData
from aftertaste.stats.text import TextClassifier, fit_text


def _fit_text(data: TrainingData) -> tuple[TextClassifier, np.ndarray]:
    return fit_text(next(data.tables()), data.labels, data.folds)


TEXT_PART = Part("text", [TEXT], _fit_text, always=True)
