"""Linear scorers, with margins for rows that they were not fitted on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aftertaste.stats.folds import out_of_fold
from aftertaste.stats.metrics import auc

_STRENGTHS = (0.003, 0.02, 0.15, 1.0)
_RIDGES = (0.3, 1.0, 3.0, 10.0)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Linear:
    """A weight for each column, and an intercept. The fields are a stored format."""

    weights: np.ndarray
    bias: float

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(lambda block: block @ self.weights + self.bias, rows)


def in_blocks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Apply `function` to a block of rows at a time, since they may be gigabytes of float16."""
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    return np.concatenate([function(rows[i : i + _ROWS_AT_ONCE].astype(float)) for i in starts])


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and a scale that is 1 where the column is constant."""
    centre = in_blocks(lambda block: block.sum(0, keepdims=True), rows).sum(0) / len(rows)
    squares = in_blocks(lambda block: ((block - centre) ** 2).sum(0, keepdims=True), rows)
    scale = np.sqrt(squares.sum(0) / len(rows))
    return centre, np.where(scale > 1e-7 * (1 + abs(centre)), scale, 1.0)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Ranks, spread as a standard normal sample is. Ties share a rank, and NaN stays NaN."""
    from scipy import special

    known, result = ~np.isnan(values), np.full(len(values), np.nan)
    _, levels, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    result[known] = special.ndtri(ranks / (known.sum() + 1))[levels]
    return result


def logistic(rows: np.ndarray, labels: np.ndarray, strength: float) -> Linear:
    """Class-balanced logistic regression. `strength` is the inverse of the L2 penalty."""
    from sklearn.linear_model import LogisticRegression

    centre, scale = moments(rows)
    solver = LogisticRegression(C=strength, solver="newton-cholesky", class_weight="balanced")
    solver.fit((rows - centre) / scale, labels)
    weights = solver.coef_[0] / scale
    return Linear(weights, float(solver.intercept_[0] - centre @ weights))


def tuned_logistic(
    rows: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> tuple[Linear, np.ndarray]:
    """`logistic` with the penalty that does best out of fold, and that penalty's margins."""
    tried = {
        strength: out_of_fold(lambda x, y, s=strength: logistic(x, y, s), rows, labels, folds)  # type: ignore[misc]
        for strength in _STRENGTHS
    }
    best = max(tried, key=lambda strength: auc(tried[strength], labels))
    return logistic(rows, labels, best), tried[best]


def blend(scores: np.ndarray, labels: np.ndarray, *, signed: bool = False) -> Linear:
    """Log-odds from scores that each mean member when high, so that no weight may be negative.

    A score that points the wrong way is noise, and turning it round would only fit that noise.
    `signed` frees the signs, for columns whose direction is unknown or that correct each other.
    """
    from scipy import optimize, special

    centre, scale = moments(scores)
    standard = np.column_stack([(scores - centre) / scale, np.ones(len(labels))])
    balance = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        margins = standard @ point
        value = balance @ np.logaddexp(0, np.where(labels, -margins, margins)) + point @ point / 2
        return value, standard.T @ (balance * (special.expit(margins) - labels)) + point

    # Just above 0, so that scores that validation can't tell apart still rank the rows.
    bounds = [(None if signed else 1e-3, None)] * len(centre) + [(None, None)]
    point = optimize.minimize(loss, np.full(len(bounds), 0.1), jac=True, bounds=bounds).x
    weights = point[:-1] / scale
    return Linear(weights, float(point[-1] - centre @ weights))


def ridge(rows: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> tuple[Linear, np.ndarray]:
    """Least squares for wide rows, from one Gram matrix a fold: its size ignores the row count.

    All columns are divided by one scale, so that principal components keep their relative sizes.
    The margins are scaled to a deviation of 1.
    """
    from scipy import linalg

    centre, scales = moments(rows)
    scale = np.sqrt(np.mean(scales**2))
    width, numbers = len(centre), np.unique(folds)
    grams = np.zeros((len(numbers), width, width), dtype=np.float32)
    pulls = np.zeros((len(numbers), width))
    shift, stretch = centre.astype(np.float32), scale.astype(np.float32)
    for index, fold in enumerate(numbers):
        members = np.flatnonzero(folds == fold)
        for part in np.array_split(members, len(members) // _ROWS_AT_ONCE + 1):
            block = (rows[part] - shift) / stretch
            grams[index] += block.T @ block
            pulls[index] += (labels[part] - labels[members].mean()).astype(np.float32) @ block
    gram, pull = grams.sum(axis=0, dtype=float), pulls.sum(axis=0)

    def solve(gram: np.ndarray, pull: np.ndarray, penalty: float) -> np.ndarray:
        penalised = gram + np.diag(np.full(width, penalty * max(width, len(labels) / 100)))
        return linalg.cho_solve(linalg.cho_factor(penalised, overwrite_a=True), pull) / scale

    tried = np.zeros((len(labels), len(_RIDGES)))
    for index, fold in enumerate(numbers):
        weights = np.column_stack(
            [solve(gram - grams[index], pull - pulls[index], p) for p in _RIDGES]
        )
        tried[folds == fold] = Linear(weights, -centre @ weights).margins(rows[folds == fold])
    best = int(np.argmax([auc(margins, labels) for margins in tried.T]))
    spread = tried[:, best].std() or 1.0
    weights = solve(gram, pull, _RIDGES[best]) / spread
    return Linear(weights, float(-centre @ weights)), tried[:, best] / spread
