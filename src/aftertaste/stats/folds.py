"""Cross-validation: stratified, grouped folds, and out-of-fold scores."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

# For speed, each stratum's small groups are merged into this many bundles for each fold.
_BUNDLES_PER_FOLD = 100
# Where a large group forces a choice, balancing labels counts this much more than balancing strata.
_LABEL_PRIORITY = 5


class Scorer(Protocol):
    """A fitted model. `margins` returns a score for each row, which is higher for members."""

    def margins(self, rows: np.ndarray) -> np.ndarray: ...


def assign_folds(
    labels: ArrayLike,
    *,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    count: int = 5,
    seed: int = 0,
) -> np.ndarray:
    """Assign each row to one of `count` folds, spreading each label and stratum evenly.

    Rows of one group, such as near-duplicates, share a fold. With fewer rows or groups than
    `count`, some folds stay empty. scikit-learn's splitters are not used because they refuse such
    small classes, and the grouped one takes about a minute for 250,000 groups.
    """
    classes = _encode_categories(labels)
    rows = len(classes)
    stratum = np.zeros(rows, int) if strata is None else _encode_categories(strata)
    group = np.arange(rows) if groups is None else _encode_categories(groups)
    if rows == 0:
        return np.zeros(0, int)
    # A cell is one combination of a label and a stratum.
    cells = _encode_categories(classes * (stratum.max() + 1) + stratum)
    random = np.random.default_rng(seed)
    if group.max() + 1 == rows:
        return _assign_round_robin(cells, count, random)
    bundles = _bundle_small_groups(group, cells, count * _BUNDLES_PER_FOLD, random)
    partitions = [
        (cells, 1),
        (classes, _LABEL_PRIORITY * (stratum.max() + 1)),
        (np.zeros_like(cells), 1),
    ]
    return _assign_bundles(bundles, partitions, count, random)[bundles]


def out_of_fold(
    fit: Callable[[np.ndarray, np.ndarray], Scorer],
    rows: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Return each row's score from a model that was fitted on the other folds."""
    scores = np.zeros(len(labels))
    for fold in np.unique(folds):
        held_out = folds == fold
        scores[held_out] = fit(rows[~held_out], labels[~held_out]).margins(rows[held_out])
    return scores


def _encode_categories(values: ArrayLike) -> np.ndarray:
    """Number the distinct values from 0. Objects are compared as text, so None is a value too."""
    array = np.asarray(values)
    return np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)[1]


def _assign_round_robin(cells: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Assign items to `count` bins in turn, cell by cell, and in random order within a cell."""
    bins = np.empty(len(cells), int)
    bins[np.lexsort((random.random(len(cells)), cells))] = np.arange(len(cells)) % count
    return bins


def _bundle_small_groups(
    groups: np.ndarray, cells: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Return each row's bundle. A large group is one, and a cell's small groups share `count`."""
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    group_cells = cells[first_rows]
    large = sizes * count > np.bincount(cells)[group_cells]
    bundles = group_cells * count + _assign_round_robin(group_cells, count, random)
    bundles[large] = -1 - np.flatnonzero(large)
    return _encode_categories(bundles)[groups]


def _assign_bundles(
    bundles: np.ndarray,
    partitions: list[tuple[np.ndarray, int]],
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Return each bundle's fold. From the largest, each goes where its kinds of row are scarcest.

    Each of `partitions` gives every row a kind, such as its label, and has a weight that says how
    much it matters to balance those kinds.
    """
    from scipy import sparse

    ones = np.ones(len(bundles))
    kind_counts = sparse.hstack(
        [sparse.csr_matrix((ones, (bundles, kinds))) for kinds, _ in partitions], format="csr"
    )
    costs = np.concatenate([weight / np.bincount(kinds) for kinds, weight in partitions])
    sizes = np.bincount(bundles)
    filled, folds = np.zeros((count, len(costs))), np.zeros(len(sizes), int)
    for bundle in np.lexsort((random.random(len(sizes)), -sizes)):
        span = slice(*kind_counts.indptr[bundle : bundle + 2])
        kinds, rows = kind_counts.indices[span], kind_counts.data[span]
        folds[bundle] = np.argmin(filled[:, kinds] @ (rows * costs[kinds]))
        filled[folds[bundle], kinds] += rows
    return folds
