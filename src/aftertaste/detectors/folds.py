"""Cross-validation folds for labelled files, and the fewest labels that can fill them."""

import numpy as np
from scipy import sparse

from aftertaste._util.errors import AftertasteError
from aftertaste.stats.folds import assign_folds

FOLDS = 5
MIN_ROWS_PER_CLASS = 20

_MIN_ROWS_TO_CLUSTER = 1000  # Fewer can't fill the folds with whole clusters.
_CLUSTERS, _ITERATIONS = 30, 6
_MIN_FILES_PER_WORD, _MAX_DOCUMENT_FREQUENCY = 3, 0.05


def has_enough_labels(labels: np.ndarray) -> bool:
    """Return whether each class has enough rows to fit or validate on."""
    return min(labels.sum(), (~labels).sum()) >= MIN_ROWS_PER_CLASS


def check_label_counts(members: int, non_members: int) -> None:
    """Raise an error that names the cause, unless each class has enough rows to fit on."""
    if not members and not non_members:
        raise AftertasteError(
            "No usable row has a label. Give a table with a membership column, or name the "
            "column with --label-column."
        )
    if not members or not non_members:
        raise AftertasteError(
            f"Every labelled row is a {'member' if members else 'non-member'}. Give both classes."
        )
    if min(members, non_members) < MIN_ROWS_PER_CLASS:
        raise AftertasteError(
            f"Too few labels: {members} members and {non_members} non-members. Give at least "
            f"{MIN_ROWS_PER_CLASS} distinct files of each, or score without a detector."
        )


def guess_projects(text_features: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray | None:
    """Group files by vocabulary, as a stand-in for their unknown projects.

    Random folds reward a classifier for recognising a project, which is no help on new projects.
    The result is None if the groups can't fill every fold with both classes.
    """
    if len(labels) < _MIN_ROWS_TO_CLUSTER:
        return None
    clusters = cluster_by_words(text_features)
    folds = assign_folds(labels, groups=clusters, count=FOLDS)
    are_filled = all(has_enough_labels(labels[folds == fold]) for fold in range(FOLDS))
    return clusters if are_filled else None


def cluster_by_words(text_features: sparse.csr_matrix) -> np.ndarray:
    """Run spherical k-means on IDF-weighted uncommon words, and return each file's cluster."""
    from sklearn.preprocessing import normalize

    num_files, files_per_word = text_features.shape[0], text_features.getnnz(axis=0)
    words = np.flatnonzero(
        (files_per_word >= _MIN_FILES_PER_WORD)
        & (files_per_word <= _MAX_DOCUMENT_FREQUENCY * num_files)
    )
    if not len(words):
        return np.arange(num_files)
    idf = sparse.diags(np.log(num_files / files_per_word[words]).astype(np.float32))
    vectors = normalize((text_features[:, words] > 0).astype(np.float32) @ idf).tocsr()
    centres = vectors[:_CLUSTERS]
    for _ in range(_ITERATIONS):
        nearest = (vectors @ centres.T.toarray()).argmax(axis=1)
        assignment = np.ones(num_files, np.float32), (nearest, np.arange(num_files))
        centres = normalize(sparse.csr_matrix(assignment, shape=(_CLUSTERS, num_files)) @ vectors)
    return nearest
