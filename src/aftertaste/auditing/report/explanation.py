"""An audit's verdict in plain words, for a reader who knows no statistics.

It says what was checked, what was found, how sure and how sensitive that is, and what to do next.
The terminal, the report and `summary.md` all show these same sentences.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from aftertaste.auditing.evidence.interface import CONFOUNDED, SEEN, TestResult
from aftertaste.auditing.evidence.verdict import AuditResult
from aftertaste.auditing.report.local_paths import model_title
from aftertaste.auditing.report.notes import notes
from aftertaste.auditing.report.summary import Summary
from aftertaste.render import format_count

_MOST_OF_A_FILE = 0.75
# The highest detectable AUC for each description. One pass of light fine-tuning gives about 0.8.
_SENSITIVITY = (
    (0.62, "was very sensitive: it would probably have found even a faint trace of training"),
    (0.75, "was fairly sensitive: it would probably have found a clear trace, but not a faint one"),
    (0.92, "was not very sensitive: it would have found only a strong trace of training"),
    (1.0, "was very weak: it would have found only an extreme trace of training"),
)


def explain(result: AuditResult, summary: Summary, max_tokens: int) -> dict[str, Any]:
    """Return the headline, the explanation and the notes, from the summary's other keys."""
    unit = summary["unit"]
    if proofs := _proofs(result, summary["level"]):
        sentences = _explain_proofs(proofs, summary, unit)
    elif summary.get("memorised"):
        sentences = _explain_memorised(result, summary, unit)
    elif result.verdict == SEEN:
        sentences = _explain_seen(result, summary, unit)
    elif result.verdict == CONFOUNDED:
        sentences = _explain_confounded(summary, unit)
    else:
        sentences = _explain_no_evidence(result, summary, unit)
    headline, *findings = sentences
    explanation = [_what_was_checked(summary), *findings]
    if sample := summary.get("first_answer"):
        headline = f"First answer. {headline}"
        explanation.insert(
            0,
            f"This covers {sample['files_read']:,} of the {sample['files']:,} files, drawn at "
            "random. The full audit goes on, and its verdict replaces this one.",
        )
    found = list(notes(result, summary, max_tokens))
    return {"headline": headline, "explanation": explanation, "notes": found}


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _what_was_checked(summary: Summary) -> str:
    names = ", ".join(each["name"] for each in summary["subjects"])
    source = f" from {names}" if names else ""
    source += " and others" if summary["inputs"][len(summary["subjects"]) :] else ""
    checked = format_count(summary["suspects"]["given"], summary["unit"])
    if files := summary.get("tested_for_memorisation"):
        checked = format_count(files, "file")
    return f"We checked {checked}{source} against the model {model_title(summary['model'])}."


def _how_sure(p_value: float) -> str:
    """Say how rarely unseen code would give this evidence, rounded so as not to overstate it."""
    odds = min(1 / p_value, 1e6) * (1 + 1e-9)
    step = 10 ** int(math.log10(odds))
    return (
        "If the model had never seen this code, evidence this strong would turn up in no more "
        f"than about 1 in {int(odds // step * step):,} audits."
    )


def _proofs(result: AuditResult, level: float) -> list[tuple[TestResult, float]]:
    """Return the evidence that has a headline of its own and passes, with its corrected p-value."""
    p_values = {test["name"]: test["p_value"] / test["share"] for test in result.set_tests}
    tested = ((r, p_values[r.set_tests[0]["name"]]) for r in result.results if r.headline)
    return [(each, p) for each, p in tested if p <= level]


def _explain_proofs(
    proofs: Sequence[tuple[TestResult, float]], summary: Summary, unit: str
) -> Iterator[str]:
    yield str(proofs[0][0].headline)
    for proof, p_value in proofs:
        yield f"{proof.set_tests[0]['finding']} {_how_sure(p_value)}"
        yield from proof.caveats
    if memorised := summary.get("memorised"):
        yield f"The model has also memorised passages of {format_count(len(memorised), 'file')}."
    if summary["flagged_as_seen"]:
        yield _flagged_sentence(summary, unit)
    yield _what_to_do_if_seen(unit)


def _explain_memorised(result: AuditResult, summary: Summary, unit: str) -> Iterator[str]:
    count, tested = len(summary["memorised"]), summary["tested_for_memorisation"]
    files = "this file" if tested == 1 else f"{count:,} of these {tested:,} files"
    whole = all(f["share"] >= _MOST_OF_A_FILE and not f["truncated"] for f in summary["memorised"])
    yield f"Seen: the model has memorised {'' if whole else 'passages of '}{files}."
    (own,) = (test for test in result.set_tests if test["name"] == "memorisation")
    yield (
        "Given the start of a file, the model continues long passages almost word for word. "
        + _how_sure(own["p_value"] / own["share"])
    )
    yield (
        "So the model knows this text. It may have learned it from "
        f"{'this file' if count == 1 else 'these files'}, or from a copy elsewhere."
    )
    if any(t["lead"] and t["p_value"] <= t["share"] * summary["level"] for t in result.set_tests):
        yield f"The code as a whole is also more familiar to it than {result.comparison.outscored}."
    if summary["flagged_as_seen"] > len(result.suspects):
        yield _flagged_sentence(summary, unit)
    if count < tested:
        yield "For the other files there is no such evidence, but they may still have been seen."
    yield (
        "Next, read the passages in report.html, and check that they are your own work and were "
        "not borrowed from older code. Keep the report as your record."
    )


def _explain_seen(result: AuditResult, summary: Summary, unit: str) -> Iterator[str]:
    level = summary["level"]
    yield f"Seen: the model shows signs of training on some of these {unit}s."
    if result.p_value <= level:
        best = min(result.set_tests, key=lambda test: test["p_value"] / test["share"])
        finding = best["finding"] if best["lead"] is None else _comparison(result, unit, True)
        yield f"{finding} {_how_sure(result.p_value)}"
    if summary["flagged_as_seen"]:
        yield _flagged_sentence(summary, unit)
    else:
        yield (
            f"No single {unit} stands out clearly. That is usual: training leaves a small trace on "
            "each, which shows only when many are added up."
        )
    if least := summary["seen_at_least"]:
        count = round(least / summary["share_seen_at_least"])
        among = (
            f"the {format_count(count, f'distinct {unit}')}"
            if count == summary["suspects"]["distinct"]
            else f"{format_count(count, unit)}, drawn one from each file"
        )
        yield f"With {percent(1 - level)} confidence, the model saw at least {least:,} of {among}."
    yield from (caveat for each in result.results if not each.headline for caveat in each.caveats)
    yield f"A {unit} that doesn't stand out may still have been seen."
    yield _what_to_do_if_seen(unit)


def _explain_confounded(summary: Summary, unit: str) -> Iterator[str]:
    yield "Confounded: this code stands out, but a difference in style could explain that."
    yield (
        f"The model finds these {unit}s more familiar than the controls, which are code that it "
        "can't have seen. Training would cause that, but so would a more predictable style."
    )
    auc = summary["text_only_auc"]
    if auc is not None and auc >= summary["text_only_threshold"]:
        yield "The two do differ in style: their text alone is enough to tell them apart."
    else:
        yield "We found no difference in style, but the files are too few to rule one out."
    yield "So this is neither evidence of training, nor evidence against it."
    closer = " Functions differ less than files do, so --unit function may help." * (unit == "file")
    yield f"Next, find controls that are more like this code, or more of them.{closer}"


def _explain_no_evidence(result: AuditResult, summary: Summary, unit: str) -> Iterator[str]:
    tested = summary.get("tested_for_memorisation")
    if tested == 1 or summary["suspects"]["given"] == 1:
        yield f"No evidence that the model was trained on this {'file' if tested else unit}."
    else:
        yield f"No evidence that the model was trained on these {'file' if tested else unit}s."
    if tested:
        yield "The model knows no long passage of this code word for word."
    yield from (each.set_tests[0]["finding"] for each in result.results if each.headline)
    if result.compares_sets:
        size = summary["detectable_auc"] or 1.0
        sensitivity = next(words for limit, words in _SENSITIVITY if size <= limit)
        yield f"{_comparison(result, unit, False)} This comparison {sensitivity}."
    yield (
        "That does not clear the model. Most code that a model was trained on leaves too faint a "
        "trace to find."
    )
    if "background" in summary and "cutoff" not in summary and "first_answer" not in summary:
        yield (
            "Next, for a stronger test, add similar code that the model can't have seen. Name a "
            "folder of unpublished code with --controls or, in a git clone, set --cutoff to the "
            "day on which the model's training data ends."
        )
    else:
        yield "Next, you can audit more code, or a larger model of the same family."


def _comparison(result: AuditResult, unit: str, passed: bool) -> str:
    familiar = "more familiar" if passed else "not clearly more familiar"
    return (
        f"Taken together, and allowing for differences in style, the {unit}s are {familiar} to the "
        f"model than {result.comparison.outscored}."
    )


def _flagged_sentence(summary: Summary, unit: str) -> str:
    seen, tested = summary["flagged_as_seen"], summary["suspects"]["tested"]
    return (
        f"Of the {format_count(tested, f'tested {unit}')}, {seen:,} "
        f"{'stands out by itself' if seen == 1 else 'stand out by themselves'}. On average, at "
        f"most {percent(summary['level'])} of those that a test flags are false alarms."
    )


def _what_to_do_if_seen(unit: str) -> str:
    if unit == "task":
        return (
            "Next, treat this model's score on the benchmark with caution, and compare it with its "
            "score on newer tasks. Keep report.html as your record."
        )
    return (
        "Next, check whether this code has copies elsewhere that the model could have learned "
        "from, and ask the model's maker about its training data. Keep report.html as your record."
    )
