"""Computing the metrics of each score column, and of the cross-validated baseline classifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from aftertaste.commands.evaluate.result import UNKNOWN, AttackMeasures, OutOfFold
from aftertaste.stats.folds import assign_folds
from aftertaste.stats.linear import normal_scores
from aftertaste.stats.metrics import Ranking, has_both_classes

MIN_ROWS_PER_CLASS = 10
"""With fewer rows than this in a class, no classifier is fitted."""


@dataclass(frozen=True)
class MetricSettings:
    """The settings that apply to every column and every group of rows."""

    rates: dict[str, float]
    """The false-positive rates, keyed by their text in the results, such as "0.05"."""
    references: tuple[str, ...]
    against: str | None


def measure_columns(
    rankings: Mapping[str, Ranking], settings: MetricSettings
) -> dict[str, AttackMeasures]:
    """Compute each column's metrics, and its paired test if `settings.against` is set."""
    references = [rankings[name] for name in settings.references]
    results = {}
    for name, ranking in rankings.items():
        intervals = {key: ranking.tpr_interval(rate) for key, rate in settings.rates.items()}
        results[name] = AttackMeasures(
            **asdict(ranking.measure(references)),
            tpr_at={key: ranking.tpr(rate) for key, rate in settings.rates.items()},
            tpr_at_low={key: low for key, (low, _) in intervals.items()},
            tpr_at_high={key: high for key, (_, high) in intervals.items()},
        )
    if settings.against is not None:
        tests = {n: ranking.against(rankings[settings.against]) for n, ranking in rankings.items()}
        adjusted = _holm_adjust(
            {n: test.p_value for n, test in tests.items() if n != settings.against}
        )
        for name, test in tests.items():
            results[name] = replace(
                results[name],
                auc_gain=test.gain,
                auc_gain_low=test.low,
                auc_gain_high=test.high,
                auc_gain_p=test.p_value,
                auc_gain_p_holm=adjusted.get(name, 1.0),
            )
    return results


def measure_groups(
    groups: Mapping[str, np.ndarray],
    scores: Mapping[str, np.ndarray],
    labels: np.ndarray,
    settings: MetricSettings,
) -> dict[str, dict[str, AttackMeasures]]:
    """Compute the metrics of each group of rows that has both classes, at its own thresholds."""
    return {
        group: measure_columns(
            {name: Ranking(column[rows], labels[rows]) for name, column in scores.items()},
            settings,
        )
        for group, rows in groups.items()
        if has_both_classes(labels[rows])
    }


def length_quartiles(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows of each length quartile, by its range. Tied lengths may merge quartiles."""
    known = np.isfinite(lengths)
    edges = np.quantile(lengths[known], [0.25, 0.5, 0.75], method="higher")
    numbers = np.where(known, np.searchsorted(edges, lengths, side="right"), -1)
    groups = {}
    for number in np.unique(numbers[known]):
        rows = np.flatnonzero(numbers == number)
        low, high = f"{lengths[rows].min():.0f}", f"{lengths[rows].max():.0f}"
        groups[low if low == high else f"{low}-{high}"] = rows
    return groups if known.all() else groups | {UNKNOWN: np.flatnonzero(~known)}


def can_fit(labels: np.ndarray) -> bool:
    return min(labels.sum(), (~labels).sum()) >= MIN_ROWS_PER_CLASS


def ablate_columns(
    rankings: Mapping[str, Ranking], labels: np.ndarray, attacks: Mapping[str, AttackMeasures]
) -> tuple[OutOfFold, dict[str, AttackMeasures]]:
    """Combine all columns out of fold, and add to `attacks` the AUC that is lost without each.

    Columns are converted to ranks, so their scales and outliers don't matter. Weights may be
    negative, since one score often corrects another.
    """
    features = np.column_stack([normal_scores(ranking.levels) for ranking in rankings.values()])
    discriminant = _Discriminant(features, labels)
    all_columns = np.arange(len(rankings))
    combined = Ranking(discriminant.scores(all_columns), labels)
    results = {}
    for index, name in enumerate(rankings):
        without = Ranking(discriminant.scores(np.delete(all_columns, index)), labels)
        test = combined.against(without)
        results[name] = replace(
            attacks[name], auc_added=test.gain, auc_added_low=test.low, auc_added_high=test.high
        )
    return _summarise(combined), results


def length_baseline(lengths: np.ndarray, labels: np.ndarray) -> OutOfFold:
    """Evaluate a classifier that sees only the length.

    It is quadratic in the length's rank, so members may be long, short or in between.
    """
    ranks = np.nan_to_num(normal_scores(lengths))
    discriminant = _Discriminant(np.column_stack([ranks, ranks**2]), labels)
    return _summarise(Ranking(discriminant.scores(np.arange(2)), labels))


def sample_rows(labels: np.ndarray, count: int) -> np.ndarray:
    """Draw up to `count` rows at random, with the classes as balanced as possible."""
    random = np.random.default_rng(0)
    rare, common = sorted((np.flatnonzero(labels), np.flatnonzero(~labels)), key=len)
    rare = random.permutation(rare)[: count // 2]
    return np.sort(np.concatenate([rare, random.permutation(common)[: count - len(rare)]]))


def text_baseline(texts: Sequence[str], labels: np.ndarray) -> OutOfFold | None:
    """Cross-validate the text classifier, or return None if there are too few texts.

    Identical texts share a fold.
    """
    from aftertaste.stats.text import fit_text, text_features

    copies = {text: number for number, text in enumerate(texts)}
    if len(copies) < MIN_ROWS_PER_CLASS or not can_fit(labels):
        return None
    folds = assign_folds(labels, groups=[copies[text] for text in texts])
    return _summarise(Ranking(fit_text(text_features(texts), labels, folds)[1], labels))


class _Discriminant:
    """Cross-validated linear discriminants on any subset of the features.

    Each is a ridge regression on the label. The Gram matrix and X'y are computed once for each
    fold, so leaving out a column costs only a small linear solve.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        folds = assign_folds(labels)
        features = features - features.mean(axis=0)
        self._rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self._fold_features = [features[rows] for rows in self._rows]
        targets = [labels[rows] - labels[rows].mean() for rows in self._rows]
        grams = np.array([fold.T @ fold for fold in self._fold_features])
        moments = np.array([t @ fold for t, fold in zip(targets, self._fold_features, strict=True)])
        # The penalty is small, so that the difference between two similar columns still counts.
        penalty = (1 + 1e-5 * len(labels)) * np.eye(features.shape[1])
        self._grams, self._moments = (
            grams.sum(axis=0) - grams + penalty,
            moments.sum(axis=0) - moments,
        )

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Return each row's out-of-fold score, using only the features at positions `columns`."""
        scores = np.zeros(sum(map(len, self._rows)))
        for rows, fold, gram, moment in zip(
            self._rows, self._fold_features, self._grams, self._moments, strict=True
        ):
            weights = np.zeros(len(moment))
            weights[columns] = np.linalg.solve(gram[np.ix_(columns, columns)], moment[columns])
            scores[rows] = fold @ weights
        return scores


def _summarise(ranking: Ranking) -> OutOfFold:
    return OutOfFold(ranking.auc(), *ranking.auc_interval(), ranking.tpr(), len(ranking.labels))


def _holm_adjust(p_values: Mapping[str, float]) -> dict[str, float]:
    """Apply Holm's step-down adjustment, which controls the family-wise error rate."""
    adjusted, largest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        largest = max(largest, p_values[name] * (len(p_values) - rank))
        adjusted[name] = min(largest, 1.0)
    return adjusted
