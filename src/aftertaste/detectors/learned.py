"""The stored form of what an entry learned from labels, which a later run can reuse."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from aftertaste.detectors.blend import HeldOutScores
from aftertaste.detectors.detector import Detector
from aftertaste.detectors.storable import storable
from aftertaste.stats.text_features import COLUMNS

SignalKind = Literal["text", "representation", "memory"]
"""What a score reads: the file alone, a model's hidden states, or the target's token probabilities.

Only the last, "memory", can show memorisation.
"""


@storable("learned_score")
@dataclass(frozen=True)
class LearnedScore:
    """One signal, with the held-out scores from which a later run can fit its weight."""

    name: str
    kind: SignalKind
    held_out: HeldOutScores
    """Its row ids are content hashes, so the rows of different runs can be matched."""
    detector: Detector | None = None
    """None for an attack or the label-free score, which have no fitted parameters."""
    max_tokens: int = 0
    """The token limit of the forward pass over the labelled rows."""


@storable("learned")
@dataclass(frozen=True)
class Learned:
    """Everything that `--save-detector` hands from Stage 1 to Stage 2."""

    scores: list[LearnedScore]
    sample: list[np.ndarray]
    """The three CSR arrays of `sample_features`. It is empty for a detector from `fit`."""

    @classmethod
    def of(cls, scores: list[LearnedScore], sample: sparse.csr_matrix) -> "Learned":
        return cls(scores, [sample.data, sample.indices, sample.indptr])

    @property
    def sample_features(self) -> sparse.csr_matrix | None:
        """The text features of some labelled rows, to test new rows for distribution shift."""
        if not self.sample:
            return None
        return sparse.csr_matrix(tuple(self.sample), shape=(len(self.sample[2]) - 1, COLUMNS))
