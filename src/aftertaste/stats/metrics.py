"""How well scores tell members from non-members.

Higher means member. Missing scores (NaN) rank below every score and tie with each other, so an
attack gains nothing by skipping the rows that it finds hard. Intervals are at 95%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aftertaste.errors import AftertasteError

LOW_FPR = 0.01
_Z = 1.959963984540054


@dataclass(frozen=True)
class Measures:
    auc: float
    auc_low: float
    auc_high: float
    tpr_at_1pct_fpr: float
    tpr_low: float
    tpr_high: float
    novelty: float
    score: float
    """The competition's: the mean of AUC and novelty."""
    members: int
    non_members: int
    missing: int
    """Rows without a score."""
    tied: int
    """Rows with a score that a row of the other class has too."""


class _Ranking:
    """The rows' order, which is all that any metric here needs. Level 0 is for missing scores."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        scores, self.labels = np.asarray(scores, float), np.asarray(labels, bool)
        if scores.ndim != 1 or scores.shape != self.labels.shape:
            raise AftertasteError(
                f"Scores of shape {scores.shape} don't fit labels of shape {self.labels.shape}. "
                "Give one score and one label for each row."
            )
        if self.labels.all() or not self.labels.any():
            raise AftertasteError("The labels hold one class. Give both members and non-members.")
        present = ~np.isnan(scores)
        self.levels = np.zeros(len(scores), np.int64)
        self.levels[present] = np.unique(scores[present], return_inverse=True)[1] + 1
        self.members, self.others = self.levels[self.labels], self.levels[~self.labels]
        self.members_at = np.bincount(self.members, minlength=self.levels.max() + 1)
        self.others_at = np.bincount(self.others, minlength=self.levels.max() + 1)

    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """DeLong's components: for each row, the share of its pairs that are in the right order."""
        others_below = (np.cumsum(self.others_at) - self.others_at / 2) / len(self.others)
        members_below = (np.cumsum(self.members_at) - self.members_at / 2) / len(self.members)
        return others_below[self.members], 1 - members_below[self.others]

    def detected(self, false_positives: int) -> np.ndarray:
        """The members strictly above the (`false_positives` + 1)-th highest non-member."""
        if false_positives < 0:
            return np.zeros_like(self.labels)
        below = len(self.others) - false_positives
        return self.labels & (self.levels > np.searchsorted(np.cumsum(self.others_at), below))

    def tpr(self, false_positives: int) -> float:
        return float(self.detected(false_positives).sum() / len(self.members))

    def allowed(self, fpr: float) -> int:
        # 0.29 * 100 is 28.999… in floating point.
        return math.floor(fpr * len(self.others) + 1e-9)


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """The chance that a member outranks a non-member. Ties count half."""
    return float(_Ranking(scores, labels).placements()[0].mean())


def auc_interval(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """DeLong's variance, in Wilson's form so that the interval stays within 0 and 1.

    That variance vanishes when the classes separate, however few the rows. So the interval always
    allows for the share of the smaller class that a sample of its size can miss.
    """
    members, others = _Ranking(scores, labels).placements()
    area, variance = float(members.mean()), _variance(members, others)
    low = high = area
    if 0 < area < 1 and variance > 1e-20:
        low, high = _wilson(area, area * (1 - area) / variance)
    seen = _wilson(1, min(len(members), len(others)))[0]
    return min(low, area * seen), max(high, 1 - (1 - area) * seen)


def auc_gain(
    scores: np.ndarray, baseline: np.ndarray, labels: np.ndarray
) -> tuple[float, float, float]:
    """AUC less the baseline's on the same rows, then the ends of DeLong's paired interval."""
    ours, theirs = _Ranking(scores, labels).placements(), _Ranking(baseline, labels).placements()
    members, others = ours[0] - theirs[0], ours[1] - theirs[1]
    gain, margin = float(members.mean()), _Z * math.sqrt(_variance(members, others))
    return gain, max(gain - margin, -1.0), min(gain + margin, 1.0)


def detected(scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR) -> np.ndarray:
    """True for each member strictly above the (⌊fpr·N⌋ + 1)-th highest of the N non-members."""
    ranking = _Ranking(scores, labels)
    return ranking.detected(ranking.allowed(fpr))


def tpr_at_fpr(scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR) -> float:
    """The share of members that are `detected`. Nothing is interpolated."""
    ranking = _Ranking(scores, labels)
    return ranking.tpr(ranking.allowed(fpr))


def tpr_interval(
    scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR
) -> tuple[float, float]:
    """Two errors added in quadrature: from sampling members, and from placing the threshold.

    The second is often the larger, since a handful of non-members decide the threshold.
    """
    ranking = _Ranking(scores, labels)
    rate = ranking.tpr(ranking.allowed(fpr))
    low, high = _wilson(rate, len(ranking.members))
    expected = fpr * len(ranking.others)
    spread = _Z * math.sqrt(expected * (1 - fpr))
    strict = ranking.tpr(math.ceil(expected - spread) - 1)
    lenient = ranking.tpr(math.ceil(expected + spread))
    return (
        max(rate - math.hypot(rate - low, rate - strict), 0.0),
        min(rate + math.hypot(high - rate, lenient - rate), 1.0),
    )


def novelty(scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray]) -> float:
    """Our reading of the competition's novelty, whose exact formula isn't public.

    Each detected member counts 1, less the share of references that detect it too; the sum is
    divided by the number of members. With no references that is the TPR, novelty's upper bound.
    """
    found = detected(scores, labels)
    repeats = [np.count_nonzero(found & detected(other, labels)) for other in references]
    return float((found.sum() - sum(repeats) / max(len(repeats), 1)) / np.count_nonzero(labels))


def roc_curve(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False- and true-positive rates at every threshold, from (0, 0) to (1, 1)."""
    ranking = _Ranking(scores, labels)
    return (
        np.append(0, np.cumsum(ranking.others_at[::-1])) / len(ranking.others),
        np.append(0, np.cumsum(ranking.members_at[::-1])) / len(ranking.members),
    )


def measure(
    scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray] = ()
) -> Measures:
    ranking = _Ranking(scores, labels)
    area, new = float(ranking.placements()[0].mean()), novelty(scores, labels, references)
    members_at, others_at = ranking.members_at, ranking.others_at
    return Measures(
        area,
        *auc_interval(scores, labels),
        ranking.tpr(ranking.allowed(LOW_FPR)),
        *tpr_interval(scores, labels),
        novelty=new,
        score=(area + new) / 2,
        members=len(ranking.members),
        non_members=len(ranking.others),
        missing=int(members_at[0] + others_at[0]),
        tied=int(((members_at + others_at) * (members_at * others_at > 0))[1:].sum()),
    )


def _variance(members: np.ndarray, others: np.ndarray) -> float:
    # A class of one row shows no spread, so it is given the largest that a share can have.
    return float(sum(p.var(ddof=1) / len(p) if len(p) > 1 else 0.25 for p in (members, others)))


def _wilson(share: float, count: float) -> tuple[float, float]:
    pull = _Z**2 / count
    centre, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - margin) / (1 + pull), 0.0), min((centre + margin) / (1 + pull), 1.0)
