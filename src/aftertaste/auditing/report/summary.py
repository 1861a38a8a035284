"""The contents of `verdicts.csv`, `models.csv` and `summary.json`."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypedDict, get_args, get_type_hints

import numpy as np
from typing_extensions import NotRequired

from aftertaste.auditing.evidence.formulas import EITHER, MEMORISATION_KINDS
from aftertaste.auditing.evidence.inference import Inference
from aftertaste.auditing.evidence.interface import (
    CONFOUNDED,
    NO_EVIDENCE,
    NOT_TESTED,
    SEEN,
    SetTest,
)
from aftertaste.auditing.evidence.scoring import ScoredSamples
from aftertaste.auditing.evidence.verdict import AuditResult
from aftertaste.auditing.inputs.reading import InputRecord
from aftertaste.auditing.inputs.samples import controls_needed, excluded_controls
from aftertaste.auditing.report.pass_rates import PassRates
from aftertaste.auditing.report.passages import Passage


class VerdictRow(TypedDict):
    """One suspect's row of `verdicts.csv`."""

    sample_id: str
    membership_score: float | None
    p_value: float | None
    q_value: float | None
    verdict: str
    status: str
    language: str | None
    tokens: int | None
    adjusted_score: float | None
    near_duplicate_of: str | None
    memory: str | None
    """The kind of memorisation that it was tested for."""


class ModelRow(TypedDict):
    """One model's row of `models.csv`."""

    model: str
    verdict: str
    p_value: float
    effect_auc: float
    flagged: int
    suspect_tasks: int | None
    pass_at_1: float | None
    pass_at_1_without_suspect: float | None


def column_types(row: type) -> dict[str, type]:
    """Return the column names of a row's `TypedDict`, each with its type other than None."""
    return {name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(row).items()}


class CueShares(TypedDict):
    """A feature of the text, with the shares of the suspects and of the controls that have it."""

    cue: str
    suspects: float
    controls: float


class SuspectCounts(TypedDict):
    """Counts of the suspects. `not_tested` counts the untested ones by reason."""

    given: int
    tested: int
    distinct: int
    truncated: int
    not_tested: dict[str, int]


class ControlCounts(TypedDict):
    """Counts of the controls. `left_out` counts the excluded ones by reason."""

    given: int
    fitting: int
    calibrating: int
    left_out: dict[str, int]


class ControlsNeeded(TypedDict):
    """The fewest controls that can flag any suspects, and that can flag a single one."""

    for_the_level: int
    for_a_single_file: int


class Figures(TypedDict):
    """The verdict on the set, and the numbers behind it."""

    verdict: str
    suspects_stand_out: bool
    level: float
    p_value: float
    """The p-value of all the `lines` together, corrected for distribution shift."""
    lines: list[SetTest]
    detectable_auc: float | None
    """The effect that the audit would find with 80% power, or None if there is no such effect."""
    flagged: int
    flagged_as_seen: int
    """How many of the flagged suspects distribution shift can't explain."""
    set_p_value: float
    """The p-value without the correction for shift. With no controls, it equals `p_value`."""
    effect_auc: float
    effect_auc_interval: list[float]
    seen_at_least: int
    share_seen_at_least: float
    text_only_auc: float | None
    text_only_threshold: float
    cues: list[CueShares]
    suspects: SuspectCounts
    controls: ControlCounts
    near_duplicates_removed: int
    smallest_p_value: float
    fewest_flagged_together: int
    controls_needed: ControlsNeeded


class Explanation(TypedDict):
    """The result in sentences, for the terminal and the report."""

    headline: str
    explanation: list[str]
    notes: list[str]


class Summary(Explanation, Figures, InputRecord):
    """The contents of `summary.json`: the result, the inputs and the run record."""

    format_version: int
    command: str
    finished: str
    passages: list[Passage]
    pass_at_1: NotRequired[PassRates]
    models: NotRequired[list[ModelRow]]
    """With several models, a row for each. The other keys describe the strongest evidence."""
    formula: str
    """The name of the formula behind `membership_score`."""
    score_formulas: dict[str, str]
    """The versioned name of each score that an audit tests."""
    chat_template: bool
    model: Mapping[str, Any]
    reference_model: Mapping[str, Any] | None
    settings: Mapping[str, Any]
    seconds: float
    versions: dict[str, str | None]


def verdict_rows(scored: ScoredSamples, result: AuditResult) -> list[VerdictRow]:
    """Return a row for each suspect, at the same index as in the samples."""
    samples, inference = scored.samples, result.comparison.inference
    selection = inference.selection
    kept_rows = _rows(selection.overlap & ~samples.suspect) + _rows(selection.representative)
    originals = {samples.groups[row]: samples.ids[row] for row in kept_rows}

    def verdict(row: int) -> str:
        if row in result.flagged:
            return SEEN if row in result.seen else CONFOUNDED
        return NO_EVIDENCE if inference.tested[row] else NOT_TESTED

    def describe(row: int) -> VerdictRow:
        kind = MEMORISATION_KINDS[result.comparison.memorisation_kinds[row]]
        return {
            "sample_id": samples.ids[row],
            "membership_score": _float_or_none(scored.scores[row, EITHER]),
            "p_value": _float_or_none(inference.p[row]),
            "q_value": _float_or_none(inference.q[row]),
            "verdict": verdict(row),
            "status": _status(scored, inference, row),
            "language": samples.languages[row],
            "tokens": int(scored.tokens[row]) or None,
            "adjusted_score": _float_or_none(inference.adjusted[row]),
            "near_duplicate_of": (
                None if selection.representative[row] else originals.get(samples.groups[row])
            ),
            "memory": kind if inference.tested[row] else None,
        }

    return [describe(row) for row in range(samples.num_suspects)]


def compute_figures(scored: ScoredSamples, result: AuditResult, has_controls: bool) -> Figures:
    samples, comparison = scored.samples, result.comparison
    inference, text, bound = comparison.inference, comparison.text, comparison.lower_bound
    selection, level = inference.selection, inference.level
    tested, untested = _rows(inference.tested), _rows(samples.suspect & ~inference.tested)
    seen_at_least = bound.seen_at_least if bound and result.verdict == SEEN else 0
    controls: ControlCounts = {"given": 0, "fitting": 0, "calibrating": 0, "left_out": {}}
    if has_controls:
        controls = {
            "given": int((~samples.suspect).sum()),
            "fitting": int((selection.controls & ~inference.calibrating).sum()),
            "calibrating": int(inference.calibrating.sum()),
            "left_out": excluded_controls(samples, selection),
        }
    return {
        "verdict": result.verdict,
        "suspects_stand_out": result.verdict != NO_EVIDENCE,
        "level": level,
        "p_value": result.p_value,
        "lines": result.set_tests,
        "detectable_auc": comparison.effect.detectable_auc(level * result.set_tests[0]["share"]),
        "flagged": len(result.flagged),
        "flagged_as_seen": len(result.seen),
        "set_p_value": comparison.permutation_p_value or result.p_value,
        "effect_auc": inference.auc,
        "effect_auc_interval": list(inference.auc_interval),
        "seen_at_least": seen_at_least,
        "share_seen_at_least": seen_at_least / len(inference.independent),
        "text_only_auc": text.auc if text else None,
        "text_only_threshold": text.threshold if text else 1.0,
        "cues": [
            {"cue": c.description, "suspects": c.member_share, "controls": c.non_member_share}
            for c in comparison.cues
        ],
        "suspects": {
            "given": samples.num_suspects,
            "tested": len(tested),
            "distinct": int(inference.distinct.sum()),
            "truncated": sum(scored.statuses[row] == "truncated" for row in tested),
            "not_tested": dict(Counter(_status(scored, inference, row) for row in untested)),
        },
        "controls": controls,
        "near_duplicates_removed": int(selection.overlap.sum()),
        "smallest_p_value": inference.smallest_p,
        "fewest_flagged_together": inference.fewest_flagged_together,
        "controls_needed": {
            "for_the_level": controls_needed(level),
            "for_a_single_file": controls_needed(level / len(tested)),
        },
    }


def model_row(name: str, summary: Summary) -> ModelRow:
    rates = summary.get("pass_at_1")
    without = rates["without_suspect"] if rates else None
    return {
        "model": name,
        "verdict": summary["verdict"],
        "p_value": summary["p_value"],
        "effect_auc": summary["effect_auc"],
        "flagged": summary["flagged"],
        "suspect_tasks": len(rates["drop"]) if rates else None,
        "pass_at_1": rates["all"]["value"] if rates else None,
        "pass_at_1_without_suspect": without["value"] if without else None,
    }


def _status(scored: ScoredSamples, inference: Inference, row: int) -> str:
    """Return a suspect's scoring status or, if it was scored but not tested, the reason."""
    if inference.tested[row] or not scored.samples.usable[row]:
        return scored.statuses[row]
    if inference.selection.overlap[row]:
        return "near-duplicate of a control"
    if inference.selection.unmatched_language[row]:
        return "no control in its language"
    return "no control of its language and length"


def _rows(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _float_or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
