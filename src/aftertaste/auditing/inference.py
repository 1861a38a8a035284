"""The audit's tests: of each suspect, of the set, and of whether the text confounds them."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from scipy.stats import betabinom, rankdata

from aftertaste.auditing import conformal
from aftertaste.auditing.samples import Samples, Selection, select
from aftertaste.errors import AftertasteError
from aftertaste.stats.metrics import auc, auc_interval
from aftertaste.stats.two_sample import two_sample_test

PERMUTATIONS = 9999
MIN_CONFOUNDING_AUC = 0.55
MAX_TEXTS_PER_CLASS = 2000
_EXCEEDANCES_TO_STOP = 100
_PERMUTATIONS_AT_ONCE = 200
_BOUND_QUANTILES = (0.0, 0.05, 0.2, 0.5)


@dataclass(frozen=True)
class Inference:
    """The tests' results. Each array has an entry for every sample, NaN where there is no value."""

    selection: Selection
    calibrating: np.ndarray
    tested: np.ndarray
    adjusted: np.ndarray
    p: np.ndarray
    q: np.ndarray
    flagged: np.ndarray
    set_p_value: float
    significant: bool
    """Whether the set test or any file passed."""
    auc: float
    """The effect size: the chance that a suspect outscores a control."""
    auc_interval: tuple[float, float]
    seen_at_least: int
    smallest_p: float
    """What a suspect that beats every control would get, in the best-covered stratum."""

    @property
    def distinct(self) -> np.ndarray:
        """The tested suspects, with one file standing for each group of near-duplicates."""
        return self.tested & self.selection.representative


def infer(
    samples: Samples,
    scores: np.ndarray,
    tokens: np.ndarray,
    level: float,
    text_statistics: np.ndarray | None = None,
) -> Inference:
    """Test the suspects' `scores` against the controls'. Any score will do, if higher is seen."""
    selection = select(samples, level)
    controls = samples.shuffled(selection.controls)
    fitting = np.zeros(len(scores), bool)
    fitting[controls[: conformal.fitting_count(len(controls))]] = True
    calibrating = selection.controls & ~fitting

    languages = samples.language_codes()
    covariates = conformal.Covariates(languages, np.maximum(tokens, 1), text_statistics)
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
    used = tested | selection.controls
    adjusted, p, q = np.full((3, len(scores)), np.nan)
    adjusted[used] = conformal.adjust(scores[used], covariates[used], fitting[used])

    by_stratum = conformal.stratum_weights(strata[tested], strata[calibrating])
    own, weights = by_stratum[strata[tested]], by_stratum[strata[calibrating]]
    p[tested] = conformal.p_values(adjusted[tested], adjusted[calibrating], own, weights)
    q[tested] = conformal.q_values(p[tested])
    flagged = q <= level

    compared = distinct | (calibrating & np.isin(strata, strata[distinct]))
    values, suspect = adjusted[compared], samples.suspect[compared]
    set_p = set_p_value(values, suspect, strata[compared], np.random.default_rng(0))
    significant = bool(set_p <= level or flagged.any())
    # Kish's effective sample size: uneven weights are as noisy as fewer equal ones.
    effective = int(weights.sum() ** 2 / (weights**2).sum() + 1e-9)
    return Inference(
        selection,
        calibrating,
        tested,
        adjusted,
        p,
        q,
        flagged,
        set_p,
        significant,
        auc(values, suspect),
        auc_interval(values, suspect),
        # A bound above 0 would contradict a verdict of no evidence, and a lower one stays valid.
        seen_at_least=seen_at_least(p[distinct], effective, level) if significant else 0,
        smallest_p=float(max(round(own.min(), 9), 1) / (len(weights) + 1)),
    )


def set_p_value(
    scores: np.ndarray, suspect: np.ndarray, strata: np.ndarray, random: np.random.Generator
) -> float:
    """A one-sided permutation test that swaps suspects and controls within each stratum.

    The statistic sums the suspects' normal scores, which depend on ranks alone, so no outlier can
    carry it. Once enough permutations have matched it, more can't make it significant, and Besag
    and Clifford's stopping rule keeps the p-value valid.
    """
    # Whole numbers make equal sums compare as equal.
    normal = np.round(1e6 * ndtri(rankdata(scores) / (len(scores) + 1))).astype(np.int64)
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


@dataclass(frozen=True)
class TextCheck:
    """How well the text alone tells suspects from controls. If it does, scores prove little."""

    auc: float | None
    """None when the files are too few for any AUC to be told from chance."""
    threshold: float
    rows: np.ndarray
    """The samples that were compared."""

    @property
    def confounded(self) -> bool:
        return self.auc is not None and self.auc >= self.threshold


def check_text(
    samples: Samples, result: Inference, features: Callable[[np.ndarray], sparse.csr_matrix]
) -> TextCheck:
    """A two-sample test on the distinct files. `features` gives some rows' `text_features`."""
    masks = result.distinct, result.selection.controls
    rows = [samples.shuffled(mask)[:MAX_TEXTS_PER_CLASS] for mask in masks]
    test = two_sample_test(*map(features, rows))
    threshold = min(max(test.critical_auc, MIN_CONFOUNDING_AUC), 1.0)
    return TextCheck(test.auc if test.testable else None, threshold, np.concatenate(rows))
