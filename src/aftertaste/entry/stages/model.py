"""The stages that load the target model and measure its speed."""

from collections.abc import Iterator
from contextlib import ExitStack

from aftertaste.entry import preflight
from aftertaste.entry.budget import Budget
from aftertaste.entry.planning import affordable_tokens
from aftertaste.entry.results import Event, Results, Value
from aftertaste.entry.run_inputs import RunInputs
from aftertaste.entry.timed_tracer import FULL_PASS
from aftertaste.tracing import Needs

_SHORT_TRIAL_TOKENS, _LONG_TRIAL_TOKENS = 16, 512


def load_target(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Load the target model and run the preflight checks. The loop closes the model."""
    checks = []

    def report(check: str, found: str, fallback: str | None = None) -> None:
        checks.append({"check": check, "found": found, "fallback": fallback})
        ending = f"; fallback: {fallback}." if fallback else "."
        inputs.log(f"Preflight, {check.replace('_', ' ')}: {found}{ending}")

    try:
        with ExitStack() as close_on_failure:
            tracer = close_on_failure.enter_context(
                preflight.load(inputs.model, inputs.tracing, report)
            )
            model = preflight.check(tracer, inputs.shuffled_files, budget, report)
            close_on_failure.pop_all()
    finally:
        yield Event("preflight", checks)
    yield model
    yield from (Event(key, value) for key, value in tracer.record().items())


def measure_speed(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Time short and long passes, to tell the costs of a row, a token and a layer apart.

    The model keeps the estimate. The trials are skipped if there is ample time for everything.
    """
    model, files = results.target, inputs.shuffled_files
    labelled = results.labels.files if results.labels else []
    everything = model.seconds(model.lengths([*files, *labelled]), model.max_tokens).sum()
    if 3 * everything >= budget.left():
        likely = affordable_tokens(
            model.speed(), model.lengths(files), budget.left(), model.max_tokens
        )
        long_trial = min(4 * max(likely, _SHORT_TRIAL_TOKENS), _LONG_TRIAL_TOKENS)
        trials = [(_SHORT_TRIAL_TOKENS, FULL_PASS), (long_trial, FULL_PASS)]
        if labelled:
            one_layer = Needs((0,), head=False)
            trials += [(_SHORT_TRIAL_TOKENS, one_layer), (_LONG_TRIAL_TOKENS // 2, one_layer)]
        model.measure_speed(files, trials)
    yield model
