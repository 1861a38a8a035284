"""An audit's figures in plain words and small tables, for the terminal and the report alike."""

import math
from collections.abc import Iterator, Sequence

from aftertaste.auditing import drift
from aftertaste.auditing.inputs import InputRecord
from aftertaste.auditing.judgement import CONFOUNDED, SEEN
from aftertaste.auditing.outcomes import Estimate, PassRates
from aftertaste.auditing.summary import Explanation, Figures, ModelRow
from aftertaste.render.display import TextTable, counted


def explain(figures: Figures, record: InputRecord, max_tokens: int) -> Explanation:
    verdicts = {SEEN: _seen, CONFOUNDED: _confounded}
    headline, *explanation = verdicts.get(figures["verdict"], _no_evidence)(figures, record)
    notes = list(_notes(figures, record, max_tokens))
    return {"headline": headline, "explanation": explanation, "notes": notes}


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def percent_down(share: float) -> str:
    """Rounding a lower bound up would overstate it."""
    return f"{math.floor(100 * share + 1e-9)}%"


def pass_rate_table(rates: PassRates) -> TextTable:
    def row(name: str, estimate: Estimate, sign: str) -> tuple[str, ...]:
        value, low, high = (
            f"{x:{sign}.1%}" for x in (estimate["value"], estimate["low"], estimate["high"])
        )
        return name, f"{estimate['tasks']:,}", value, f"{low} to {high}"

    named = (
        ("All tasks", rates["all"], ""),
        ("Without the suspect tasks", rates["without_suspect"], ""),
        ("The suspect tasks", rates["suspect"], ""),
        ("Suspect, less the others", rates["gap"], "+"),
        ("The same, beyond other models' gap", rates["gap_beyond_difficulty"], "+"),
    )
    remedy = (
        "The last row allows for that, by taking off the gap that the other models show."
        if rates["gap_beyond_difficulty"]
        else "Add a second model's --results to allow for that."
    )
    notes = [
        "A task is suspect if its p-value is at most the level, so some are by chance alone.",
        "Easy tasks are both likelier and more often passed, so dropping suspect tasks can lower "
        f"pass@1 with no contamination. {remedy if rates['gap'] else ''}".rstrip(),
    ]
    rows = [row(name, estimate, sign) for name, estimate, sign in named if estimate]
    headings = "", "Tasks", "pass@1", "95% interval"
    return TextTable("pass@1 with and without the suspect tasks", headings, rows, notes)


def models_table(models: Sequence[ModelRow]) -> TextTable:
    def cells(row: ModelRow) -> list[str]:
        figures = f"{row['p_value']:.2g}", f"{row['effect_auc']:.2f}", f"{row['flagged']:,}"
        rates = row["pass_at_1"], row["pass_at_1_without_suspect"]
        shown = ["" if rate is None else f"{rate:.1%}" for rate in rates]
        return [row["model"], row["verdict"], *figures, str(row["suspect_tasks"]), *shown]

    headings = ["Model", "Verdict", "p-value", "Effect (AUC)", "Flagged"]
    if models[0]["pass_at_1"] is not None:
        headings += ["Suspect tasks", "pass@1", "Without them"]
    note = "Each model is a test of its own. Among many unseen ones, some pass by chance."
    rows = [cells(row)[: len(headings)] for row in models]
    return TextTable("Models", headings, rows, [note], text_columns=2)


def _seen(figures: Figures, record: InputRecord) -> Iterator[str]:
    level, seen, unit = figures["level"], figures["flagged_as_seen"], record["unit"]
    yield f"Seen: the model shows signs of training on some of these {unit}s."
    if seen:
        yield (
            f"{_of_the_tested(seen, figures, unit)} flagged as seen. On average, at most "
            f"{percent(level)} of those flagged this way are false alarms."
        )
    elif figures["flagged"]:
        flagged = _of_the_tested(figures["flagged"], figures, unit)
        yield f"{flagged} flagged, but drift could explain each alone."
    else:
        yield (
            f"No single {unit} stands out enough to be flagged. One exposure raises each score a "
            f"little, by less than {unit}s differ anyway. That adds up over a set, as a loaded "
            "die shows in many throws and in no single one."
        )
    yield _as_a_set(figures, record)
    if least := figures["seen_at_least"]:
        count = round(least / figures["share_seen_at_least"])
        among = (
            f"the {counted(count, f'distinct {unit}')}"
            if count == figures["suspects"]["distinct"]
            else f"{counted(count, unit)}, drawn one from each file"
        )
        yield f"With {percent(1 - level)} confidence, the model saw at least {least:,} of {among}."
    if "background" in record:
        yield "With no controls, fine-tuning on code that is very like them can look the same."
    yield f"For a {unit} that isn't flagged there is no evidence. It may still have been seen."


def _confounded(figures: Figures, record: InputRecord) -> Iterator[str]:
    yield "Confounded: the suspects stand out, but by no more than drift could explain."
    yield (
        f"If the sides differed only in training, p would be {figures['set_p_value']:.2g}, and "
        f"{_of_the_tested(figures['flagged'], figures, record['unit'])} flagged. With drift "
        f"allowed for, p is {figures['p_value']:.2g}."
    )
    auc = figures["text_only_auc"]
    if auc is not None and auc >= figures["text_only_threshold"]:
        yield (
            "A classifier that never sees the model tells the sides apart by their text (AUC "
            f"{auc:.2f}, where 0.5 is chance). The model may be responding to the same differences."
        )
    else:
        yield "The text shows no drift, but these files are too few to rule out this much."
    closer = "" if record["unit"] != "file" else "Functions drift less: try --unit function. "
    yield f"{closer}An audit with no controls is a check that doesn't rest on these."


def _no_evidence(figures: Figures, record: InputRecord) -> Iterator[str]:
    unit, size = record["unit"], figures["detectable_auc"]
    yield f"No evidence that the model was trained on these {unit}s."
    yield (
        f"{_as_a_set(figures, record)} No {unit} is flagged among the "
        f"{figures['suspects']['tested']:,} tested."
    )
    if size is None:
        yield "The files are too few, or the sides too unlike, for the set to show any effect."
    else:
        yield (
            f"Training that made a suspect outscore an unseen {unit} {size:.0%} of the time "
            f"(AUC {size:.2f}) would have been found in four audits out of five."
        )
    yield "That does not show that they were unseen: training often leaves a fainter trace."


def _as_a_set(figures: Figures, record: InputRecord) -> str:
    p, best = figures["p_value"], min(figures["lines"], key=lambda x: x["p_value"] / x["share"])
    if p <= figures["level"] and best["lead"] is None:
        return f"{best['finding'].removesuffix('.')} (p = {p:.2g})."
    verb = "score" if p <= figures["level"] else "do not clearly score"
    others = "unseen code does" if "background" in record else "the controls"
    return f"As a set, the suspects {verb} higher than {others} (p = {p:.2g}, drift allowed for)."


def _of_the_tested(count: int, figures: Figures, unit: str) -> str:
    tested = counted(figures["suspects"]["tested"], f"tested {unit}")
    return f"{count:,} of the {tested} {'is' if count == 1 else 'are'}"


def _notes(figures: Figures, record: InputRecord, max_tokens: int) -> Iterator[str]:
    suspects, controls, unit = figures["suspects"], figures["controls"], record["unit"]
    used = controls["fitting"] + controls["calibrating"]
    if "background" in record:
        yield (
            "With no controls, the suspects were compared with built-in Python functions, read by "
            f"the same model. The margin for unseen code was measured on {drift.MEASURED_ON}, and "
            "is assumed for others. --cutoff or --controls gives a sharper test."
        )
    elif (together := figures["fewest_flagged_together"]) > 1:
        needed = figures["controls_needed"]["for_a_single_file"]
        reach = (
            f"{unit}s are flagged only when {together:,} or more stand out together"
            if together <= suspects["tested"]
            else f"no {unit} can be flagged"
        )
        alike = ", matched to the suspects in language and length" if needed <= used else ""
        yield (
            f"With these {used:,} controls, {reach}. Flagging a single {unit} among "
            f"{suspects['tested']:,} takes at least {needed:,} controls{alike}."
        )
    if unsure := figures["flagged_as_seen"] and figures["flagged"] - figures["flagged_as_seen"]:
        yield f"Flagged, but by no more than drift could explain: {unsure:,}."
    if record.get("prompt_column", "") is None:
        yield "This benchmark holds no solutions, so its prompts were scored."
    if suspects["not_tested"]:
        yield f"Suspects not tested: {_reasons(suspects['not_tested'])}."
    if controls["left_out"]:
        yield f"Controls left out: {_reasons(controls['left_out'])}."
    if copies := suspects["tested"] - suspects["distinct"]:
        yield (
            f"Near-duplicates of other suspects: {copies:,}. Each has its own verdict, but a group "
            "counts once in the figures for the set."
        )
    if figures["text_only_auc"] is None and "background" not in record:
        yield "The files are too few to check whether their text alone tells the two sides apart."
    if suspects["truncated"]:
        yield (
            f"Only the first {max_tokens:,} tokens were read of "
            f"{counted(suspects['truncated'], 'suspect')}. --max-tokens sets that."
        )
    if "cutoff" in record and (edited := record["cutoff"]["edited_since"]):
        yield f"Files edited since the cutoff are suspects as they stood then: {edited:,}."


def _reasons(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    shown = "; ".join(f"{why} ({count:,})" for why, count in ranked[:6])
    return f"{shown}; …" if len(ranked) > 6 else shown
