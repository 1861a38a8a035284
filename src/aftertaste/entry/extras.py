"""Attacks that take more passes. Each is tried on labelled rows, and counts only if it helps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from aftertaste.attacks import Context, built_in
from aftertaste.entry.evidence import Evidence
from aftertaste.entry.journal import Journal
from aftertaste.entry.labels import has_both_classes
from aftertaste.entry.lesson import labels_of
from aftertaste.entry.planning import USABLE_SHARE
from aftertaste.entry.reader import Reader
from aftertaste.entry.scales import cross_blended, fit_blend
from aftertaste.errors import first_line
from aftertaste.stats.metrics import auc_gain
from aftertaste.tracing import Traced

EXTRA_PASSES = ("recall", "gradient_norm", "pac")
"""Cheapest first."""

_ROWS_IN_A_TRIAL = 2000
_LONGEST_SLICE_SECONDS = 20.0


def try_extra_passes(
    labelled: Sequence[Traced],
    evidence: Evidence,
    reader: Reader,
    journal: Journal,
    publish: Callable[[], None],
) -> None:
    """An attack that passes moves the log-odds on; a row that it doesn't reach keeps its own."""
    assert evidence.lesson is not None
    trial = labelled[:_ROWS_IN_A_TRIAL]
    truth, known = labels_of(trial), evidence.lesson.out_of_fold[: len(trial)].copy()
    places = [i for i in evidence.order if np.isfinite(evidence.fitted[i])]
    test, current = [evidence.rows[i] for i in places], evidence.fitted.copy()
    for name in EXTRA_PASSES if places else ():
        if _costs(name, [*trial, *test], reader).sum() > USABLE_SHARE * reader.tokens_left():
            journal.add("extra_passes", {"name": name, "used": False, "reason": "no time"})
            continue
        values = np.full(len(trial), np.nan)
        try:
            attack = partial(built_in()[name].scores, context=Context(reader.tracer))
            for span, scores in _slices(name, attack, trial, reader):
                values[span] = scores
        except Exception as error:  # An unknown model may not allow gradients, for one.
            journal.note(f"The extra pass {name} failed, and is left out: {first_line(error)}.")
        had = np.isfinite(values)
        verdict = judge(known[had], values[had], truth[had])
        journal.add("extra_passes", {"name": name, **verdict})
        journal.say(
            f"Extra pass {name}: {'used' if verdict['used'] else 'left out'}, {verdict['reason']}."
        )
        if not verdict["used"]:
            continue
        blend = fit_blend([known[had], values[had]], truth[had], signed=True)
        known[had] = cross_blended([known[had], values[had]], truth[had], signed=True)
        for span, scores in _slices(name, attack, test, reader):
            rows = np.array(places[span])[np.isfinite(scores)]
            current[rows] = blend([current[rows], scores[np.isfinite(scores)]])
            evidence.refined[rows] = current[rows]
            publish()


def judge(known: np.ndarray, extra: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """It helps if the whole interval of the held-out gain in AUC lies above 0."""
    if not has_both_classes(labels.tolist()):
        return {"used": False, "reason": "too few rows got a score"}
    with_it = cross_blended([known, extra], labels, signed=True)
    gain, low, high = auc_gain(with_it, known, labels)
    return {
        "used": low > 0,
        "reason": f"AUC gain {gain:+.3f} ({low:+.3f} to {high:+.3f})",
        "rows": len(labels),
        "auc_gain": gain,
        "auc_gain_low": low,
        "auc_gain_high": high,
    }


def _costs(name: str, rows: Sequence[Traced], reader: Reader) -> np.ndarray:
    sizes = np.array([len(row.trace.sequence) for row in rows if row.trace])
    return built_in()[name].cost.extra_tokens(sizes + reader.planner.overhead)


def _slices(
    name: str, attack: Callable[..., np.ndarray], rows: Sequence[Traced], reader: Reader
) -> Iterator[tuple[slice, np.ndarray]]:
    """As `Reader.read` does, but at this attack's own speed."""
    costs, done, most, rate = _costs(name, rows, reader), 0, 2, reader.meter.rate
    while done < len(rows) and costs[done] < rate * reader.budget.left():
        share = rate * min(reader.budget.left() / 4, _LONGEST_SLICE_SECONDS)
        count = max(int(np.searchsorted(np.cumsum(costs[done : done + most]), share)), 1)
        span, started = slice(done, done + count), reader.budget.used()
        yield span, np.array(attack([row.trace for row in rows[span] if row.trace]), float)
        rate = min(costs[span].sum() / max(reader.budget.used() - started, 1e-9), reader.meter.rate)
        done, most = done + count, 4 * count
