"""The interface of a kind of evidence: a function `test(scored, level) -> TestResult | None`.

It returns None if it doesn't apply to this audit. To add a kind, write a module with such a
function, and add the function to `verdict.EVIDENCE`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from aftertaste.attacks import Context
from aftertaste.auditing.evidence.inference import Inference
from aftertaste.auditing.evidence.scoring import ScoredSamples
from aftertaste.auditing.evidence.shift import EffectEstimate, TextCheck
from aftertaste.auditing.inputs.reading import AuditInputs
from aftertaste.stats.text import Cue

SEEN, NO_EVIDENCE, CONFOUNDED, NOT_TESTED = "seen", "no evidence", "confounded", "not tested"
VERDICTS_BY_STRENGTH = (SEEN, CONFOUNDED, NO_EVIDENCE)
ALL_VERDICTS = (*VERDICTS_BY_STRENGTH, NOT_TESTED)


@dataclass(frozen=True)
class ScoredInputs:
    """What a kind of evidence gets: the inputs, their scores and the model."""

    inputs: AuditInputs
    target: ScoredSamples
    """The samples as the audited model scored them."""
    reference_scores: np.ndarray | None
    """The same columns as `target.scores`, from the reference model if there is one."""
    model: Context
    """The audited model, for evidence that needs forward passes of its own."""


class SetTest(TypedDict):
    """One test of the suspects as a set. It is an entry of `lines` in `summary.json`."""

    name: str
    p_value: float
    share: float
    """The test passes at this share of the level.

    The shares add up to 1 within a `TestResult`, and are rescaled to add up to 1 over the audit.
    """
    error_rate: Literal["exact", "measured"]
    lead: float | None
    """The corrected effect in standard deviations, if the test compares two groups of scores."""
    finding: str


@dataclass(frozen=True)
class Comparison:
    """The suspects' scores against those of unseen code.

    Exactly one kind of evidence gives this in each audit. It supplies the p-value of each suspect
    in `verdicts.csv`, and the report's figures and charts.
    """

    name: str
    """What the report calls the unseen code."""
    outscored: str
    """The end of the sentence "The files are more familiar to the model than ..."."""
    inference: Inference
    effect: EffectEstimate
    """The effect behind the first of the evidence's set tests."""
    memorisation_kinds: np.ndarray
    """For each row, the index in `MEMORISATION_KINDS` of the score that was tested."""
    permutation_p_value: float | None = None
    """The set's p-value without a correction for distribution shift, if that is meaningful."""
    lower_bound: Inference | None = None
    """The tests whose `seen_at_least` is a valid lower bound, if there are any."""
    text: TextCheck | None = None
    cues: Sequence[Cue] = ()


class SuspectResult(NamedTuple):
    """A suspect's figures in `verdicts.csv`, from evidence other than the `Comparison`."""

    p_value: float
    q_value: float
    memory: str


class FileResult(NamedTuple):
    """A file's row of `files.csv`, from evidence that tests whole files."""

    verdict: str
    status: str
    memorised_share: float


@dataclass(frozen=True)
class TestResult:
    """What one kind of evidence found. Only `set_tests` is required."""

    __test__ = False  # pytest would collect a class with this name.

    set_tests: Sequence[SetTest]
    reserved_share: float | None = None
    """Its fixed share of the level. The kinds that reserve none divide the rest equally."""
    verdict: str = NO_EVIDENCE
    """The verdict that it supports even if no set test passes, as when single suspects do."""
    flagged: Sequence[int] = ()
    """The rows of the suspects that stand out. They count unless the verdict is "no evidence"."""
    seen: Sequence[int] = ()
    """The flagged rows that distribution shift can't explain. They count if the set is "seen"."""
    comparison: Comparison | None = None
    suspects: Mapping[int, SuspectResult] = field(default_factory=dict)
    """Figures for some of the flagged rows, which replace those of the `Comparison`."""
    files: Mapping[str, FileResult] = field(default_factory=dict)
    """The result for each `Unit.file` that it tested as a whole."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of `summary.json`."""
    headline: str | None = None
    """The audit's headline if its first set test passes, for evidence that amounts to proof."""
    caveats: Sequence[str] = ()
    """Sentences that are added to the explanation of a "seen" verdict."""
    notes: Sequence[str] = ()
    """Sentences for the notes below any verdict."""
    limits: Sequence[str] = ()
    """Paragraphs for the report's section on limits."""


def effect_test(
    name: str, effect: EffectEstimate, others: str, share: float = 1.0, min_p_value: float = 0.0
) -> SetTest:
    """Return the set test of an effect. `others` names what the suspects are compared with."""
    if np.isinf(effect.standard_error):
        finding = "The files are too few to measure a difference."
    elif np.isinf(effect.shift_sd):
        finding = "The text alone separates the two sides, so style could explain any difference."
    else:
        raw, corrected = f"{effect.raw:+.2f}", f"{effect.corrected:+.2f}"
        after = "" if raw == corrected else f", or {corrected} corrected for distribution shift"
        finding = (
            f"The mean score differs from the {others} by {raw} standard deviations{after}. "
            f"The standard error is {effect.standard_error:.2f}. Distribution shift is assumed to "
            f"add an error with a standard deviation of {effect.shift_sd:.2f}."
        )
    return {
        "name": name,
        "p_value": max(effect.p_value, min_p_value),
        "share": share,
        "error_rate": "measured",
        "lead": float(effect.corrected),
        "finding": finding,
    }
