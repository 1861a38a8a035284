"""pass@1 on a benchmark, with and without the tasks that the model may have seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from aftertaste.auditing.inputs.outcomes import Outcomes

_Z = float(ndtri(0.975))

Estimate = dict[str, float]
"""A mean `value` over a number of `tasks`, with its 95% interval from `low` to `high`."""


def pass_rates(own: Outcomes, others: Sequence[Outcomes], drop: list[str]) -> dict[str, Any]:
    """Compute pass@1 from the audited model's `own` outcomes. Each entry is an `Estimate` or None.

    `all` covers every task that has an outcome, `suspect` those in `drop`, and `without_suspect`
    the rest. `gap` is the difference between those two, and `gap_beyond_difficulty` subtracts from
    it the mean gap of the `others`. `drop` is returned too.
    """
    passed, suspect = np.array(list(own.values())), np.isin(list(own), drop)
    shared = [task for task in own if others and all(task in other for other in others)]
    gains = np.array([own[task] - np.mean([other[task] for other in others]) for task in shared])
    return {
        "all": _mean_with_interval(passed),
        "suspect": _mean_with_interval(passed[suspect]) if suspect.any() else None,
        "without_suspect": None if suspect.all() else _mean_with_interval(passed[~suspect]),
        "gap": _gap(passed, suspect, (0, 1)),
        "gap_beyond_difficulty": _gap(gains, np.isin(shared, drop), (-1, 1)),
        "drop": drop,
    }


def _mean_with_interval(passed: np.ndarray) -> Estimate:
    """Return the pass rate with its Wilson score interval.

    An outcome may be a fraction of several samples, which SciPy's version doesn't accept.
    Fractions vary less than zeros and ones, so the interval is conservative for them.
    """
    count, rate = len(passed), float(passed.mean())
    centre = (count * rate + _Z**2 / 2) / (count + _Z**2)
    radius = _Z * (count * rate * (1 - rate) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    low, high = max(centre - radius, 0.0), min(centre + radius, 1.0)
    return {"value": rate, "low": low, "high": high, "tasks": count}


def _gap(values: np.ndarray, suspect: np.ndarray, extremes: tuple[int, int]) -> Estimate | None:
    """Return the suspect tasks' mean minus the others', with the Agresti-Caffo interval.

    That interval adds one pseudo-observation at each of the `extremes` to each group.
    """
    if suspect.all() or not suspect.any():
        return None
    first, second = (np.append(values[side], extremes) for side in (suspect, ~suspect))
    centre = first.mean() - second.mean()
    radius = _Z * np.sqrt(first.var() / len(first) + second.var() / len(second))
    gap = float(values[suspect].mean() - values[~suspect].mean())
    low, high = min(float(centre - radius), gap), max(float(centre + radius), gap)
    return {"value": gap, "low": low, "high": high, "tasks": len(values)}
