"""The stages that bring Stage 1 along: what `--detector` holds, and what `--save-detector` gets."""

from dataclasses import replace
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Context
from aftertaste.detectors.learned import Learned, LearnedScore
from aftertaste.detectors.saving import save_stored
from aftertaste.entry import checks, passes, preflight
from aftertaste.entry.labels import add_text_signal
from aftertaste.entry.planning import memory_separation, probe_separation
from aftertaste.entry.signals import Signal
from aftertaste.entry.state import RunState
from aftertaste.entry.text import hashes_of, sample_of
from aftertaste.entry.timed_tracer import TimedTracer

_MOST_SHARE_FOR_PROBES = 0.7


def carried_text(run: RunState) -> None:
    """Check that the test rows resemble what was learned from, and score their text."""
    learned, test = run.settings.learned, run.test
    if not (learned and len(test.order)):
        return
    with run.timed("text"):
        if (sample := learned.sample_features) is not None:
            check = checks.rows_resemble(sample, sample_of(test.at(test.order)))
            run.record["checks"]["rows_resemble_carried"] = check
            if not (check["passed"] or run.settings.trust_labels):
                raise AftertasteError(
                    f"the test rows don't read like those that it saw ({checks.describe(check)})"
                )
        run.carried, run.sample = {score.name: score for score in learned.scores}, sample
        if score := run.carried.get("text_classifier"):
            add_text_signal(run, _signal(run, score, "a text classifier"))


def probes_on_their_own_model(run: RunState) -> None:
    """Run the carried probes before the target is loaded, so that the GPUs hold one at a time."""
    if not (run.settings.detector_model and (score := run.carried.get("probes"))):
        return
    if not run.add(signal := _signal(run, score, "probes")):
        return
    settings = replace(run.settings.tracing, tokenizer=None, revision=None)
    try:
        with run.timed("loading"):
            tracer = preflight.load(run.settings.detector_model, settings, _quietly)
        with tracer:
            files = run.test.at(run.test.order)
            _run_probes(run, preflight.check(tracer, files, run.budget, _quietly), signal)
    finally:
        _drop_if_unused(run, signal)


def probes_on_the_target(run: RunState) -> None:
    """Without a model of their own, the carried probes have to be the target's."""
    if run.settings.detector_model or not (score := run.carried.get("probes")):
        return
    signal = _signal(run, score, "probes")
    try:
        if run.add(signal):
            _run_probes(run, run.model, signal)
    finally:
        _drop_if_unused(run, signal)


def carried_memory(run: RunState, max_tokens: int) -> None:
    """Without a fit on the target, weigh its predictions as those of the earlier model were."""
    if "label_free" in run.signals:
        return
    if score := run.carried.get("label_free"):
        run.add(across_models(run, score, max_tokens, source="label_free"))
    if (score := run.carried.get("evidence")) and score.detector:
        what = f"a token-level classifier fitted earlier on {len(score.held_out):,} labelled rows"
        signal = across_models(run, score, max_tokens, source="detector", declaration=what)
        if run.add(signal):
            run.scorers[signal.name] = passes.scorer_of(score.detector, run.model.context)


def across_models(run: RunState, score: LearnedScore, max_tokens: int, **fields: Any) -> Signal:
    """A signal that is computed on the target, and was judged on another model's reads."""
    now, then = (memory_separation(0, tokens) for tokens in (max_tokens, score.max_tokens))
    renamed = replace(score, name=f"carried_{score.name}")
    return Signal(renamed, test=run.test.blank(), ranked=True, trust=min(now / then, 1), **fields)


def save_learned(run: RunState) -> None:
    """Write what this run learned, with whatever it was handed and didn't learn again."""
    if run.settings.save_detector and run.learned and run.sample is not None:
        scores = list((run.carried | run.learned).values())
        save_stored(Learned.of(scores, run.sample), "entry", run.settings.save_detector)
        run.record["saved"] = [score.name for score in scores]


def _signal(run: RunState, score: LearnedScore, what: str) -> Signal:
    """A test row that it was fitted on gets its held-out value: no score is a label looked up."""
    assert score.detector is not None
    origin = score.detector.origin
    declaration = f"{what} fitted earlier on {len(origin.seen):,} labelled rows"
    if origin.model:
        declaration += f", with the model {origin.model}"
    return Signal(
        replace(score, name=f"carried_{score.name}"),
        "text_only" if score.kind == "text" else "shallow_fit",
        score.held_out.at(hashes_of(run.test.files)),
        declaration,
    )


def _run_probes(run: RunState, model: TimedTracer, signal: Signal) -> None:
    detector, info = signal.score.detector, model.tracer.info
    assert detector is not None and detector.needs and detector.origin.max_tokens
    if detector.origin.fingerprint != info.fingerprint:
        raise AftertasteError(
            f"they read {detector.origin.model}, and {info.name} has other weights. "
            "Name their model with --detector-model"
        )
    files, max_tokens, needs = run.test.at(run.test.order), signal.score.max_tokens, detector.needs
    with run.timed("sounding"):
        model.measure_speed(files, [(16, needs), (min(max_tokens, 512), needs)])
    seconds = model.seconds(model.lengths(files), max_tokens, needs).sum()
    if seconds > _MOST_SHARE_FOR_PROBES * run.budget.left():
        raise AftertasteError(f"they would take {seconds:,.0f} s, and there isn't time")
    scorers = {signal.name: passes.scorer_of(detector, Context(model.tracer))}
    passes.probe_pass(run, model, max_tokens, needs, scorers)
    blocks = 1 + max(detector.report.get("layers") or [info.depth - 1])
    run.probe_separation = probe_separation(
        len(detector.origin.seen), blocks / info.depth, max_tokens
    )


def _drop_if_unused(run: RunState, signal: Signal) -> None:
    """A signal that no test row has would only take weight from the others."""
    if run.blend.uses(signal.name) and not run.test.probed.any():
        run.remove(signal.name)


def _quietly(check: str, found: str, fallback: str | None = None) -> None:
    """The record's preflight is the target's."""
