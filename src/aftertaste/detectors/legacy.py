"""Classes and feature sets that only detectors saved in formats 1 and 2 use."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from aftertaste.detectors.detector import Batch, Detector, FittedPart
from aftertaste.detectors.features import LANGUAGES, feature_set
from aftertaste.detectors.storable import storable
from aftertaste.stats.linear import Linear
from aftertaste.tracing import Trace


@storable("aftertaste")
@dataclass(frozen=True)
class Stack(Detector):
    """A linear model on its parts' scores and, optionally, on a stacking network's score."""

    method: ClassVar[str] = "aftertaste"
    columns: ClassVar[tuple[str, ...]] = ("fitted",)

    blend: Linear
    stacking: FittedPart | None = None
    """A network whose inputs are the parts' scores and its own features."""

    def _combine(self, part_scores: list[np.ndarray], batch: Batch) -> np.ndarray:
        if self.stacking:
            table = np.column_stack([*part_scores, *map(batch.table, self.stacking.features)])
            part_scores = [*part_scores, self.stacking.classifier.margins(table)]
        return self.blend.margins(np.column_stack(part_scores))[:, None]


@feature_set("covariates/1", head=False)
def covariates(trace: Trace) -> list[float]:
    """Return a file's log lengths, whether it was truncated, and its one-hot language."""
    sizes = np.log([len(trace.sequence), len(trace.text) + 1])
    return [*sizes, trace.truncated, *(trace.language == name for name in LANGUAGES)]


@feature_set("weighted_mean/1", head=False, per_layer=True)
def weighted_mean(trace: Trace, layer: int) -> np.ndarray:
    """Return the SERSEM-weighted mean of a layer's hidden states."""
    return trace.pooled[layer][1]
