"""Cross-validation: folds that are stratified and keep groups whole, and out-of-fold margins."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from aftertaste._util.errors import AftertasteError

# How many pieces each stratum's small groups are bundled into, for each fold.
_BUNDLES_PER_FOLD = 100
# Where a large group forces a choice, even labels count this much more than even strata.
_LABEL_PRIORITY = 5


class Scorer(Protocol):
    """A fitted model that gives each row a margin, higher for members."""

    def margins(self, rows: np.ndarray) -> np.ndarray: ...


def assign_folds(
    labels: ArrayLike,
    *,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    count: int = 5,
    seed: int = 0,
) -> np.ndarray:
    """A fold number below `count` for each row, with each label and stratum spread evenly.

    Rows of one group, such as near-duplicates, share a fold. With fewer rows or groups than
    `count`, some folds stay empty. scikit-learn's splitters refuse such small classes, and its
    grouped one takes about a minute for 250,000 groups.
    """
    classes = _codes(labels)
    rows = len(classes)
    stratum = np.zeros(rows, int) if strata is None else _codes(strata)
    group = np.arange(rows) if groups is None else _codes(groups)
    if not rows == len(stratum) == len(group):
        raise AftertasteError("Labels, strata and groups differ in length. Give one for each row.")
    if rows == 0:
        return np.zeros(0, int)
    cells = _codes(classes * (stratum.max() + 1) + stratum)
    random = np.random.default_rng(seed)
    if group.max() + 1 == rows:
        return _deal(cells, count, random)
    bundles = _bundle_small_groups(group, cells, count * _BUNDLES_PER_FOLD, random)
    partitions = [
        (cells, 1),
        (classes, _LABEL_PRIORITY * (stratum.max() + 1)),
        (np.zeros_like(cells), 1),
    ]
    return _balance(bundles, partitions, count, random)[bundles]


def out_of_fold(
    fit: Callable[[np.ndarray, np.ndarray], Scorer],
    rows: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Each row's margin from a model that was fitted on the other folds."""
    margins = np.zeros(len(labels))
    for fold in np.unique(folds):
        held = folds == fold
        margins[held] = fit(rows[~held], labels[~held]).margins(rows[held])
    return margins


def _codes(values: ArrayLike) -> np.ndarray:
    """The values numbered from 0. They are compared as text if need be, so None is one too."""
    array = np.asarray(values)
    return np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)[1]


def _deal(cells: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Deal the items onto `count` piles, one cell after another, each in random order."""
    piles = np.empty(len(cells), int)
    piles[np.lexsort((random.random(len(cells)), cells))] = np.arange(len(cells)) % count
    return piles


def _bundle_small_groups(
    groups: np.ndarray, cells: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Each row's bundle: its group if that is large, else one of `count` for its cell."""
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    home = cells[first_rows]
    large = sizes * count > np.bincount(cells)[home]
    bundles = home * count + _deal(home, count, random)
    bundles[large] = -1 - np.flatnonzero(large)
    return _codes(bundles)[groups]


def _balance(
    bundles: np.ndarray,
    partitions: list[tuple[np.ndarray, int]],
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Each bundle's fold. Largest first, each goes where its kinds of row are scarcest.

    A partition gives each row a kind, and comes with the weight that its balance has.
    """
    from scipy import sparse

    ones = np.ones(len(bundles))
    tallies = sparse.hstack(
        [sparse.csr_matrix((ones, (bundles, kinds))) for kinds, _ in partitions], format="csr"
    )
    costs = np.concatenate([weight / np.bincount(kinds) for kinds, weight in partitions])
    sizes = np.bincount(bundles)
    filled, folds = np.zeros((count, len(costs))), np.zeros(len(sizes), int)
    for bundle in np.lexsort((random.random(len(sizes)), -sizes)):
        span = slice(*tallies.indptr[bundle : bundle + 2])
        kinds, rows = tallies.indices[span], tallies.data[span]
        folds[bundle] = np.argmin(filled[:, kinds] @ (rows * costs[kinds]))
        filled[folds[bundle], kinds] += rows
    return folds
