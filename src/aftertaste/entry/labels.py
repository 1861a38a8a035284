"""What is fitted on labelled rows: the text-only classifier, the detector, and their blends."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from aftertaste.attacks import Context, label_free
from aftertaste.corpus import SourceFile
from aftertaste.detectors import Detector
from aftertaste.detectors.stack import fit_stack
from aftertaste.detectors.training import FEWEST_OF_A_CLASS
from aftertaste.entry.checks import ROWS_COMPARED, rows_resemble
from aftertaste.entry.planning import Budget, Timing
from aftertaste.entry.submission import ExtraPassRecord, Figures, LabelCheck, Validation
from aftertaste.errors import AftertasteError
from aftertaste.stats.folds import assign_folds, out_of_fold
from aftertaste.stats.linear import Linear, blend
from aftertaste.stats.metrics import auc, auc_gain, measure
from aftertaste.stats.text import fit_text, text_features
from aftertaste.tracing import Trace, Traced

_SHARE_FOR_TEXT, _MOST_SHARE_FOR_TEXT = 0.1, 0.25
_USEFUL_ROWS_FOR_TEXT = 1000
_ROWS_TIMED = 200
_ROWS_FOR_A_SHORT_FIT = 5000

signed_blend = partial(blend, signed=True)


def enough_of_each_class(labels: np.ndarray) -> bool:
    return min(labels.sum(), (~labels).sum()) >= FEWEST_OF_A_CLASS


def labels_of(files: Sequence[SourceFile]) -> np.ndarray:
    return np.array([file.label for file in files], bool)


def traces_of(rows: Sequence[Traced]) -> list[Trace]:
    return [row.trace for row in rows if row.trace]


def label_free_of(traces: Sequence[Trace]) -> np.ndarray:
    return np.array([label_free(trace) for trace in traces])


def figures(scores: np.ndarray, labels: np.ndarray) -> Figures:
    """Novelty is left out, since it needs the reference attacks."""
    dropped = ("novelty", "score", "missing", "tied")
    return {k: v for k, v in asdict(measure(scores, labels)).items() if k not in dropped}


@dataclass(frozen=True)
class TextFit:
    """The text-only classifier's results. The label checks need them even if the score doesn't."""

    files: Sequence[SourceFile]
    """The labelled rows that there was time for, in random order."""
    margins: np.ndarray
    """Each file's margin, from a classifier that never saw it."""
    test_margins: np.ndarray
    """NaN for a test row that can't be scored."""
    resemblance: LabelCheck
    timing: Timing

    def test_log_odds(self) -> np.ndarray:
        weights = blend(self.margins[:, None], labels_of(self.files))
        return weights.margins(self.test_margins[:, None])


def fit_text_only(
    files: Sequence[SourceFile], test: Sequence[SourceFile], order: np.ndarray, budget: Budget
) -> TextFit:
    """Fit on as many of `files` as time allows, and score the rows of `test` that `order` lists."""
    _check_classes(labels_of(files), len(order))
    most = _rows_in_time(files, len(order), budget)
    files, started = files[:most], budget.used()
    _check_classes(labels := labels_of(files), len(order))
    features = text_features(file.content for file in files)
    classifier, margins = fit_text(features, labels, assign_folds(labels))
    timing = Timing(len(files), budget.used() - started)

    test_features = text_features(test[i].content for i in order)
    test_margins = np.full(len(test), np.nan)
    test_margins[order] = classifier.margins(test_features)
    distinct = list({test[i].content: row for row, i in enumerate(order)}.values())
    resemblance = rows_resemble(features, test_features[distinct[:most]])
    return TextFit(files, margins, test_margins, resemblance, timing)


def _check_classes(labels: np.ndarray, test_rows: int) -> None:
    if not enough_of_each_class(labels) or not test_rows:
        raise AftertasteError(
            f"{labels.sum():,} members and {(~labels).sum():,} non-members are usable, and a fit "
            f"needs {FEWEST_OF_A_CLASS} of each and a test row."
        )


def _rows_in_time(files: Sequence[SourceFile], test_rows: int, budget: Budget) -> int:
    """How many labelled rows the text classifier can afford, going by a small fit that is timed."""
    if len(files) <= _ROWS_TIMED:
        return _ROWS_TIMED
    labels, started = labels_of(files), budget.used()
    timed = np.concatenate([np.flatnonzero(side)[: _ROWS_TIMED // 2] for side in (labels, ~labels)])
    features = text_features(files[i].content for i in timed)
    for_test_rows = (budget.used() - started) * test_rows / len(timed)
    fit_text(features, labels[timed], assign_folds(labels[timed]))
    per_row = max((budget.used() - started) / len(timed), 1e-6)

    def affordable(share: float) -> int:
        rows = (share * budget.left() - for_test_rows) / per_row
        # The comparison with the test rows is a fit too, on as many rows of each kind.
        return int(max(rows / 3, rows - 2 * ROWS_COMPARED))

    useful = min(affordable(_MOST_SHARE_FOR_TEXT), _USEFUL_ROWS_FOR_TEXT)
    return max(affordable(_SHARE_FOR_TEXT), useful, _ROWS_TIMED)


@dataclass(frozen=True)
class ModelFit:
    """Log-odds of membership from the attached model's traces, however much of a row was read."""

    max_tokens: int
    detector: Detector | None
    """None if it did worse on validation than the label-free score, which then takes its place."""
    weights: Linear
    short_weights: dict[int, Linear]
    """Blends of the label-free score, for rows that were left at another `max_tokens`."""
    test_margins: np.ndarray | None
    """The test rows' text-only margins, if the blends take them."""
    context: Context
    out_of_fold: np.ndarray
    """The labelled rows' log-odds."""
    validation: Validation

    def log_odds(self, rows: Sequence[Traced], indices: Sequence[int]) -> np.ndarray:
        """For the test rows at `indices`, which were read whole or to `max_tokens`."""
        if self.detector:
            scores = self.detector.score(rows, self.context)[:, 0]
        else:
            scores = label_free_of(traces_of(rows))
        return self.weights.margins(_with_text(scores, self.test_margins, indices))

    def short_log_odds(self, scores: np.ndarray, max_tokens: int) -> np.ndarray:
        """From every test row's label-free score at `max_tokens`."""
        return self.short_weights[max_tokens].margins(_with_text(scores, self.test_margins))


def fit_model(
    rows: Sequence[Traced],
    margins: np.ndarray,
    test_margins: np.ndarray | None,
    context: Context,
    max_tokens: int,
    other_reads: Collection[int],
) -> ModelFit:
    """Fit on `rows`, which all have a trace of `max_tokens`, and on their text-only `margins`.

    The detector's own text part sees only these rows, so it is blended with the classifier that
    saw every labelled row. All weights are fitted on scores of rows that were held out. Without
    `test_margins`, the text stays out of the score.
    """
    with_text = test_margins is not None
    fit = fit_stack(rows, depth=context.info.depth, with_text=with_text, context=context)
    labels, held_out, text = fit.labels, fit.out_of_fold, margins if with_text else None
    candidates = {
        "detector": _with_text(held_out["combined" if with_text else "model_only"], text),
        "label_free": _with_text(held_out["label_free"], text),
    }
    blended = {name: out_of_fold(blend, c, labels, fit.folds) for name, c in candidates.items()}
    choice = max(blended, key=lambda name: auc(blended[name], labels))
    weights = blend(candidates[choice], labels)

    short_weights, traces = {max_tokens: blend(candidates["label_free"], labels)}, traces_of(rows)
    lengths = np.array([len(trace.sequence) for trace in traces])
    for other in set(other_reads) - {max_tokens}:
        # Only a file that goes on past a short read is ever scored by one.
        chosen = np.flatnonzero(lengths > other)[:_ROWS_FOR_A_SHORT_FIT]
        if not enough_of_each_class(labels[chosen]):
            chosen = np.arange(len(rows))[:_ROWS_FOR_A_SHORT_FIT]
        scores = label_free_of([traces[i].first(other) for i in chosen])
        short_weights[other] = blend(_with_text(scores, text, chosen), labels[chosen])

    combined = out_of_fold(blend, _with_text(held_out["combined"], margins), labels, fit.folds)
    validation: Validation = {
        "rows": len(rows),
        "depth": max_tokens,
        "text_only": figures(margins, labels),
        "label_free": figures(held_out["label_free"], labels),
        "model_only": figures(held_out["model_only"], labels),
        "combined": figures(combined, labels),
        "submitted": figures(blended[choice], labels),
        "weights": dict(zip([choice, "text_only"], weights.weights.tolist(), strict=False)),
    }
    detector = fit.detector if choice == "detector" else None
    return ModelFit(
        max_tokens,
        detector,
        weights,
        short_weights,
        test_margins,
        context,
        blended[choice],
        validation,
    )


def _with_text(
    scores: np.ndarray,
    margins: np.ndarray | None,
    indices: Sequence[int] | np.ndarray | slice = slice(None),
) -> np.ndarray:
    """A blend's columns: the scores, and the text-only margins at `indices` if there are any."""
    return np.column_stack([scores] if margins is None else [scores, margins[indices]])


def extra_pass_gain(table: np.ndarray, labels: np.ndarray) -> tuple[ExtraPassRecord, np.ndarray]:
    """Whether a second column helps the log-odds in the first, and the held-out log-odds of both.

    It does if the whole interval of the gain in AUC lies above 0.
    """
    if not enough_of_each_class(labels):
        return {"used": False, "reason": "too few rows got a score"}, table[:, 0]
    with_it = out_of_fold(signed_blend, table, labels, assign_folds(labels))
    gain, low, high = auc_gain(with_it, table[:, 0], labels)
    return {
        "used": low > 0,
        "reason": f"AUC gain {gain:+.3f} ({low:+.3f} to {high:+.3f})",
        "rows": len(labels),
        "auc_gain": gain,
        "auc_gain_low": low,
        "auc_gain_high": high,
    }, with_it
