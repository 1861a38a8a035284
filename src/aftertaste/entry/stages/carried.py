"""The stages that use what an earlier run learned, which `--detector` carries into this one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from aftertaste._util.errors import AftertasteError
from aftertaste.detectors.learned import LearnedScore
from aftertaste.entry import label_checks, preflight
from aftertaste.entry.additions import check_resources
from aftertaste.entry.budget import Budget
from aftertaste.entry.passes import SignalScorer, attack_context, score_text
from aftertaste.entry.results import Event, Results, Value
from aftertaste.entry.run_inputs import RunInputs
from aftertaste.entry.signals import (
    LABEL_FREE,
    UNVALIDATED_PRIOR,
    EntrySignal,
    is_text_classifier,
    uses_text,
)
from aftertaste.entry.stages import scoring
from aftertaste.entry.timed_tracer import TimedTracer
from aftertaste.tracing import Tracer

_MAX_SHARE = 0.7
"""Carried detectors are left out if their pass would take more than this share of the time left."""


def load_carried(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Check that the test rows resemble those that were learned from, and score their text."""
    if not (inputs.detector and len(inputs.order)):
        return
    if (sample := inputs.detector.sample_features) is not None:
        test_sample = label_checks.sample_text_features(inputs.shuffled_files)
        check = label_checks.check_distribution_shift(sample, test_sample)
        yield Event("checks", {"rows_resemble_carried": check})
        if not (check["passed"] or inputs.trust_labels):
            raise AftertasteError(
                f"the test rows don't resemble its training rows ({label_checks.describe(check)})"
            )
    yield inputs.detector
    for score in filter(is_text_classifier, inputs.detector.scores):
        yield replace(_as_signal(score), test_scores=score_text(inputs, score))


def offer_detectors(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Yield a signal for each carried detector that is tied to the model it was fitted on."""
    for score in results.carried_scores.values():
        if score.detector and score.detector.origin.model:
            check_resources(score.detector)
            signal = _as_signal(score)
            if uses_text(score) and not inputs.use_text:
                inputs.note("--detector includes a text classifier, so --no-text leaves it out.")
            yield signal


def score_detectors(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Score the test rows with the carried detectors, on `--detector-model` or on the target."""
    if not (signals := results.pending):
        return
    detectors = [signal.learned.detector for signal in signals if signal.learned.detector]
    uses_reference = any("reference_model" in each.origin.resources for each in detectors)
    with (
        _detector_model(inputs, results, budget) as model,
        _with_prefix(model.tracer, detectors[0].origin.prefix),
        attack_context(inputs, model.tracer, uses_reference) as context,
    ):
        for detector in detectors:
            if detector.origin.fingerprint != context.info.fingerprint:
                raise AftertasteError(
                    f"it was fitted on {detector.origin.model}, and {context.info.name} has other "
                    "weights. Name its model with --detector-model"
                )
            detector.check_context(context)
        coverage, reserve = results.coverage, (1 - _MAX_SHARE) * budget.left()
        for signal in signals:
            needs, max_tokens = (
                SignalScorer(inputs, [signal], context).needs,
                signal.learned.max_tokens,
            )
            model.measure_speed(inputs.shuffled_files, [(16, needs), (min(max_tokens, 512), needs)])
            seconds = model.seconds(model.lengths(inputs.shuffled_files), max_tokens, needs).sum()
            if seconds > _MAX_SHARE * budget.left():
                raise AftertasteError(f"it would take {seconds:,.0f} s, and there isn't time")
            yield from scoring.score_detectors(inputs, model, context, coverage, [signal], reserve)


def offer_auxiliary(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Yield a signal for each carried detector that runs only auxiliary models."""
    for score in results.carried_scores.values():
        if score.kind == "text" and not is_text_classifier(score):
            yield _as_signal(score)


def offer_portable_scores(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Reuse the earlier model's token-level weights, if no labelled row had a full pass here."""
    label_free, carried = results.signals[LABEL_FREE], results.carried_scores
    if len(label_free.learned.held_out):
        return
    if LABEL_FREE in carried:
        yield replace(label_free, learned=carried[LABEL_FREE])
    if (score := carried.get("evidence")) and score.detector:
        what = f"a token-level classifier fitted earlier on {len(score.held_out):,} labelled rows"
        yield EntrySignal(
            renamed(score), "detector", declaration=what, ranked=True, is_carried=True
        )


def renamed(score: LearnedScore) -> LearnedScore:
    """Return a carried score under a name that can't clash with one that this run fits."""
    return replace(score, name=f"carried_{score.name}")


def _as_signal(score: LearnedScore) -> EntrySignal:
    assert score.detector is not None
    origin = score.detector.origin
    if is_text_classifier(score):
        what = "a text classifier"
    else:
        what = f"a detector with the parts {', '.join(p.name for p in score.detector.parts)},"
    declaration = f"{what} fitted earlier on {len(origin.seen):,} labelled rows"
    own_models = (spec.name for spec in score.detector.own_models)
    if models := [name for name in (origin.model, *own_models) if name]:
        declaration += f", with the model {' and '.join(models)}"
    return EntrySignal(
        renamed(score),
        "text_only" if score.kind == "text" else "shallow_fit",
        declaration=declaration,
        prior=0.0 if len(score.held_out) else UNVALIDATED_PRIOR,
        is_carried=True,
    )


@contextmanager
def _with_prefix(tracer: Tracer, prefix: str | None) -> Iterator[None]:
    """Use the prefix that the detectors were fitted with, for this block alone."""
    before = tracer.prefix
    tracer.use_prefix(prefix)
    try:
        yield
    finally:
        tracer.use_prefix(before)


@contextmanager
def _detector_model(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[TimedTracer]:
    """Provide `--detector-model`, loaded for this block alone, or else the target."""
    if not inputs.detector_model:
        yield results.target
        return

    def ignore(check: str, found: str, fallback: str | None = None) -> None:
        """Discard a preflight result, since the record holds only the target's."""

    settings = replace(inputs.tracing, tokenizer=None, revision=None, prefix="")
    with preflight.load(inputs.detector_model, settings, ignore) as tracer:
        yield preflight.check(tracer, inputs.shuffled_files, budget, ignore)
