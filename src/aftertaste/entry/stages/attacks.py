"""The stages that try the user's `--attacks` as signals."""

from collections.abc import Iterator

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste._util.plugins import is_built_in
from aftertaste.attacks import Attack
from aftertaste.detectors.learned import LearnedScore
from aftertaste.entry.additions import check_attack
from aftertaste.entry.budget import USABLE_FRACTION, Budget, rows_within
from aftertaste.entry.passes import attack_context, with_scores
from aftertaste.entry.planning import MAX_ATTACK_TRIAL_ROWS, MIN_LABELLED_ROWS
from aftertaste.entry.results import Event, Results, Value
from aftertaste.entry.run_inputs import RunInputs
from aftertaste.entry.signals import EntrySignal, held_out_scores
from aftertaste.entry.stages.carried import renamed
from aftertaste.entry.submission import Source
from aftertaste.tracing.models.locating import model_name


def try_attack(name: str, inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Yield an attack as a signal, with its scores on the labelled rows or on a carried run's."""
    attack = inputs.attacks[name]
    has_extra_passes = attack.cost.passes > 1
    try:
        score = _score_labelled_rows(name, attack, inputs, results, budget)
    except Exception as error:
        if has_extra_passes:
            yield Event(
                "extra_passes", [{"name": name, "used": False, "reason": first_line(error)}]
            )
        raise
    declaration = None if is_built_in(attack.function) else f"our own attack {name}"
    if inputs.reference_model and _uses_reference(attack):
        what = declaration or f"the attack {name}"
        declaration = f"{what}, with the model {model_name(inputs.reference_model)}"
    source: Source = "extra_passes" if has_extra_passes else "detector"
    is_carried = score.name != name
    yield EntrySignal(
        score,
        source,
        attack=attack,
        declaration=declaration,
        ranked=True,
        save=not is_carried,
        is_carried=is_carried,
    )


def run_extra_passes(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Score the test rows with the pending attack, whose forward passes come after the main one."""
    indices, traces = np.array(list(results.traces.test), int), list(results.traces.test.values())
    for signal in results.pending:
        assert signal.attack is not None
        model, attack = results.target, signal.attack
        with attack_context(inputs, model.tracer, _uses_reference(attack)) as context:
            for chunk, values in model.run_attack(attack, traces, context):
                yield (signal := with_scores(signal, indices[chunk], values, len(inputs.files)))


def _score_labelled_rows(
    name: str, attack: Attack, inputs: RunInputs, results: Results, budget: Budget
) -> LearnedScore:
    """Run the attack on as many labelled rows as there is time for, after the test rows."""
    check_attack(attack)
    model, rows = results.target, results.traces.labelled
    test_traces = list(results.traces.test.values())
    spare = USABLE_FRACTION * budget.left() - model.attack_seconds(attack, test_traces).sum()
    if attack.cost.passes > 1:
        if spare <= 0 or not test_traces:
            raise AftertasteError("there is no time for its extra passes")
        rows = rows[:MAX_ATTACK_TRIAL_ROWS]
    if not rows and name in results.carried_scores:
        return renamed(results.carried_scores[name])
    if not rows:
        raise AftertasteError("no labelled rows had a full pass, so its weight can't be fitted")
    traces = [row.trace for row in rows if row.trace]
    traces = traces[: rows_within(model.attack_seconds(attack, traces), max(spare, 0))]
    if len(traces) < min(MIN_LABELLED_ROWS, len(rows)):
        raise AftertasteError("there is no time to try it on enough labelled rows")
    values = np.full(len(traces), np.nan)
    with attack_context(inputs, model.tracer, _uses_reference(attack)) as context:
        for chunk, scores in model.run_attack(attack, traces, context):
            values[chunk] = scores
    if not np.isfinite(values).any():
        raise AftertasteError("it is NaN for every labelled row")
    held_out = held_out_scores([row.file for row in rows[: len(traces)]], values)
    return LearnedScore(name, "memory", held_out, max_tokens=results.traces.max_tokens)


def _uses_reference(attack: Attack) -> bool:
    return "reference_model" in attack.resources
