"""The text-only classifier, fitted on as many labelled rows as time allows, in honest folds."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus import SourceFile
from aftertaste.detectors.detector import FittedPart, Origin, content_hash, report_of
from aftertaste.detectors.features import TEXT
from aftertaste.detectors.learned import HeldOut, LearnedScore
from aftertaste.detectors.stack import TextDetector
from aftertaste.detectors.training import FEWEST_OF_A_CLASS, FOLDS
from aftertaste.entry.budget import Budget
from aftertaste.entry.checks import ROWS_COMPARED
from aftertaste.entry.signals import enough_of_each_class
from aftertaste.stats.folds import assign_folds
from aftertaste.stats.text import fit_text, text_features

SHARE_FOR_TEXT = 0.25
"""Of the time. No signal learns from a label for less."""
FEWEST_TO_CLUSTER = 1000
"""Fewer rows can't fill the folds with whole clusters, and share few projects anyway."""

_ROWS_TIMED = 200
_GROWTH = 2.0
"""A row costs this much more in a large fit than in a small one, which converges sooner."""
_CLUSTERS, _ROUNDS = 30, 6
_COMMONEST_WORD = 0.05


def labels_of(files: Sequence[SourceFile]) -> np.ndarray:
    return np.array([file.label for file in files], bool)


def hashes_of(files: Sequence[SourceFile]) -> np.ndarray:
    return np.array([content_hash(file.content) for file in files], np.int64)


def check_classes(files: Sequence[SourceFile]) -> None:
    if not enough_of_each_class(labels := labels_of(files)):
        raise AftertasteError(
            f"{labels.sum():,} members and {(~labels).sum():,} non-members are usable, and a fit "
            f"needs {FEWEST_OF_A_CLASS} of each."
        )


def sample_of(files: Sequence[SourceFile]) -> sparse.csr_matrix:
    """The features of as many rows, in random order, as a comparison takes."""
    return text_features(list(dict.fromkeys(file.content for file in files))[:ROWS_COMPARED])


def fit_text_only(files: Sequence[SourceFile], by_clusters: bool) -> LearnedScore:
    """With `by_clusters`, rows of like words share a fold."""
    check_classes(files)
    labels, hashes = labels_of(files), hashes_of(files)
    features = text_features(file.content for file in files)
    clusters = _usable_clusters(features, labels) if by_clusters else None
    classifier, margins = fit_text(features, labels, assign_folds(labels, groups=clusters))
    report = report_of({"text_only": margins}, labels, "text_only")
    parts = [FittedPart("text", [TEXT], classifier)]
    detector = TextDetector(Origin(np.unique(hashes)), report, parts)
    return LearnedScore("text_classifier", "text", HeldOut(hashes, labels, margins), detector)


def clusters_by_id(files: Sequence[SourceFile]) -> dict[str, str] | None:
    """The groups for a fit on `files`; None if they are too few, or clusters follow the labels."""
    clusters = _usable_clusters(text_features(file.content for file in files), labels_of(files))
    if clusters is None:
        return None
    return {file.sample_id: f"#{n}" for file, n in zip(files, clusters, strict=True)}


def _usable_clusters(features: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray | None:
    if len(labels) < FEWEST_TO_CLUSTER:
        return None
    folds = assign_folds(labels, groups=(clusters := word_clusters(features)))
    are_filled = all(enough_of_each_class(labels[folds == fold]) for fold in range(FOLDS))
    return clusters if are_filled else None


def word_clusters(features: sparse.csr_matrix) -> np.ndarray:
    """Spherical k-means on uncommon words, which the files of one project share. No label is read.

    Random folds let a classifier recognise a project, which is no help on new projects.
    """
    count, using = features.shape[0], features.getnnz(axis=0)
    columns = np.flatnonzero((using >= 3) & (using <= _COMMONEST_WORD * count))
    if not len(columns):
        return np.arange(count)
    rarity = sparse.diags(np.log(count / using[columns]).astype(np.float32))
    rows = normalize((features[:, columns] > 0).astype(np.float32) @ rarity).tocsr()
    centres = rows[:_CLUSTERS]
    for _ in range(_ROUNDS):
        nearest = (rows @ centres.T.toarray()).argmax(axis=1)
        members = np.ones(count, np.float32), (nearest, np.arange(count))
        centres = normalize(sparse.csr_matrix(members, shape=(_CLUSTERS, count)) @ rows)
    return nearest


def affordable_rows(seconds_per_row: float, budget: Budget) -> int:
    """How many labelled rows the classifier can afford, going by the speed of a small fit."""
    return max(int(SHARE_FOR_TEXT * budget.left() / (_GROWTH * seconds_per_row)), _ROWS_TIMED)


def rows_in_time(files: Sequence[SourceFile], budget: Budget) -> int:
    """`affordable_rows`, from a small fit on `files` that is timed."""
    if len(files) <= _ROWS_TIMED:
        return len(files)
    labels, started = labels_of(files), budget.used()
    timed = np.concatenate([np.flatnonzero(side)[: _ROWS_TIMED // 2] for side in (labels, ~labels)])
    features = text_features(files[i].content for i in timed)
    fit_text(features, labels[timed], assign_folds(labels[timed]))
    return affordable_rows(max(budget.used() - started, 1e-6) / len(timed), budget)
