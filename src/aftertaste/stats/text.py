"""The text-only classifier, which shows how well labels can be predicted without the model.

It is a logistic regression whose logits are centred on the mean training row. The fitted intercept
would carry the other folds' class balance into each fold's scores, and so push the pooled AUC of
random labels below chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aftertaste._util.errors import AftertasteError
from aftertaste.stats.linear import logistic_loss
from aftertaste.stats.metrics import has_both_classes
from aftertaste.stats.text_features import Cue, cues, text_features

__all__ = ["Cue", "TextClassifier", "cues", "fit_text", "text_features"]

# L2 penalties on the summed loss, strongest first.
_PENALTIES = tuple(100 / 4**step for step in range(8))
_PENALTY_WITHOUT_VALIDATION = _PENALTIES[2]


@dataclass(frozen=True, eq=False)
class TextClassifier:
    """A weight for each column of `text_features`, and an intercept. The fields are stored."""

    weights: np.ndarray
    bias: float

    def margins(self, features: sparse.csr_matrix) -> np.ndarray:
        """Return each row's log-odds of membership, relative to the average training file."""
        return np.asarray(features @ self.weights, np.float64) + self.bias


def fit_text(
    features: sparse.csr_matrix, labels: np.ndarray, folds: np.ndarray
) -> tuple[TextClassifier, np.ndarray]:
    """Fit the classifier on all the rows, and return it with each row's out-of-fold score.

    Each fold's penalty is chosen on the other folds, so no label affects its own row's score. The
    folds share training rows, though, so the scores' AUC varies more than DeLong's interval allows
    for.
    """
    labels, folds = np.asarray(labels, bool), np.asarray(folds)
    fold_ids = np.unique(folds)
    if not has_both_classes(labels):
        raise AftertasteError("The labels hold one class. Give both members and non-members.")
    if len(fold_ids) < 2:
        raise AftertasteError("Every row is in one fold. Give two folds or more.")

    weighted, columns, idf = _apply_idf(features)
    scores = np.zeros(len(labels))
    penalties, models = [], []
    for fold, next_fold in zip(fold_ids, np.roll(fold_ids, -1), strict=True):
        held_out = folds == fold
        if not has_both_classes(labels[~held_out]):
            continue
        validation = (
            folds == next_fold if len(fold_ids) > 2 else _select_every_fourth(labels, ~held_out)
        )
        penalty, start = _choose_penalty(weighted, labels, ~held_out & ~validation, validation)
        model = _fit_logistic(weighted[~held_out], labels[~held_out], penalty, start)
        raw = model.margins(weighted)
        scores[held_out] = raw[held_out] - raw[~held_out].mean()
        penalties.append(penalty)
        models.append(model)

    penalty = float(np.exp(np.log(penalties or _PENALTY_WITHOUT_VALIDATION).mean()))
    final = _fit_logistic(weighted, labels, penalty, models[-1] if models else None)
    weights = np.zeros(features.shape[1], np.float32)
    weights[columns] = final.weights * idf
    return TextClassifier(weights, final.bias - float(final.margins(weighted).mean())), scores


def _apply_idf(
    features: sparse.csr_matrix,
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """Keep the columns that occur in two rows or more, weighted by inverse document frequency.

    Return the weighted matrix, the columns kept, and their weights. No label is used.
    """
    document_counts = features.getnnz(axis=0)
    columns = np.flatnonzero(document_counts >= 2)
    idf = (1 + np.log(features.shape[0] / document_counts[columns])).astype(np.float32)
    weighted = features[:, columns]
    weighted.data *= idf[weighted.indices]
    return weighted, columns, idf


def _choose_penalty(
    features: sparse.csr_matrix, labels: np.ndarray, training: np.ndarray, validation: np.ndarray
) -> tuple[float, TextClassifier | None]:
    """Lower the penalty while the validation loss improves, and return the best one.

    Its fitted model is returned too, as a warm start. `training` and `validation` are row masks.
    """
    if not (has_both_classes(labels[training]) and has_both_classes(labels[validation])):
        return _PENALTY_WITHOUT_VALIDATION, None
    training_features, validation_features = features[training], features[validation]
    lowest, chosen, best = np.inf, _PENALTIES[0], None
    for penalty in _PENALTIES:
        model = _fit_logistic(training_features, labels[training], penalty, best)
        loss = logistic_loss(model.margins(validation_features), labels[validation])[0]
        if loss > 0.999 * lowest:
            break
        lowest, chosen, best = loss, penalty, model
    return chosen, best


def _fit_logistic(
    features: sparse.csr_matrix, labels: np.ndarray, penalty: float, start: TextClassifier | None
) -> TextClassifier:
    """Fit an L2-regularised logistic regression with L-BFGS, from the warm start `start`.

    The columns are centred implicitly. That converges sooner, and keeps the matrix sparse and
    float32.
    """
    from scipy import optimize

    centre = (features.T @ np.full(len(labels), 1 / len(labels), np.float32)).astype(np.float64)

    def classifier(parameters: np.ndarray) -> TextClassifier:
        return TextClassifier(
            parameters[:-1].astype(np.float32), float(parameters[-1] - centre @ parameters[:-1])
        )

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters[:-1]
        loss, logit_gradients = logistic_loss(classifier(parameters).margins(features), labels)
        gradient = features.T @ logit_gradients.astype(np.float32) - centre * logit_gradients.sum()
        return (
            loss + penalty / 2 * (weights @ weights),
            np.append(gradient + penalty * weights, logit_gradients.sum()),
        )

    parameters = np.zeros(features.shape[1] + 1)
    if start is not None:
        parameters = np.append(start.weights, start.bias + centre @ start.weights)
    options = {"ftol": 1e-4, "maxiter": 100, "maxcor": 5}
    return classifier(
        optimize.minimize(objective, parameters, jac=True, method="L-BFGS-B", options=options).x
    )


def _select_every_fourth(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return a mask of every fourth row of each class, out of the rows in the mask `among`."""
    chosen = np.zeros_like(labels)
    for side in (labels, ~labels):
        chosen[np.flatnonzero(among & side)[::4]] = True
    return chosen
