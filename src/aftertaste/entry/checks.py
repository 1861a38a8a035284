"""Whether the labels that are attached are any guide to this model and these test rows."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import Ridge

from aftertaste.entry.scales import folds_of, normal_scores
from aftertaste.stats.metrics import auc, auc_interval, measure
from aftertaste.stats.text import fit_text, text_features
from aftertaste.tracing import Trace

ROWS_CHECKED = 3000
LEAST_EVIDENCE = 0.53
"""The AUC beyond the text below which an effect may be no more than text that was missed."""
MOST_DIFFERENCE = 0.6
"""Test rows differ if the whole interval for telling them from labelled rows lies above this."""

_ROWS_COMPARED = 1000


@dataclass(frozen=True)
class Check:
    passed: bool
    auc: float
    auc_low: float
    auc_high: float
    rows: int

    def __str__(self) -> str:
        return f"AUC {self.auc:.3f}, {self.auc_low:.3f} to {self.auc_high:.3f}, {self.rows:,} rows"


def figures(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """For the record. Novelty is left out, since it needs the reference attacks."""
    dropped = ("novelty", "score", "missing", "tied")
    return {k: v for k, v in asdict(measure(scores, labels)).items() if k not in dropped}


def rows_resemble(labelled: sparse.csr_matrix, test: sparse.csr_matrix) -> Check:
    """Can a text classifier tell the two sets apart? Both are given in random order."""
    sides = [labelled[:_ROWS_COMPARED], test[:_ROWS_COMPARED]]
    is_test = np.repeat([False, True], [side.shape[0] for side in sides])
    margins = fit_text(sparse.vstack(sides, format="csr"), is_test, folds_of(is_test, 3))[1]
    low, high = auc_interval(margins, is_test)
    return Check(low <= MOST_DIFFERENCE, auc(margins, is_test), low, high, len(is_test))


def labels_describe_model(
    traces: Sequence[Trace], evidence: np.ndarray, labels: np.ndarray, text_margins: np.ndarray
) -> Check:
    """Do members have more token-level `evidence` than non-members with the same kind of text?

    A probe or a text classifier separates another model's labels too, by the text alone, so
    neither can answer this. The evidence is regressed on the label and on all that the text says
    of either; the label's effect is given as the AUC that it would have by itself.
    """
    traces, labels = traces[:ROWS_CHECKED], labels[:ROWS_CHECKED]
    margins, ranked = text_margins[:ROWS_CHECKED], normal_scores(evidence[:ROWS_CHECKED])
    texts = [trace.text.encode("utf-8", "replace") for trace in traces]
    languages = np.array([trace.language or "" for trace in traces])
    size = np.log([len(trace.sequence) for trace in traces])
    controls = np.column_stack(
        [
            margins,
            np.tanh(margins / 2),
            _foreseen(text_features(trace.text for trace in traces), ranked, labels),
            size,
            size**2,
            [len(zlib.compress(text)) / max(len(text), 1) for text in texts],
            *(languages == name for name in np.unique(languages)),
        ]
    )
    both = np.column_stack([labels, ranked])
    fitted, _, rank, _ = np.linalg.lstsq(controls, both, rcond=None)
    label, rest = (both - controls @ fitted).T
    spread = max(label @ label, 1e-9)
    effect = label @ rest / spread
    noise = np.sqrt(((rest - effect * label) ** 2).sum() / max(len(rest) - rank - 1, 1))
    gap, margin = effect / max(noise, 1e-9), 1.96 / np.sqrt(spread)
    area, low, high = special.ndtr((gap + np.array([0, -margin, margin])) / np.sqrt(2)).tolist()
    return Check(low > 0.5 and area >= LEAST_EVIDENCE, area, low, high, len(labels))


def _foreseen(features: sparse.csr_matrix, evidence: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The evidence that a row's words alone lead one to expect, from a fit without that row."""
    features = features[:, np.flatnonzero(features.getnnz(axis=0))]
    folds, result = folds_of(labels), np.zeros(len(evidence))
    for held in (folds == number for number in np.unique(folds)):
        ridge = Ridge(alpha=1.0, solver="sparse_cg", tol=1e-3).fit(features[~held], evidence[~held])
        result[held] = ridge.predict(features[held])
    return result
