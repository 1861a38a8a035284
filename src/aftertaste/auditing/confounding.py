"""Can the suspects be told from the controls without the model? Then its scores prove little."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aftertaste.auditing.findings import Findings
from aftertaste.auditing.selection import Roster
from aftertaste.stats.metrics import auc
from aftertaste.stats.text import fit_text

FOLDS = 5
MOST_ON_A_SIDE = 2000
SMALLEST_THAT_MATTERS = 0.55
# Folds share training rows, so a cross-validated AUC scatters more than its standard error says.
_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class TextCheck:
    auc: float | None
    """None when the files are too few for any AUC to be told from chance."""
    threshold: float

    @property
    def confounded(self) -> bool:
        return self.auc is not None and self.auc >= self.threshold


def rows_to_check(roster: Roster, findings: Findings) -> np.ndarray:
    """Distinct files only: near-duplicates in two folds would give each other's side away."""
    sides = findings.distinct, findings.selection.controls
    return np.concatenate([roster.in_drawn_order(side)[:MOST_ON_A_SIDE] for side in sides])


def check_text(features: sparse.csr_matrix, suspect: np.ndarray) -> TextCheck:
    """The rows are those of `rows_to_check`: side by side, each side in random order."""
    pairs = int(suspect.sum()) * int((~suspect).sum())
    error = math.sqrt((len(suspect) + 1) / (12 * pairs))
    threshold = max(0.5 + _STANDARD_ERRORS * error, SMALLEST_THAT_MATTERS)
    if threshold > 1:
        return TextCheck(None, 1.0)
    folds = np.arange(len(suspect)) % FOLDS
    guesses = fit_text(features, suspect, folds)[1], _by_one_cue(features, suspect, folds)
    return TextCheck(max(auc(guess, suspect) for guess in guesses), threshold)


def _by_one_cue(features: sparse.csr_matrix, suspect: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Guess each fold's side from the one cue that best divides the other folds.

    With few files, a regression loses even a perfect cue, such as tabs, among thousands of words.
    """
    present = (features[:, np.unique(features.indices)] != 0).astype(np.float32)
    guesses = np.zeros(len(suspect))
    for fold in np.unique(folds):
        ours, theirs = (folds != fold) & suspect, (folds != fold) & ~suspect
        gaps = present.T @ (ours / ours.sum() - theirs / theirs.sum())
        best = np.abs(gaps).argmax()
        has_cue = present[:, best].toarray().ravel() > 0
        guesses[folds == fold] = (has_cue == (gaps[best] > 0))[folds == fold]
    return guesses
