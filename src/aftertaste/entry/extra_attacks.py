"""The stage that tries attacks as signals: the competitor's own, and ours of several passes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste._util.plugins import is_built_in
from aftertaste.attacks import Attack, Context, built_in
from aftertaste.detectors.learned import HeldOut, LearnedScore
from aftertaste.entry.budget import USABLE_SHARE, rows_within
from aftertaste.entry.carrying import across_models
from aftertaste.entry.planning import FEWEST_LABELS, ROWS_IN_A_TRIAL
from aftertaste.entry.signals import Signal
from aftertaste.entry.state import RunState
from aftertaste.entry.submission import Source
from aftertaste.entry.text import hashes_of, labels_of
from aftertaste.entry.validation import step_record
from aftertaste.tracing import Trace, Tracer
from aftertaste.tracing.models.locating import model_name

EXTRA_PASSES = ("recall", "gradient_norm", "pac")
"""Cheapest first."""


def one_pass_attacks(run: RunState, max_tokens: int) -> None:
    """Weigh the attacks that cost nothing, so that the main pass can score with them."""
    for name, attack in run.settings.attacks.items():
        if attack.cost.passes <= 1 and (signal := _tried(run, name, attack, max_tokens)):
            run.scorers[signal.name] = lambda rows, attack=attack: attack.scores(  # type: ignore[misc]
                [row.trace for row in rows], run.model.context
            )


def extra_passes(run: RunState) -> None:
    """Try attacks that take more passes on labelled rows; run those that help on the test rows."""
    asked = {name: a for name, a in run.settings.attacks.items() if a.cost.passes > 1}
    ours = {name: built_in()[name] for name in EXTRA_PASSES if name not in asked}
    indices, traces = np.array(list(run.test_traces), int), list(run.test_traces.values())
    with run.timed("extra_passes"):
        for name, attack in (asked | ours).items():
            if name in ours and not (run.labelled_traces or name in run.carried):
                continue
            if not (signal := _tried(run, name, attack, run.max_tokens, traces)):
                continue
            for span, scores in run.model.attack(attack, traces):
                signal.test[indices[span]] = scores
                run.publish_if_due()


def _tried(
    run: RunState, name: str, attack: Attack, max_tokens: int, test: Sequence[Trace] = ()
) -> Signal | None:
    """The attack's signal, if labels show that it helps and `test` can be paid for."""
    try:
        signal = _signal(run, name, attack, max_tokens, test)
        used = run.add(signal)
        record = step_record(run.blend.step_of(signal.name))
    except Exception as error:  # An unknown model may not allow gradients, for one.
        used, record = False, {"name": name, "used": False, "reason": first_line(error)}
        tell = run.writer.note if name in run.settings.attacks else run.writer.log
        tell(f"The attack {name} is left out: {record['reason']}.")
    if attack.cost.passes > 1:
        run.record["extra_passes"].append(record)
    return signal if used else None


def _signal(
    run: RunState, name: str, attack: Attack, max_tokens: int, test: Sequence[Trace]
) -> Signal:
    is_costly = attack.cost.passes > 1
    spare = USABLE_SHARE * run.budget.left() - _seconds(run, attack, test).sum()
    if is_costly and (spare <= 0 or not test):
        raise AftertasteError("no time")
    source: Source = "extra_passes" if is_costly else "detector"
    what = None if is_built_in(attack.function) else f"our own attack {name}"
    if "reference_model" in attack.resources:
        what = f"{what or 'the attack ' + name}, with the model {_load_reference(run)}"
    if not run.labelled_traces:
        if not (carried := run.carried.get(name)):
            raise AftertasteError("no labelled rows were read to weigh it")
        return across_models(run, carried, max_tokens, source=source, declaration=what, signed=True)
    rows = run.labelled_traces[: ROWS_IN_A_TRIAL if is_costly else None]
    traces = [row.trace for row in rows if row.trace]
    traces = traces[: rows_within(_seconds(run, attack, traces), max(spare, 0))]
    if len(traces) < min(FEWEST_LABELS, len(rows)):
        raise AftertasteError("no time")
    values, files = np.full(len(traces), np.nan), [row.file for row in rows[: len(traces)]]
    for span, scores in run.model.attack(attack, traces):
        values[span] = scores
    held_out = HeldOut(hashes_of(files), labels_of(files), values)
    run.learned[name] = score = LearnedScore(name, "memory", held_out, max_tokens=max_tokens)
    return Signal(score, source, run.test.blank(), what, ranked=True, signed=True)


def _seconds(run: RunState, attack: Attack, traces: Sequence[Trace]) -> np.ndarray:
    return run.model.attack_seconds(attack, np.array([len(trace.sequence) for trace in traces]))


def _load_reference(run: RunState) -> str:
    """Load the second model beside the target, once, and give its name."""
    model, reference = run.model, run.settings.reference_model
    assert reference is not None
    if model.context.reference_model is None:
        settings = replace(run.settings.tracing, tokenizer=None, revision=None, window=None)
        second = run.cleanup.enter_context(Tracer(reference, settings))
        if second.info.fingerprint == model.tracer.info.fingerprint:
            raise AftertasteError("the reference model is the target")
        model.context = Context(model.tracer, Context(second))
    return model_name(reference)
