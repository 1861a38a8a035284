"""The tests that are exact if unseen suspects are exchangeable with the controls."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import betabinom

from aftertaste._util.errors import AftertasteError
from aftertaste.auditing import conformal
from aftertaste.auditing.memory import OFTEN, ONCE
from aftertaste.auditing.samples import Samples, Selection, select
from aftertaste.stats.linear import normal_scores
from aftertaste.stats.metrics import auc, auc_interval

PERMUTATIONS = 9999
SET_SHARES = {ONCE: 0.75, OFTEN: 0.25}
"""The kinds of memory that the set is tested for, and each one's share of the level."""
_EXCEEDANCES_TO_STOP = 100
_PERMUTATIONS_AT_ONCE = 200
_BOUND_QUANTILES = (0.0, 0.05, 0.2, 0.5)
# Another kind replaces the first if this many other suspects show it more clearly, by this AUC.
_FEWEST_TO_CHOOSE, _CLEAR_GAIN = 10, 0.01


@dataclass(frozen=True)
class Inference:
    """The tests' results. Each array has an entry for every sample, NaN where there is no value."""

    samples: Samples
    selection: Selection
    level: float
    covariates: conformal.Covariates
    strata: np.ndarray
    calibrating: np.ndarray
    tested: np.ndarray
    scores: np.ndarray
    """A column for each kind of memory."""
    by_kind: np.ndarray
    """The same, adjusted."""
    kinds: np.ndarray
    """The column on which each suspect is tested. Controls have the suspects' choice."""
    allowance: float = 0.0
    """By how many of the controls' deviations each suspect is lowered before it is tested."""

    def allowing(self, allowance: float) -> "Inference":
        return replace(self, allowance=allowance)

    @property
    def distinct(self) -> np.ndarray:
        """The tested suspects, with one file standing for each group of near-duplicates."""
        return self.tested & self.selection.representative

    @cached_property
    def compared(self) -> np.ndarray:
        """The distinct suspects, and every control in their strata."""
        alike = np.isin(self.strata, self.strata[self.distinct])
        return self.distinct | (self.selection.controls & alike)

    @cached_property
    def adjusted(self) -> np.ndarray:
        return self.by_kind[np.arange(len(self.kinds)), self.kinds]

    @cached_property
    def p(self) -> np.ndarray:
        p, weights = np.full(len(self.kinds), np.nan), self._weights
        for kind in np.unique(self.kinds[self.tested]):
            rows, controls = (
                self.tested & (self.kinds == kind),
                self.by_kind[self.calibrating, kind],
            )
            lowered = self.by_kind[rows, kind] - self.allowance * (controls.std() or 1)
            p[rows] = conformal.p_values(
                lowered, controls, weights[rows], weights[self.calibrating]
            )
        return p

    @cached_property
    def q(self) -> np.ndarray:
        q = np.full(len(self.p), np.nan)
        q[self.tested] = conformal.q_values(self.p[self.tested])
        return q

    @property
    def flagged(self) -> np.ndarray:
        return self.q <= self.level

    @cached_property
    def permutation_p_values(self) -> dict[int, float]:
        """For each kind in `SET_SHARES`, or for the only one. Whole files change sides."""
        rows, samples, found = self.compared, self.samples, {}
        clusters, covariates = samples.clusters[rows], self.covariates[rows]
        first = np.unique(clusters, return_index=True)[1]
        # The functions of a file lie in several bands of length.
        strata = (self.strata if len(first) == rows.sum() else self.covariates.languages)[rows]
        for kind in self._shares:
            # The adjustment is blind to the sides, so every control can take part.
            values = conformal.adjust(
                self.scores[rows, kind], covariates, np.ones(rows.sum(), bool)
            )
            means, suspect = cluster_means(normal_scores(values), clusters), samples.suspect[rows]
            found[kind] = set_p_value(
                means, suspect[first], strata[first], np.random.default_rng(0)
            )
        return found

    @property
    def set_p_value(self) -> float:
        return min(1.0, *(p / self._shares[kind] for kind, p in self.permutation_p_values.items()))

    @property
    def significant(self) -> bool:
        """Whether the set test or any file passed."""
        return bool(self.set_p_value <= self.level or self.flagged.any())

    @property
    def auc(self) -> float:
        """The effect size: the chance that a suspect outscores a control."""
        return auc(*self._scores_and_sides)

    @property
    def auc_interval(self) -> tuple[float, float]:
        return auc_interval(*self._scores_and_sides)

    @property
    def independent(self) -> np.ndarray:
        """The rows of the suspects that `seen_at_least` counts among: one from each file."""
        return self.samples.one_per_file(self.distinct)

    @property
    def seen_at_least(self) -> int:
        # A bound above 0 would contradict a verdict of no evidence, and a lower one stays valid.
        if not self.significant:
            return 0
        weights = self._weights[self.calibrating]
        weights = np.bincount(self.samples.files[self.calibrating], weights)
        # Kish's effective sample size: uneven weights are as noisy as fewer equal ones.
        effective = int(weights.sum() ** 2 / (weights**2).sum() + 1e-9)
        return seen_at_least(self.p[self.independent], effective, self.level)

    @property
    def smallest_p(self) -> float:
        """What a suspect that beats every control would get, in the best-covered stratum."""
        least = round(self._weights[self.tested].min(), 9)
        return float(max(least, 1) / (self.calibrating.sum() + 1))

    @property
    def _scores_and_sides(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.distinct | (self.compared & self.calibrating)
        return self.adjusted[rows], self.samples.suspect[rows]

    @property
    def _shares(self) -> dict[int, float]:
        return SET_SHARES if self.scores.shape[1] > 1 else {0: 1.0}

    @cached_property
    def _weights(self) -> np.ndarray:
        strata = self.strata
        return conformal.stratum_weights(strata[self.tested], strata[self.calibrating])[strata]


def infer(
    samples: Samples,
    scores: np.ndarray,
    tokens: np.ndarray,
    level: float,
    text_statistics: np.ndarray | None = None,
    reference: np.ndarray | None = None,
) -> Inference:
    """Test the suspects' `scores` against the controls'.

    They have a column for each of `memory.KINDS`, or are any one score for which higher is seen.
    """
    selection, scores = select(samples, level), scores.reshape(len(scores), -1)
    controls = samples.shuffled(selection.controls)
    fitting = np.zeros(len(scores), bool)
    fitting[controls[: conformal.fitting_count(len(controls))]] = True
    calibrating = selection.controls & ~fitting

    languages = samples.language_codes()
    covariates = conformal.Covariates(languages, np.maximum(tokens, 1), text_statistics, reference)
    strata = conformal.stratify(covariates, calibrating)
    tested = selection.suspects & (strata != conformal.UNMATCHED)
    distinct = tested & selection.representative
    if not distinct.any():
        masks = samples.usable & samples.suspect, samples.usable & ~samples.suspect
        shorter = int(min(np.median(tokens[mask]) for mask in masks))
        raise AftertasteError(
            "No control is near any suspect in both language and length. Give controls like the "
            f"suspects, or cut all files alike with --max-tokens {shorter}."
        )
    used, adjusted = tested | selection.controls, np.full(scores.shape, np.nan)
    for kind, values in enumerate(scores[used].T):
        adjusted[used, kind] = conformal.adjust(values, covariates[used], fitting[used])
    kinds = _choose_kinds(adjusted, distinct, fitting, samples.files)
    return Inference(
        samples, selection, level, covariates, strata, calibrating, tested, scores, adjusted, kinds
    )


def _choose_kinds(
    adjusted: np.ndarray, suspects: np.ndarray, fitting: np.ndarray, files: np.ndarray
) -> np.ndarray:
    """For each row, the kind on which the suspects of other files best beat the fitting controls.

    Neither a suspect nor a calibrating control has a say in the score that compares them, so the
    p-value needs no correction for the choice.
    """
    if fitting.sum() < conformal.MIN_TO_FIT:
        return np.zeros(len(files), int)
    size, known = files.max() + 1, np.sort(adjusted[fitting], axis=0)
    beaten = map(np.searchsorted, known.T, adjusted[suspects].T)
    sums = np.column_stack([np.bincount(files[suspects], each, size) for each in beaten])
    others = suspects.sum() - np.bincount(files[suspects], minlength=size)
    aucs = (sums.sum(axis=0) - sums) / np.maximum(others, 1)[:, None] / len(known)
    aucs[:, 0] += np.where(others < _FEWEST_TO_CHOOSE, 1, _CLEAR_GAIN)
    return aucs.argmax(axis=1)[files]


def cluster_means(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The mean of each cluster's values, in the order of the clusters' numbers."""
    _, numbers, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return np.bincount(numbers, values) / sizes


def set_p_value(
    scores: np.ndarray, suspect: np.ndarray, strata: np.ndarray, random: np.random.Generator
) -> float:
    """A one-sided permutation test that swaps suspects and controls within each stratum.

    The statistic sums the suspects' normal scores. Once enough permutations have matched it, more
    can't make it significant, and Besag and Clifford's stopping rule keeps the p-value valid.
    """
    # Whole numbers make equal sums compare as equal.
    normal = np.round(1e6 * normal_scores(scores)).astype(np.int64)
    observed = normal[suspect].sum()
    urns = [(np.sort(normal[strata == s]), suspect[strata == s].sum()) for s in np.unique(strata)]
    matched = np.zeros(0, bool)
    while len(matched) < PERMUTATIONS:
        sums = np.zeros(min(_PERMUTATIONS_AT_ONCE, PERMUTATIONS - len(matched)), np.int64)
        for urn, drawn in urns:
            sums += random.permuted(np.tile(urn, (len(sums), 1)), axis=1)[:, :drawn].sum(axis=1)
        matched = np.append(matched, sums >= observed)
        if matched.sum() >= _EXCEEDANCES_TO_STOP:
            permutations = np.flatnonzero(matched)[_EXCEEDANCES_TO_STOP - 1] + 1
            return float(_EXCEEDANCES_TO_STOP / permutations)
    return float((1 + matched.sum()) / (1 + PERMUTATIONS))


def seen_at_least(p: np.ndarray, controls: int, level: float) -> int:
    """A lower bound on the number of suspects seen, wrong with probability `level` at most.

    Of u unseen suspects, the number that fail to beat the r-th highest of n controls is
    beta-binomial (u, n + 1 − r, r): that counts the luck of the controls as well as their own. If
    too few suspects fail for u of them to be unseen, u is ruled out. Several r share the level.
    """
    ranks = {max(round(quantile * (controls + 1)), 1) for quantile in _BOUND_QUANTILES}
    failures = {rank: int((p > rank / (controls + 1) + 1e-12).sum()) for rank in ranks}

    def ruled_out(unseen: int) -> bool:
        return any(
            betabinom.cdf(failed, unseen, controls + 1 - rank, rank) <= level / len(ranks)
            for rank, failed in failures.items()
        )

    return len(p) - bisect_left(range(1, len(p) + 1), True, key=ruled_out)
