"""The rows of `verdicts.csv`, and `summary.json`: its figures, and the same in plain words."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, get_args, get_type_hints

import numpy as np

from aftertaste.auditing.conformal import controls_needed
from aftertaste.auditing.inference import Inference, TextCheck
from aftertaste.auditing.inputs import CutoffRecord, InputRecord
from aftertaste.auditing.samples import ScoredSamples, excluded_controls
from aftertaste.display import counted
from aftertaste.stats.text import Cue

SEEN, NO_EVIDENCE, CONFOUNDED, NOT_TESTED = "seen", "no evidence", "confounded", "not tested"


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


COLUMNS: dict[str, type] = {
    name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(VerdictRow).items()
}


class CueShares(TypedDict):
    """A feature of the text, with the shares of the suspects and of the controls that have it."""

    cue: str
    suspects: float
    controls: float


class SuspectCounts(TypedDict):
    """What became of the suspects. `not_tested` counts them by reason."""

    given: int
    tested: int
    distinct: int
    truncated: int
    not_tested: dict[str, int]


class ControlCounts(TypedDict):
    """What became of the controls. `left_out` counts them by reason."""

    given: int
    fitting: int
    calibrating: int
    left_out: dict[str, int]


class ControlsNeeded(TypedDict):
    """The fewest controls that could flag any files, and that could flag one alone."""

    for_the_level: int
    for_a_single_file: int


class Figures(TypedDict):
    """The verdict on the set, and the numbers behind it."""

    verdict: str
    suspects_stand_out: bool
    level: float
    flagged: int
    set_p_value: float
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
    """The figures in sentences, for the terminal and the report alike."""

    headline: str
    explanation: list[str]
    notes: list[str]


class Summary(Explanation, Figures, InputRecord):
    """The contents of `summary.json`: the result, the inputs and the run record."""

    format_version: int
    command: str
    finished: str
    formula: str
    model: Mapping[str, Any]
    settings: Mapping[str, Any]
    seconds: float
    versions: dict[str, str | None]


def verdict_rows(scored: ScoredSamples, result: Inference, confounded: bool) -> list[VerdictRow]:
    """A row for each suspect. The suspects come first among the samples, so the numbers agree."""
    samples, selection = scored.samples, result.selection
    named = _rows(selection.representative | (selection.overlap & ~samples.suspect))
    originals = {samples.groups[row]: samples.ids[row] for row in named}
    flagged = CONFOUNDED if confounded else SEEN

    def describe(row: int) -> VerdictRow:
        verdict = flagged if result.flagged[row] else NO_EVIDENCE
        return {
            "sample_id": samples.ids[row],
            "membership_score": _number(scored.scores[row]),
            "p_value": _number(result.p[row]),
            "q_value": _number(result.q[row]),
            "verdict": verdict if result.tested[row] else NOT_TESTED,
            "status": _status(scored, result, row),
            "language": samples.languages[row],
            "tokens": int(scored.tokens[row]) or None,
            "adjusted_score": _number(result.adjusted[row]),
            "near_duplicate_of": (
                None if selection.representative[row] else originals.get(samples.groups[row])
            ),
        }

    return [describe(row) for row in range(int(samples.suspect.sum()))]


def compute_figures(
    scored: ScoredSamples, result: Inference, text: TextCheck, cues: list[Cue], level: float
) -> Figures:
    samples, selection = scored.samples, result.selection
    tested, distinct = int(result.tested.sum()), int(result.distinct.sum())
    by_the_model = SEEN if result.significant else NO_EVIDENCE
    untested = _rows(samples.suspect & ~result.tested)
    return {
        "verdict": CONFOUNDED if text.confounded else by_the_model,
        "suspects_stand_out": result.significant,
        "level": level,
        "flagged": int(result.flagged.sum()),
        "set_p_value": result.set_p_value,
        "effect_auc": result.auc,
        "effect_auc_interval": list(result.auc_interval),
        "seen_at_least": result.seen_at_least,
        "share_seen_at_least": result.seen_at_least / distinct,
        "text_only_auc": text.auc,
        "text_only_threshold": text.threshold,
        "cues": [
            {"cue": c.description, "suspects": c.member_share, "controls": c.non_member_share}
            for c in cues
        ],
        "suspects": {
            "given": int(samples.suspect.sum()),
            "tested": tested,
            "distinct": distinct,
            "truncated": sum(scored.statuses[r] == "truncated" for r in _rows(result.tested)),
            "not_tested": dict(Counter(_status(scored, result, row) for row in untested)),
        },
        "controls": {
            "given": int((~samples.suspect).sum()),
            "fitting": int((selection.controls & ~result.calibrating).sum()),
            "calibrating": int(result.calibrating.sum()),
            "left_out": excluded_controls(samples, selection),
        },
        "near_duplicates_removed": int(selection.overlap.sum()),
        "smallest_p_value": result.smallest_p,
        "fewest_flagged_together": math.ceil(result.smallest_p * tested / level - 1e-9),
        "controls_needed": {
            "for_the_level": controls_needed(level),
            "for_a_single_file": controls_needed(level / tested),
        },
    }


def explain(figures: Figures, max_tokens: int, cutoff: CutoffRecord | None) -> Explanation:
    headline, *explanation = _explanation(figures)
    notes = list(_notes(figures, max_tokens, cutoff))
    return {"headline": headline, "explanation": explanation, "notes": notes}


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def percent_down(share: float) -> str:
    """Rounding a lower bound up would overstate it."""
    return f"{math.floor(100 * share + 1e-9)}%"


def _explanation(figures: Figures) -> Iterator[str]:
    """The headline, then the sentences that explain it."""
    level, flagged, suspects = figures["level"], figures["flagged"], figures["suspects"]
    of_all = f"{flagged:,} of the {counted(suspects['tested'], 'tested file')}"
    are = "is" if flagged == 1 else "are"
    higher = figures["set_p_value"] <= level
    as_a_set = (
        f"As a set, the suspects {'score' if higher else 'do not clearly score'} higher than the "
        f"controls (p = {figures['set_p_value']:.2g})."
    )
    if figures["verdict"] == CONFOUNDED:
        yield "Confounded: these controls can't show whether the files were seen."
        yield (
            "A classifier that never sees the model tells suspects from controls by their text "
            f"alone (AUC {figures['text_only_auc']:.2f}, where 0.5 is chance). The model may be "
            "responding to the same differences, so the error rates are not guaranteed."
        )
        yield f"{as_a_set} {of_all} {are} flagged."
        yield "Find controls of the same origin and style as the suspects, and audit again."
    elif figures["verdict"] == SEEN:
        yield "Seen: the model shows signs of training on some of these files."
        if flagged:
            yield (
                f"{of_all} {are} flagged as seen. On average, at most {percent(level)} of the "
                "files flagged this way are false alarms."
            )
        else:
            yield "No single file stands out enough to be flagged."
        if least := figures["seen_at_least"]:
            as_a_set += (
                f" With {percent(1 - level)} confidence, the model saw at least {least:,} of the "
                f"{counted(suspects['distinct'], 'distinct file')}."
            )
        yield as_a_set
        yield "For a file that isn't flagged there is no evidence. It may still have been seen."
    else:
        yield "No evidence that the model was trained on these files."
        yield f"{as_a_set} No file is flagged among the {suspects['tested']:,} tested."
        yield "That does not show that they were unseen: training often leaves too faint a trace."


def _notes(figures: Figures, max_tokens: int, cutoff: CutoffRecord | None) -> Iterator[str]:
    suspects, controls = figures["suspects"], figures["controls"]
    used = controls["fitting"] + controls["calibrating"]
    if (together := figures["fewest_flagged_together"]) > 1:
        needed = figures["controls_needed"]["for_a_single_file"]
        reach = (
            f"files are flagged only when {together:,} or more stand out together"
            if together <= suspects["tested"]
            else "no file can be flagged"
        )
        alike = ", matched to the suspects in language and length" if needed <= used else ""
        yield (
            f"With these {used:,} controls, {reach}. Flagging a single file among "
            f"{suspects['tested']:,} takes at least {needed:,} controls{alike}."
        )
    if suspects["not_tested"]:
        yield f"Suspects not tested: {_reasons(suspects['not_tested'])}."
    if controls["left_out"]:
        yield f"Controls left out: {_reasons(controls['left_out'])}."
    if copies := suspects["tested"] - suspects["distinct"]:
        yield (
            f"Near-duplicates of other suspects: {copies:,}. Each has its own verdict, but a group "
            "counts once in the figures for the set."
        )
    if figures["text_only_auc"] is None:
        yield "The files are too few to check whether their text alone tells the two sides apart."
    if suspects["truncated"]:
        yield (
            f"Only the first {max_tokens:,} tokens were read of "
            f"{counted(suspects['truncated'], 'suspect')}. --max-tokens sets that."
        )
    if cutoff and (edited := cutoff["edited_since"]):
        yield f"Suspects edited since the cutoff are read as they stood then: {edited:,}."


def _reasons(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    shown = "; ".join(f"{why} ({count:,})" for why, count in ranked[:6])
    return f"{shown}; …" if len(ranked) > 6 else shown


def _status(scored: ScoredSamples, result: Inference, row: int) -> str:
    if result.tested[row] or not scored.samples.usable[row]:
        return scored.statuses[row]
    if result.selection.overlap[row]:
        return "near-duplicate of a control"
    if result.selection.unmatched_language[row]:
        return "no control in its language"
    return "no control of its language and length"


def _rows(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
