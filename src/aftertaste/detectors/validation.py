"""What `fit` reports: the text alone, the detector, and what the model adds to the text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aftertaste.detectors.base import Detector
from aftertaste.stats.metrics import auc, auc_gain, auc_interval, tpr_at_fpr


@dataclass(frozen=True)
class Fit:
    """A detector, with scores for labelled rows from parts that were not fitted on them."""

    detector: Detector
    sample_ids: list[str]
    labels: np.ndarray
    folds: np.ndarray
    out_of_fold: dict[str, np.ndarray]


def summarise(scores: dict[str, np.ndarray], labels: np.ndarray, own: str) -> dict[str, Any]:
    """`own` names the score that the detector gives."""
    figures = {name: _figures(values, labels) for name, values in scores.items()}
    report: dict[str, Any] = {"validation_rows": len(labels), "detector": figures[own], **figures}
    if "combined" in scores:
        gain = auc_gain(scores["combined"], scores["text_only"], labels)
        report["model_adds"] = dict(zip(("auc", "auc_low", "auc_high"), gain, strict=True))
    return report | {"includes_text": own in ("text_only", "combined")}


def _figures(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    low, high = auc_interval(scores, labels)
    return {
        "auc": auc(scores, labels),
        "auc_low": low,
        "auc_high": high,
        "tpr_at_1pct_fpr": tpr_at_fpr(scores, labels),
    }
