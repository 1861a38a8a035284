"""The figures of an evaluation: each column's, and those of the classifiers fitted out of fold."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from aftertaste.commands.evaluate.result import UNKNOWN, AttackMeasures, OutOfFold
from aftertaste.stats.folds import assign_folds
from aftertaste.stats.linear import normal_scores
from aftertaste.stats.metrics import Ranking, has_both_classes

FEWEST_TO_FIT = 10
"""With fewer rows than this in a class, no classifier is fitted."""


@dataclass(frozen=True)
class Questions:
    """What is asked of every column, on every set of rows."""

    rates: dict[str, float]
    """False-positive rates, by the text that keys their results."""
    references: tuple[str, ...]
    against: str | None


def measure_columns(
    rankings: Mapping[str, Ranking], questions: Questions
) -> dict[str, AttackMeasures]:
    references = [rankings[name] for name in questions.references]
    results = {}
    for name, ranking in rankings.items():
        intervals = {key: ranking.tpr_interval(rate) for key, rate in questions.rates.items()}
        results[name] = AttackMeasures(
            **asdict(ranking.measure(references)),
            tpr_at={key: ranking.tpr(rate) for key, rate in questions.rates.items()},
            tpr_at_low={key: low for key, (low, _) in intervals.items()},
            tpr_at_high={key: high for key, (_, high) in intervals.items()},
        )
    if questions.against is not None:
        tests = {n: ranking.against(rankings[questions.against]) for n, ranking in rankings.items()}
        adjusted = _holm({n: test.p_value for n, test in tests.items() if n != questions.against})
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
    questions: Questions,
) -> dict[str, dict[str, AttackMeasures]]:
    """The figures of each group of rows that holds both classes, with thresholds of its own."""
    return {
        group: measure_columns(
            {name: Ranking(column[rows], labels[rows]) for name, column in scores.items()},
            questions,
        )
        for group, rows in groups.items()
        if has_both_classes(labels[rows])
    }


def length_quartiles(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """The rows of each quartile, by its range. Equal lengths stay together, so some may merge."""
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
    return min(labels.sum(), (~labels).sum()) >= FEWEST_TO_FIT


def ablate_columns(
    rankings: Mapping[str, Ranking], labels: np.ndarray, attacks: Mapping[str, AttackMeasures]
) -> tuple[OutOfFold, dict[str, AttackMeasures]]:
    """Combine all the columns out of fold, and add to `attacks` what is lost without each.

    Columns enter by rank, so their scales and outliers don't matter. Weights may be negative,
    since one score often corrects another.
    """
    features = np.column_stack([normal_scores(ranking.levels) for ranking in rankings.values()])
    discriminant = _Discriminant(features, labels)
    everything = np.arange(len(rankings))
    combined = Ranking(discriminant.margins(everything), labels)
    results = {}
    for index, name in enumerate(rankings):
        without = Ranking(discriminant.margins(np.delete(everything, index)), labels)
        test = combined.against(without)
        results[name] = replace(
            attacks[name], auc_added=test.gain, auc_added_low=test.low, auc_added_high=test.high
        )
    return _out_of_fold(combined), results


def length_baseline(lengths: np.ndarray, labels: np.ndarray) -> OutOfFold:
    """A parabola in the length's rank, so that members may be long, short, or in between."""
    ranks = np.nan_to_num(normal_scores(lengths))
    discriminant = _Discriminant(np.column_stack([ranks, ranks**2]), labels)
    return _out_of_fold(Ranking(discriminant.margins(np.arange(2)), labels))


def sample_rows(labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows drawn at random, with the classes as even as they can be."""
    random = np.random.default_rng(0)
    rare, common = sorted((np.flatnonzero(labels), np.flatnonzero(~labels)), key=len)
    rare = random.permutation(rare)[: count // 2]
    return np.sort(np.concatenate([rare, random.permutation(common)[: count - len(rare)]]))


def text_baseline(texts: Sequence[str], labels: np.ndarray) -> OutOfFold | None:
    """The text-only classifier. Copies of a text share a fold; None if the texts are too few."""
    from aftertaste.stats.text import fit_text, text_features

    copies = {text: number for number, text in enumerate(texts)}
    if len(copies) < FEWEST_TO_FIT or not can_fit(labels):
        return None
    folds = assign_folds(labels, groups=[copies[text] for text in texts])
    return _out_of_fold(Ranking(fit_text(text_features(texts), labels, folds)[1], labels))


class _Discriminant:
    """Cross-validated linear discriminants on any subset of the features.

    Each is a ridge regression on the label, solved from one Gram matrix a fold, so that leaving
    out a column costs no new pass of fitting.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        folds = assign_folds(labels)
        features = features - features.mean(axis=0)
        self._rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self._blocks = [features[rows] for rows in self._rows]
        targets = [labels[rows] - labels[rows].mean() for rows in self._rows]
        grams = np.array([block.T @ block for block in self._blocks])
        pulls = np.array([t @ block for t, block in zip(targets, self._blocks, strict=True)])
        # Slight, so that the difference between two nearly equal columns can still count.
        penalty = (1 + 1e-5 * len(labels)) * np.eye(features.shape[1])
        self._grams, self._pulls = grams.sum(axis=0) - grams + penalty, pulls.sum(axis=0) - pulls

    def margins(self, columns: np.ndarray) -> np.ndarray:
        margins = np.zeros(sum(map(len, self._rows)))
        for rows, block, gram, pull in zip(
            self._rows, self._blocks, self._grams, self._pulls, strict=True
        ):
            weights = np.zeros(len(pull))
            weights[columns] = np.linalg.solve(gram[np.ix_(columns, columns)], pull[columns])
            margins[rows] = block @ weights
        return margins


def _out_of_fold(ranking: Ranking) -> OutOfFold:
    return OutOfFold(ranking.auc(), *ranking.auc_interval(), ranking.tpr(), len(ranking.labels))


def _holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's step-down adjustment, which bounds the chance of any false discovery."""
    adjusted, largest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        largest = max(largest, p_values[name] * (len(p_values) - rank))
        adjusted[name] = min(largest, 1.0)
    return adjusted
