"""How well scores tell members from non-members.

Higher means member. Missing scores (NaN) rank below every score and tie with each other, so an
attack gains nothing by skipping the rows that it finds hard. Intervals are at 95%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aftertaste._util.errors import AftertasteError

REFERENCES = ("loss", "min_k", "pac", "calibrated_probs", "sersem")
"""The attacks of the competition's first edition, which novelty is measured against by default."""
LOW_FPR = 0.01
_Z = 1.959963984540054


@dataclass(frozen=True)
class Measures:
    """The figures of one score on one set of rows. `_low` and `_high` end 95% intervals."""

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


@dataclass(frozen=True)
class PairedTest:
    """DeLong's test of two AUCs on the same rows: their difference, with its interval."""

    gain: float
    low: float
    high: float
    p_value: float
    """Two-sided."""


class Ranking:
    """The rows' order by one score, which is all that any metric here needs.

    The functions below rank the rows anew at each call. For several figures, use one of these.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        scores, self.labels = np.asarray(scores, float), np.asarray(labels, bool)
        if scores.ndim != 1 or scores.shape != self.labels.shape:
            raise AftertasteError(
                f"Scores of shape {scores.shape} don't fit labels of shape {self.labels.shape}. "
                "Give one score and one label for each row."
            )
        if not has_both_classes(self.labels):
            raise AftertasteError("The labels hold one class. Give both members and non-members.")
        present = ~np.isnan(scores)
        # Each row's dense rank. Level 0 is for missing scores.
        self.levels = np.zeros(len(scores), np.int64)
        self.levels[present] = np.unique(scores[present], return_inverse=True)[1] + 1
        self.members, self.others = self.levels[self.labels], self.levels[~self.labels]
        self.members_at = np.bincount(self.members, minlength=self.levels.max() + 1)
        self.others_at = np.bincount(self.others, minlength=self.levels.max() + 1)
        self._others_up_to = np.cumsum(self.others_at)

    def auc(self) -> float:
        """The chance that a member outranks a non-member. Ties count half."""
        return float(self._placements()[0].mean())

    def auc_interval(self) -> tuple[float, float]:
        """DeLong's variance, in Wilson's form so that the interval stays within 0 and 1.

        That variance vanishes when the classes separate, however few the rows. So the interval
        always allows for the share of the smaller class that a sample of its size can miss.
        """
        members, others = self._placements()
        area, variance = float(members.mean()), _variance(members, others)
        low = high = area
        if 0 < area < 1 and variance > 1e-20:
            low, high = _wilson(area, area * (1 - area) / variance)
        seen = _wilson(1, min(len(members), len(others)))[0]
        return min(low, area * seen), max(high, 1 - (1 - area) * seen)

    def against(self, baseline: "Ranking") -> PairedTest:
        """Compare with another ranking of the same rows.

        The variance can vanish on few rows, so the p-value never falls below the least that
        swapping the two scores within rows could give.
        """
        ours, theirs = self._placements(), baseline._placements()
        members, others = ours[0] - theirs[0], ours[1] - theirs[1]
        gain, error = float(members.mean()), math.sqrt(_variance(members, others))
        p_value = math.erfc(abs(gain) / (math.sqrt(2) * max(error, 1e-12)))
        low, high = max(gain - _Z * error, -1.0), min(gain + _Z * error, 1.0)
        return PairedTest(gain, low, high, max(p_value, 0.5 ** (len(self.labels) - 1)))

    def detected(self, fpr: float = LOW_FPR) -> np.ndarray:
        """True for each member strictly above the (⌊fpr·N⌋ + 1)-th highest of N non-members."""
        return self.labels & (self.levels > self._threshold(self._allowed(fpr)))

    def tpr(self, fpr: float = LOW_FPR) -> float:
        """The share of members that are `detected`. Nothing is interpolated."""
        return self._tpr_allowing(self._allowed(fpr))

    def tpr_interval(self, fpr: float = LOW_FPR) -> tuple[float, float]:
        """Two errors added in quadrature: from sampling members, and from placing the threshold.

        The second is often the larger, since a handful of non-members decide the threshold.
        """
        rate = self.tpr(fpr)
        low, high = _wilson(rate, len(self.members))
        expected = fpr * len(self.others)
        spread = _Z * math.sqrt(expected * (1 - fpr))
        strict = self._tpr_allowing(math.ceil(expected - spread) - 1)
        lenient = self._tpr_allowing(math.ceil(expected + spread))
        return (
            max(rate - math.hypot(rate - low, rate - strict), 0.0),
            min(rate + math.hypot(high - rate, lenient - rate), 1.0),
        )

    def novelty(self, references: Sequence["Ranking"]) -> float:
        """Our reading of the competition's novelty, whose exact formula isn't public.

        Each detected member counts 1, less the share of references that detect it too; the sum is
        divided by the number of members. With no references that is the TPR, its upper bound.
        """
        found = self.detected()
        repeats = sum(np.count_nonzero(found & other.detected()) for other in references)
        return float((found.sum() - repeats / max(len(references), 1)) / len(self.members))

    def roc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False- and true-positive rates at every threshold, from (0, 0) to (1, 1)."""
        return (
            np.append(0, np.cumsum(self.others_at[::-1])) / len(self.others),
            np.append(0, np.cumsum(self.members_at[::-1])) / len(self.members),
        )

    def measure(self, references: Sequence["Ranking"] = ()) -> Measures:
        area, new = self.auc(), self.novelty(references)
        rows_at, shared = self.members_at + self.others_at, self.members_at * self.others_at > 0
        return Measures(
            area,
            *self.auc_interval(),
            self.tpr(),
            *self.tpr_interval(),
            novelty=new,
            score=(area + new) / 2,
            members=len(self.members),
            non_members=len(self.others),
            missing=int(rows_at[0]),
            tied=int(rows_at[1:][shared[1:]].sum()),
        )

    def _placements(self) -> tuple[np.ndarray, np.ndarray]:
        """DeLong's components: for each row, the share of its pairs that are in the right order."""
        others_below = (self._others_up_to - self.others_at / 2) / len(self.others)
        members_below = (np.cumsum(self.members_at) - self.members_at / 2) / len(self.members)
        return others_below[self.members], 1 - members_below[self.others]

    def _allowed(self, fpr: float) -> int:
        # 0.29 * 100 is 28.999… in floating point.
        return math.floor(fpr * len(self.others) + 1e-9)

    def _threshold(self, false_positives: int) -> int:
        """The level of the (`false_positives` + 1)-th highest non-member; for -1, above all."""
        return int(np.searchsorted(self._others_up_to, len(self.others) - false_positives))

    def _tpr_allowing(self, false_positives: int) -> float:
        above = self.members_at[self._threshold(false_positives) + 1 :]
        return float(above.sum() / len(self.members))


def has_both_classes(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return Ranking(scores, labels).auc()


def auc_interval(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    return Ranking(scores, labels).auc_interval()


def auc_gain(
    scores: np.ndarray, baseline: np.ndarray, labels: np.ndarray
) -> tuple[float, float, float]:
    """AUC less the baseline's on the same rows, then the ends of DeLong's paired interval."""
    test = Ranking(scores, labels).against(Ranking(baseline, labels))
    return test.gain, test.low, test.high


def detected(scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR) -> np.ndarray:
    return Ranking(scores, labels).detected(fpr)


def tpr_at_fpr(scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR) -> float:
    return Ranking(scores, labels).tpr(fpr)


def tpr_interval(
    scores: np.ndarray, labels: np.ndarray, fpr: float = LOW_FPR
) -> tuple[float, float]:
    return Ranking(scores, labels).tpr_interval(fpr)


def novelty(scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray]) -> float:
    return Ranking(scores, labels).novelty([Ranking(other, labels) for other in references])


def roc_curve(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return Ranking(scores, labels).roc_curve()


def measure(
    scores: np.ndarray, labels: np.ndarray, references: Sequence[np.ndarray] = ()
) -> Measures:
    return Ranking(scores, labels).measure([Ranking(other, labels) for other in references])


def _variance(members: np.ndarray, others: np.ndarray) -> float:
    # A class of one row shows no spread, so it is given the largest that a share can have.
    return float(sum(p.var(ddof=1) / len(p) if len(p) > 1 else 0.25 for p in (members, others)))


def _wilson(share: float, count: float) -> tuple[float, float]:
    pull = _Z**2 / count
    centre, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - margin) / (1 + pull), 0.0), min((centre + margin) / (1 + pull), 1.0)
