"""The record's validation figures: out-of-fold AUC and TPR for each kind of signal."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from aftertaste.detectors.blend import BlendFit, HeldOutScores
from aftertaste.detectors.folds import has_enough_labels
from aftertaste.entry.signals import LABEL_FREE, EntrySignal, blend_signals
from aftertaste.stats.metrics import measure


def measure_scores(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return AUC and TPR with their intervals. Novelty is omitted: it needs reference attacks."""
    omitted = ("novelty", "score", "missing", "tied")
    return {k: v for k, v in asdict(measure(scores, labels)).items() if k not in omitted}


def validate(signals: Sequence[EntrySignal], submitted: BlendFit) -> dict[str, Any] | None:
    """Measure each kind of signal, their combination and the submitted score on the same rows.

    The rows are those of the smallest fit that have every signal in the submitted blend. If there
    are too few, the submitted score can't be measured, and gets no figure.
    """
    validated = [s for s in signals if has_enough_labels(s.learned.held_out.labels)]
    if not (fitted := [signal.learned for signal in validated if signal.learned.detector]):
        return None
    smallest = min(reversed(fitted), key=lambda score: len(score.held_out))
    groups = {
        "text_only": [s for s in validated if s.learned.kind == "text"],
        "representation": [s for s in validated if s.learned.kind == "representation"],
        "label_free": [s for s in validated if s.name == LABEL_FREE],
        "memory": [s for s in validated if s.learned.kind == "memory"],
        "model_only": [s for s in validated if s.learned.kind != "text"],
    }
    if groups["model_only"]:
        groups["combined"] = validated
    scores = {name: _combine(group) for name, group in groups.items() if group}
    rows = smallest.held_out
    complete = rows[np.isin(rows.row_ids, submitted.out_of_fold.row_ids)]
    if has_enough_labels(complete.labels):
        rows, scores["submitted"] = complete, submitted.out_of_fold

    figures: dict[str, Any] = {"rows": len(rows), "depth": smallest.max_tokens or None}
    for name, held_out in scores.items():
        known = np.isfinite(values := held_out.look_up(rows.row_ids))
        if has_enough_labels(rows.labels[known]):
            figures[name] = measure_scores(values[known], rows.labels[known])
    figures["weights"] = {
        "text_only" if name == "text_classifier" else name: submitted.blend.weight_of(name)
        for name in submitted.blend.signals
    }
    return figures


def _combine(signals: Sequence[EntrySignal]) -> HeldOutScores:
    """Return the signals' out-of-fold blend, or the last one's scores if there is none to make."""
    if len(signals) > 1 and (fit := blend_signals(signals, use_priors=False)).blend.steps:
        return fit.out_of_fold
    return signals[-1].for_blend().held_out
