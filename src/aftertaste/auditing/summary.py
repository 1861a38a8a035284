"""Findings as the rows of `verdicts.csv` and the figures of `summary.json`."""

import math
from collections import Counter
from typing import Any

import numpy as np

from aftertaste.auditing.conformal import controls_needed
from aftertaste.auditing.confounding import TextCheck
from aftertaste.auditing.findings import CONFOUNDED, NO_EVIDENCE, NOT_TESTED, SEEN, Findings
from aftertaste.auditing.measuring import Measured
from aftertaste.auditing.selection import controls_left_out
from aftertaste.stats.text import Cue

COLUMNS: dict[str, type] = {
    "sample_id": str,
    "membership_score": float,
    "p_value": float,
    "q_value": float,
    "verdict": str,
    "status": str,
    "language": str,
    "tokens": int,
    "adjusted_score": float,
    "near_duplicate_of": str,
}


def verdict_rows(measured: Measured, findings: Findings, confounded: bool) -> list[dict[str, Any]]:
    """A row for each suspect. The suspects come first in the roster, so the numbers agree."""
    roster, selection = measured.roster, findings.selection
    named = _rows(selection.stands_for_group | (selection.on_both_sides & ~roster.suspect))
    twins = {roster.groups[row]: roster.ids[row] for row in named}
    flagged = CONFOUNDED if confounded else SEEN

    def describe(row: int) -> dict[str, Any]:
        verdict = flagged if findings.flagged[row] else NO_EVIDENCE
        return {
            "sample_id": roster.ids[row],
            "membership_score": _number(measured.scores[row]),
            "p_value": _number(findings.p[row]),
            "q_value": _number(findings.q[row]),
            "verdict": verdict if findings.tested[row] else NOT_TESTED,
            "status": _status(measured, findings, row),
            "language": roster.languages[row],
            "tokens": int(measured.tokens[row]) or None,
            "adjusted_score": _number(findings.adjusted[row]),
            "near_duplicate_of": (
                None if selection.stands_for_group[row] else twins.get(roster.groups[row])
            ),
        }

    return [describe(row) for row in range(int(roster.suspect.sum()))]


def summarise(
    measured: Measured, findings: Findings, text: TextCheck, cues: list[Cue], level: float
) -> dict[str, Any]:
    roster, selection = measured.roster, findings.selection
    tested, distinct = int(findings.tested.sum()), int(findings.distinct.sum())
    by_the_model = SEEN if findings.stand_out else NO_EVIDENCE
    untested = _rows(roster.suspect & ~findings.tested)
    return {
        "verdict": CONFOUNDED if text.confounded else by_the_model,
        "suspects_stand_out": findings.stand_out,
        "level": level,
        "flagged": int(findings.flagged.sum()),
        "set_p_value": findings.set_p_value,
        "effect_auc": findings.effect[0],
        "effect_auc_interval": list(findings.effect[1:]),
        "seen_at_least": findings.seen_at_least,
        "share_seen_at_least": findings.seen_at_least / distinct,
        "text_only_auc": text.auc,
        "text_only_threshold": text.threshold,
        "cues": [
            {"cue": c.description, "suspects": c.member_share, "controls": c.non_member_share}
            for c in cues
        ],
        "suspects": {
            "given": int(roster.suspect.sum()),
            "tested": tested,
            "distinct": distinct,
            "truncated": sum(measured.statuses[r] == "truncated" for r in _rows(findings.tested)),
            "not_tested": dict(Counter(_status(measured, findings, row) for row in untested)),
        },
        "controls": {
            "given": int((~roster.suspect).sum()),
            "fitting": int((selection.controls & ~findings.calibrating).sum()),
            "calibrating": int(findings.calibrating.sum()),
            "left_out": controls_left_out(roster, selection),
        },
        "near_duplicates_removed": int(selection.on_both_sides.sum()),
        "smallest_p_value": findings.smallest_p,
        "fewest_flagged_together": math.ceil(findings.smallest_p * tested / level - 1e-9),
        "controls_needed": {
            "for_the_level": controls_needed(level),
            "for_a_single_file": controls_needed(level / tested),
        },
    }


def _status(measured: Measured, findings: Findings, row: int) -> str:
    if findings.tested[row] or not measured.roster.usable[row]:
        return measured.statuses[row]
    if findings.selection.on_both_sides[row]:
        return "near-duplicate of a control"
    if findings.selection.unmatched_language[row]:
        return "no control in its language"
    return "no control of its language and length"


def _rows(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
