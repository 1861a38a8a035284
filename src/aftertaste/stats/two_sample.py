"""A classifier two-sample test: can two sets of files be told apart by their text alone?"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from aftertaste.stats.metrics import auc, auc_interval
from aftertaste.stats.text import fit_text

# The threshold is high because folds share training rows, which makes a cross-validated AUC vary
# more than its standard error suggests.
_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class TwoSampleTest:
    """The result of the test: the better classifier's out-of-fold AUC, with its 95% interval."""

    auc: float
    auc_low: float
    auc_high: float
    critical_auc: float
    """The lowest AUC at which the difference between the sets is significant."""
    rows: int
    predictions: np.ndarray | None = field(default=None, compare=False, repr=False)
    """Each row's out-of-fold score for belonging to the first set."""

    @property
    def testable(self) -> bool:
        """Whether there are enough files for any AUC to be significant."""
        return self.critical_auc <= 1

    @property
    def significant(self) -> bool:
        return self.auc >= self.critical_auc


def two_sample_test(
    first: sparse.csr_matrix,
    second: sparse.csr_matrix,
    *,
    folds: int = 5,
    groups: np.ndarray | None = None,
) -> TwoSampleTest:
    """Test whether a classifier can tell two sets of `text_features` rows apart.

    It tries the text classifier and the best single feature. Each set must be in random order and
    free of duplicates, since near-duplicates in different folds would leak their set. Rows with the
    same number in `groups` share a fold, provided that each set is then in two folds or more. If
    the sets are too small to test, the AUC is 0.5 and its interval runs from 0 to 1.
    """
    sizes = first.shape[0], second.shape[0]
    rows, pairs = sum(sizes), math.prod(sizes)
    error = math.sqrt((rows + 1) / (12 * pairs)) if pairs else math.inf
    critical = 0.5 + _STANDARD_ERRORS * error
    if critical > 1:
        return TwoSampleTest(0.5, 0.0, 1.0, critical, rows)
    features = sparse.vstack([first, second], format="csr")
    is_first, row_folds = np.repeat([True, False], sizes), np.arange(rows) % folds
    if groups is not None and all(np.ptp(groups[side] % folds) for side in (is_first, ~is_first)):
        row_folds = groups % folds
    predictions = (
        fit_text(features, is_first, row_folds)[1],
        _predict_from_best_feature(features, is_first, row_folds),
    )
    best = max(predictions, key=lambda each: auc(each, is_first))
    return TwoSampleTest(auc(best, is_first), *auc_interval(best, is_first), critical, rows, best)


def _predict_from_best_feature(
    features: sparse.csr_matrix, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Predict each fold's labels from the single feature that best separates the other folds.

    With few files, a regression misses even a perfect feature, such as tabs, among thousands of
    words.
    """
    present = (features[:, np.unique(features.indices)] != 0).astype(np.float32)
    predictions = np.zeros(len(labels))
    for fold in np.unique(folds):
        positives, negatives = (folds != fold) & labels, (folds != fold) & ~labels
        gaps = present.T @ (positives / positives.sum() - negatives / negatives.sum())
        best = np.abs(gaps).argmax()
        has_feature = present[:, best].toarray().ravel() > 0
        predictions[folds == fold] = (has_feature == (gaps[best] > 0))[folds == fold]
    return predictions
