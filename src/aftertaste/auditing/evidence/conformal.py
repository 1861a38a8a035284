"""Split conformal p-values: some controls fit a covariate adjustment, and the others calibrate."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.linear_model import GammaRegressor, Ridge

from aftertaste.attacks.tokens import RARE_IDS
from aftertaste.syntax import Kind
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import ends_new_ngram

MIN_TO_FIT, MIN_TO_FIT_TEXT = 6, 60
"""The fewest controls needed to fit the adjustment, and to include the text statistics in it."""
NUM_TEXT_STATISTICS = 10
CONTROLS_PER_STRATUM = 20
LENGTH_CALIPER = 1.5
"""A control matches files up to this many times longer or shorter than itself."""
UNMATCHED = -1
# Each regularisation penalty acts like about that many extra files that show no effect.
_LOCATION_PENALTY, _SCALE_PENALTY = 3.0, 15.0
_OUTLIER_MADS = 5


@dataclass(frozen=True)
class Covariates:
    """The properties of each file that move its score whether or not it was seen."""

    languages: np.ndarray
    """An integer code for each file's language."""
    tokens: np.ndarray
    text: np.ndarray | None = None
    """A row of `text_statistics` for each file."""
    reference: np.ndarray | None = None
    """Each file's scores under the reference model."""

    def __getitem__(self, rows: np.ndarray) -> "Covariates":
        text, reference = (None if a is None else a[rows] for a in (self.text, self.reference))
        return Covariates(self.languages[rows], self.tokens[rows], text, reference)


def text_statistics(trace: Trace) -> np.ndarray:
    """Return measures of how much of the text is new, rare or free-form, and so hard to predict.

    They depend only on the tokens, so adjusting for them removes no evidence about the model.
    """
    new_token, new_bigram, new_trigram = (ends_new_ngram(trace.sequence, n) for n in (1, 2, 3))
    rare = [new_token & (trace.kinds != Kind.WHITESPACE) & (trace.ids > low) for low in RARE_IDS]
    free = [new_trigram & (trace.kinds == k) for k in (Kind.IDENTIFIER, Kind.STRING, Kind.COMMENT)]
    shares = np.sum([new_token, new_bigram, *rare, *free], axis=1) / new_trigram.sum()
    return np.append(shares, [new_trigram.mean(), len(trace.text) / len(trace.sequence)])


def adjust(scores: np.ndarray, covariates: Covariates, fitting: np.ndarray) -> np.ndarray:
    """Return the standardised residuals of a location-scale regression on the `fitting` rows.

    The scale is fitted because the scores of short files vary more. A poor fit lowers the power,
    but the p-values stay valid.
    """
    fitted = scores[fitting]
    if len(fitted) < MIN_TO_FIT:
        return scores
    median = np.median(fitted)
    spread = np.median(np.abs(fitted - median)) or np.abs(fitted - median).mean()
    if not spread:
        return scores
    values = (scores - median) / spread
    design = basic = _design_matrix(covariates, fitting)
    if covariates.text is not None and len(fitted) >= MIN_TO_FIT_TEXT:
        design = np.column_stack([design, _standardise(covariates.text, fitting) / 2])
    if covariates.reference is not None:
        design = np.column_stack([design, _standardise(covariates.reference, fitting)])
    # Winsorise the residuals: boilerplate is an outlier, and would bias its whole language.
    rough = Ridge(_LOCATION_PENALTY).fit(design[fitting], values[fitting]).predict(design[fitting])
    residuals = values[fitting] - rough
    limit = _OUTLIER_MADS * np.median(np.abs(residuals))
    winsorised = rough + residuals.clip(-limit, limit)
    location = Ridge(_LOCATION_PENALTY).fit(design[fitting], winsorised).predict(design)
    distances = np.abs(winsorised - location[fitting]) + 0.01
    scale = GammaRegressor(alpha=_SCALE_PENALTY / len(fitted)).fit(basic[fitting], distances)
    return (values - location) / scale.predict(basic)


def _standardise(values: np.ndarray, fitting: np.ndarray) -> np.ndarray:
    """Standardise covariates by the `fitting` rows, and clip them to those rows' range.

    Without clipping, extrapolation alone could raise an adjusted score.
    """
    fitted = values[fitting]
    within = values.clip(fitted.min(axis=0), fitted.max(axis=0))
    return (within - fitted.mean(axis=0)) / (fitted.std(axis=0) + 1e-6)


def _design_matrix(covariates: Covariates, fitting: np.ndarray) -> np.ndarray:
    length = np.log2(covariates.tokens)
    fitted = length[fitting]
    length = length.clip(fitted.min() - 0.5, fitted.max() + 0.5) - fitted.mean()
    languages = covariates.languages[:, None] == np.unique(covariates.languages[fitting])
    return np.column_stack([languages, length, length**2 / 4])


def stratify(covariates: Covariates, calibrating: np.ndarray) -> np.ndarray:
    """Number each file's stratum of language and length, or `UNMATCHED` if no control is near."""
    strata, first = np.full(len(calibrating), UNMATCHED), 0
    length, caliper = np.log2(covariates.tokens), math.log2(LENGTH_CALIPER)
    steps = np.floor(2 * length)
    for language in np.unique(covariates.languages[calibrating]):
        rows = covariates.languages == language
        edges = _band_edges(steps[rows & calibrating])
        sizes = np.sort(length[rows & calibrating])
        rows &= sizes.searchsorted(length + caliper, "right") > sizes.searchsorted(length - caliper)
        strata[rows] = first + np.searchsorted(edges, steps[rows], "right")
        first += len(edges) + 1
    return strata


def _band_edges(steps: np.ndarray) -> list[float]:
    """Return the edges of length bands, merging `steps` until each band has enough controls."""
    edges, held, left = [], 0, len(steps)
    for step, count in zip(*np.unique(steps, return_counts=True), strict=True):
        if min(held, left) >= CONTROLS_PER_STRATUM:
            edges.append(step)
            held = 0
        held, left = held + count, left - count
    return edges


def stratum_weights(suspects: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return each stratum's importance weight: its share of suspects over its share of controls."""
    shares = np.bincount(controls) / len(controls)
    return np.bincount(suspects, minlength=len(shares)) / len(suspects) / shares


def p_values(
    suspects: np.ndarray, controls: np.ndarray, own_weights: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each suspect's conformal p-value: the larger of a plain and a weighted one.

    Both are the share of the controls, counting the suspect itself, that score at least as high.
    The plain one is exact if the suspect is exchangeable with the controls. With `stratum_weights`,
    the weighted one is valid on average over the suspects, up to a factor of (n + 1) / n, whatever
    their mix of strata and however poor the adjustment is.
    """
    order = np.argsort(controls)
    below = controls[order].searchsorted(suspects)
    weight_from = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    # Rounding keeps weights that are all 1 from pushing 1/20 just past 0.05.
    weighted = np.round(own_weights + weight_from[below], 9)
    return np.minimum(np.maximum(1 + len(controls) - below, weighted) / (len(controls) + 1), 1)


def q_values(p: np.ndarray) -> np.ndarray:
    """Return Benjamini-Hochberg q-values: the lowest false-discovery rate that flags each file."""
    # Conformal p-values are fractions, so a q-value often equals the level but for rounding.
    return np.maximum(false_discovery_control(p).round(12), p)
