"""What labelled rows teach about the attached model: log-odds for each depth of reading."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aftertaste.attacks import label_free
from aftertaste.detectors import Detector
from aftertaste.detectors.stack import fit_stack
from aftertaste.entry.checks import figures
from aftertaste.entry.labels import Labels, has_both_classes
from aftertaste.entry.scales import Blend, cross_blended, fit_blend
from aftertaste.tracing import Traced

_ROWS_FOR_A_SHALLOW_FIT = 5000


@dataclass(frozen=True)
class Lesson:
    depth: int
    detector: Detector | None
    """None if it did worse on validation than the label-free score, which then takes its place."""
    deep: Blend
    shallow: dict[int, Blend]
    """For rows that were read less deeply than the detector knows."""
    text: np.ndarray | None
    """The test rows' text-only margins, if the blends take them."""
    out_of_fold: np.ndarray
    """The labelled rows' log-odds."""
    validation: dict[str, Any]

    def odds(self, rows: Sequence[Traced], places: Sequence[int]) -> np.ndarray:
        model = self.detector.score(rows)[:, 0] if self.detector else label_free_of(rows)
        return self.deep([model] if self.text is None else [model, self.text[list(places)]])

    def shallow_odds(self, scores: np.ndarray, depth: int) -> np.ndarray:
        return self.shallow[depth]([scores] if self.text is None else [scores, self.text])


def label_free_of(rows: Sequence[Traced], depth: int = 1 << 62) -> np.ndarray:
    return np.array([label_free(row.trace.first(depth)) for row in rows if row.trace])


def labels_of(rows: Sequence[Traced]) -> np.ndarray:
    return np.array([row.file.label for row in rows], bool)


def margins_of(rows: Sequence[Traced], labels: Labels) -> np.ndarray:
    return labels.margins[[int(row.file.sample_id) for row in rows]]


def learn(rows: Sequence[Traced], labels: Labels, depth: int, others: Collection[int]) -> Lesson:
    """`rows` all have traces of `depth`; `others` are the depths that test rows may be left at.

    The detector's own text part sees only these rows, so it is blended with the classifier that
    saw every labelled row. All weights are fitted on scores of rows that were held out.
    """
    with_text = labels.test_odds is not None
    fit = fit_stack(rows, with_text=with_text)
    place = {sample_id: number for number, sample_id in enumerate(fit.sample_ids)}
    order = [place[row.file.sample_id] for row in rows]
    held_out = {name: scores[order] for name, scores in fit.out_of_fold.items()}
    truth, margins = labels_of(rows), margins_of(rows, labels)

    def columns(model: np.ndarray, chosen: Any = slice(None)) -> list[np.ndarray]:
        return [model, margins[chosen]] if with_text else [model]

    results = {
        "text_only": margins,
        "label_free": held_out["label_free"],
        "model_only": held_out["model_only"],
        "combined": cross_blended([held_out["combined"], margins], truth),
    }
    candidates = [held_out["combined" if with_text else "model_only"], held_out["label_free"]]
    blended = [cross_blended(columns(scores), truth) for scores in candidates]
    choice = int(np.argmax([figures(scores, truth)["auc"] for scores in blended]))
    deep = fit_blend(columns(candidates[choice]), truth)

    shallow = {depth: fit_blend(columns(held_out["label_free"]), truth)}
    sizes = np.array([len(row.trace.sequence) for row in rows if row.trace])
    for other in set(others) - {depth}:
        # Only a file that goes on past a shallow read is ever scored by one.
        chosen = np.flatnonzero(sizes > other)[:_ROWS_FOR_A_SHALLOW_FIT]
        if not has_both_classes(truth[chosen].tolist()):
            chosen = np.arange(len(rows))[:_ROWS_FOR_A_SHALLOW_FIT]
        scores = label_free_of([rows[i] for i in chosen], other)
        shallow[other] = fit_blend(columns(scores, chosen), truth[chosen])

    parts = ["label_free" if choice else "detector", "text_only"]
    validation = {
        "rows": len(rows),
        "depth": depth,
        **{name: figures(scores, truth) for name, scores in results.items()},
        "submitted": figures(blended[choice], truth),
        "weights": dict(zip(parts, deep.slopes(), strict=False)),
    }
    text = labels.test_margins if with_text else None
    detector = None if choice else fit.detector
    return Lesson(depth, detector, deep, shallow, text, blended[choice], validation)
