"""The text-only classifier: how much of a labelled set can be solved without the model?

It is a logistic regression whose margins are measured from the average row that it was fitted on.
Its own intercept would carry the other folds' class balance into each fold's margins, and so push
the pooled AUC of unrelated labels below chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aftertaste._util.errors import AftertasteError
from aftertaste.stats.metrics import has_both_classes
from aftertaste.stats.text_features import Cue, cues, text_features

__all__ = ["Cue", "TextClassifier", "cues", "fit_text", "text_features"]

# L2 penalties on the summed loss, strongest first.
_PENALTIES = tuple(100 / 4**step for step in range(8))
_PENALTY_WITHOUT_VALIDATION = _PENALTIES[2]


@dataclass(frozen=True, eq=False)
class TextClassifier:
    """A weight for each column of `text_features`, and an intercept: a stored format."""

    weights: np.ndarray
    bias: float

    def margins(self, features: sparse.csr_matrix) -> np.ndarray:
        """Log-odds of membership, against the average file's, for rows of `text_features`."""
        return np.asarray(features @ self.weights, np.float64) + self.bias


def fit_text(
    features: sparse.csr_matrix, labels: np.ndarray, folds: np.ndarray
) -> tuple[TextClassifier, np.ndarray]:
    """The classifier of all the rows, and each row's margin from one that never saw its fold.

    Each fold's penalty is chosen among the other folds, so no label bears on its own margin.
    The folds learn from each other, though, so the margins' AUC varies more than DeLong's interval
    allows for.
    """
    labels, folds = np.asarray(labels, bool), np.asarray(folds)
    numbers = np.unique(folds)
    if not features.shape[0] == len(labels) == len(folds):
        raise AftertasteError("Features, labels and folds differ in length. Give one for each row.")
    if not has_both_classes(labels):
        raise AftertasteError("The labels hold one class. Give both members and non-members.")
    if len(numbers) < 2:
        raise AftertasteError("Every row is in one fold. Give two folds or more.")

    shared, columns, rarity = _weighted_by_rarity(features)
    margins = np.zeros(len(labels))
    penalties, models = [], []
    for number, following in zip(numbers, np.roll(numbers, -1), strict=True):
        held = folds == number
        if not has_both_classes(labels[~held]):
            continue
        checked = folds == following if len(numbers) > 2 else _every_fourth(labels, ~held)
        penalty, start = _choose_penalty(shared, labels, ~held & ~checked, checked)
        model = _solve(shared[~held], labels[~held], penalty, start)
        raw = model.margins(shared)
        margins[held] = raw[held] - raw[~held].mean()
        penalties.append(penalty)
        models.append(model)

    penalty = float(np.exp(np.log(penalties or _PENALTY_WITHOUT_VALIDATION).mean()))
    final = _solve(shared, labels, penalty, models[-1] if models else None)
    weights = np.zeros(features.shape[1], np.float32)
    weights[columns] = final.weights * rarity
    return TextClassifier(weights, final.bias - float(final.margins(shared).mean())), margins


def _weighted_by_rarity(
    features: sparse.csr_matrix,
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """Keep the columns that several rows share, and scale up the rare ones. No label is read."""
    files = features.getnnz(axis=0)
    columns = np.flatnonzero(files >= 2)
    rarity = (1 + np.log(features.shape[0] / files[columns])).astype(np.float32)
    shared = features[:, columns]
    shared.data *= rarity[shared.indices]
    return shared, columns, rarity


def _choose_penalty(
    features: sparse.csr_matrix, labels: np.ndarray, fitted: np.ndarray, checked: np.ndarray
) -> tuple[float, TextClassifier | None]:
    """Relax the penalty while the checked rows gain by it. Its fit is returned as a warm start."""
    if not (has_both_classes(labels[fitted]) and has_both_classes(labels[checked])):
        return _PENALTY_WITHOUT_VALIDATION, None
    training, checking = features[fitted], features[checked]
    lowest, chosen, best = np.inf, _PENALTIES[0], None
    for penalty in _PENALTIES:
        model = _solve(training, labels[fitted], penalty, best)
        loss = _loss(model.margins(checking), labels[checked])[0]
        if loss > 0.999 * lowest:
            break
        lowest, chosen, best = loss, penalty, model
    return chosen, best


def _solve(
    features: sparse.csr_matrix, labels: np.ndarray, penalty: float, start: TextClassifier | None
) -> TextClassifier:
    """Fit on centred columns, which converges sooner, while the matrix stays sparse and float32."""
    from scipy import optimize

    centre = (features.T @ np.full(len(labels), 1 / len(labels), np.float32)).astype(np.float64)

    def classifier(point: np.ndarray) -> TextClassifier:
        return TextClassifier(point[:-1].astype(np.float32), float(point[-1] - centre @ point[:-1]))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point[:-1]
        loss, slopes = _loss(classifier(point).margins(features), labels)
        gradient = features.T @ slopes.astype(np.float32) - centre * slopes.sum()
        return (
            loss + penalty / 2 * (weights @ weights),
            np.append(gradient + penalty * weights, slopes.sum()),
        )

    point = np.zeros(features.shape[1] + 1)
    if start is not None:
        point = np.append(start.weights, start.bias + centre @ start.weights)
    options = {"ftol": 1e-4, "maxiter": 100, "maxcor": 5}
    return classifier(
        optimize.minimize(objective, point, jac=True, method="L-BFGS-B", options=options).x
    )


def _loss(margins: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed logistic loss with the classes balanced, and its slope in each margin."""
    from scipy import special

    share = labels.mean()
    balance = np.where(labels, 0.5 / share, 0.5 / (1 - share))
    losses = np.logaddexp(0, np.where(labels, -margins, margins))
    return float(balance @ losses), balance * (special.expit(margins) - labels)


def _every_fourth(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    chosen = np.zeros_like(labels)
    for side in (labels, ~labels):
        chosen[np.flatnonzero(among & side)[::4]] = True
    return chosen
