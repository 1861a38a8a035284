"""From a score for each file to p-values and verdicts. Nothing here sees text or a model."""

from dataclasses import dataclass

import numpy as np

from aftertaste.auditing import conformal
from aftertaste.auditing.adjustment import Covariates, adjusted
from aftertaste.auditing.selection import Roster, Selection, select
from aftertaste.auditing.whole_set import seen_at_least, set_p_value
from aftertaste.errors import AftertasteError
from aftertaste.stats.metrics import auc, auc_interval

SEEN, NO_EVIDENCE, CONFOUNDED, NOT_TESTED = "seen", "no evidence", "confounded", "not tested"


@dataclass(frozen=True)
class Findings:
    """Each array has an entry for every row of the roster; NaN stands where there is no value."""

    selection: Selection
    calibrating: np.ndarray
    tested: np.ndarray
    adjusted: np.ndarray
    p: np.ndarray
    q: np.ndarray
    flagged: np.ndarray
    set_p_value: float
    stand_out: bool
    """Whether the set test or any file passed."""
    effect: tuple[float, float, float]
    """The chance that a suspect outscores a control, then the ends of its 95% interval."""
    seen_at_least: int
    smallest_p: float
    """What a suspect that beats every control would get, in the best-covered stratum."""

    @property
    def distinct(self) -> np.ndarray:
        """The tested suspects, with one file standing for each group of near-duplicates."""
        return self.tested & self.selection.stands_for_group


def judge(
    roster: Roster,
    scores: np.ndarray,
    tokens: np.ndarray,
    level: float,
    traits: np.ndarray | None = None,
) -> Findings:
    selection = select(roster, level)
    controls = roster.in_drawn_order(selection.controls)
    fitting = np.zeros(len(scores), bool)
    fitting[controls[: conformal.fitting_count(len(controls))]] = True
    calibrating = selection.controls & ~fitting

    covariates = Covariates(roster.language_numbers(), np.maximum(tokens, 1), traits)
    strata = conformal.strata(covariates, calibrating)
    tested = selection.suspects & (strata != conformal.UNCOVERED)
    distinct = tested & selection.stands_for_group
    if not distinct.any():
        raise AftertasteError(
            "No control is near any suspect in both language and length. Give controls like the "
            f"suspects, or cut both sides alike with --max-tokens {_shorter_side(roster, tokens)}."
        )
    used = tested | selection.controls
    values, p, q = np.full((3, len(scores)), np.nan)
    values[used] = adjusted(scores[used], covariates[used], fitting[used])

    by_stratum = conformal.stratum_weights(strata[tested], strata[calibrating])
    own, weights = by_stratum[strata[tested]], by_stratum[strata[calibrating]]
    p[tested] = conformal.p_values(values[tested], values[calibrating], own, weights)
    q[tested] = conformal.q_values(p[tested])

    compared = distinct | (calibrating & np.isin(strata, strata[distinct]))
    sides = values[compared], roster.suspect[compared]
    # Uneven weights make the controls as noisy as a smaller number of equal ones.
    effective = int(weights.sum() ** 2 / (weights**2).sum() + 1e-9)
    flagged = q <= level
    set_p = set_p_value(*sides, strata[compared], np.random.default_rng(0))
    stand_out = bool(set_p <= level or flagged.any())
    return Findings(
        selection,
        calibrating,
        tested,
        values,
        p,
        q,
        flagged,
        set_p,
        stand_out,
        effect=(auc(*sides), *auc_interval(*sides)),
        # A bound above 0 would contradict a verdict of no evidence, and a lower one stays valid.
        seen_at_least=seen_at_least(p[distinct], effective, level) if stand_out else 0,
        smallest_p=float(max(round(own.min(), 9), 1) / (len(weights) + 1)),
    )


def _shorter_side(roster: Roster, tokens: np.ndarray) -> int:
    sides = roster.usable & roster.suspect, roster.usable & ~roster.suspect
    return int(min(np.median(tokens[side]) for side in sides))
