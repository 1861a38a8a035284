"""The run, as a list of stages. Each leaves a better submission, and may be the last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aftertaste._util.errors import first_line
from aftertaste.attacks import default_formula
from aftertaste.corpus import SourceFile
from aftertaste.entry import baselines, carrying, extra_attacks, labels, passes, preflight
from aftertaste.entry.budget import Budget, rows_within
from aftertaste.entry.inputs import RunSettings
from aftertaste.entry.planning import SHORTEST_READ, cheap_read, longest_read
from aftertaste.entry.rows import FEWEST_PAIRS, RowScores
from aftertaste.entry.state import RunState
from aftertaste.entry.submission import SOURCES, EntryRecord, Outcome, SubmissionWriter
from aftertaste.entry.timed_tracer import FULL
from aftertaste.tracing import Needs

_SHORT_TRIAL, _LONG_TRIAL = 16, 512


@dataclass(frozen=True)
class Stage:
    """A step of the run. One that doesn't apply to the state at hand returns at once."""

    function: Callable[[RunState], None]
    optional: str | None = None
    """What the run goes on without if it fails. With None, it is the model that has failed."""


def stages() -> list[Stage]:
    return [
        Stage(carrying.carried_text, optional="What --detector holds"),
        Stage(labels.read_labels, optional="The labels"),
        Stage(carrying.probes_on_their_own_model, optional="The carried probes"),
        Stage(load_model),
        Stage(measure_speed, optional="The speed trials"),
        Stage(cheap_pass),
        Stage(labels.add_text_classifier, optional="The text classifier"),
        Stage(carrying.probes_on_the_target, optional="The carried probes"),
        Stage(labels.make_plan, optional="Fits on the model"),
        Stage(labels.short_reads, optional="The probes"),
        Stage(labels.full_reads, optional="The fitted detector"),
        Stage(main_pass),
        Stage(extra_attacks.extra_passes, optional="Extra passes"),
        Stage(longer_passes),
        Stage(baselines.report_baselines, optional="The baselines"),
    ]


def run_stages(
    files: Sequence[SourceFile],
    settings: RunSettings,
    budget: Budget,
    writer: SubmissionWriter,
    record: EntryRecord,
) -> Outcome:
    """Run each stage while time is left, and publish after it."""
    run, failed = RunState(settings, budget, writer, record, RowScores(files)), False
    record["formula"] = default_formula().name
    with run.cleanup:
        for stage in stages():
            if budget.left() and not failed:
                failed = not _attempt(run, stage)
        # The text is worth waiting for even if the model has failed.
        _attempt(run, Stage(labels.add_text_classifier, optional="The text classifier"))
        _attempt(run, Stage(write_signals, optional="--signals"))
    return _outcome(run, failed)


def _attempt(run: RunState, stage: Stage) -> bool:
    """False if the model has failed. Whatever an unknown model does, the submission stands."""
    learned, sound = len(run.learned), True
    try:
        stage.function(run)
    except Exception as error:
        if stage.optional:
            run.writer.note(f"{stage.optional} had to be left out: {first_line(error)}.")
        else:
            done, sound = np.count_nonzero(run.test.read_to), False
            run.writer.note(f"The model failed after {done:,} rows: {first_line(error)}.")
    if len(run.learned) > learned:
        _attempt(run, Stage(carrying.save_learned, optional="--save-detector"))
    else:
        run.publish()
    return sound


def _outcome(run: RunState, failed: bool) -> Outcome:
    """How the run ended, with a note on the rows that it didn't reach."""
    test = run.test
    was_read = test.read_to.any() or test.probed.any()
    outcome: Outcome = "complete" if was_read and not failed else "model_failed"
    if not (failed or test.probed[test.unread()].all()):
        run.writer.note("The budget is too short for even the cheapest read of every row.")
        outcome = "out_of_time"
    sources = run.best()[1]
    neutral, text = (np.sum(sources == SOURCES.index(name)) for name in ("neutral", "text_only"))
    if neutral or text:
        run.writer.note(
            f"{neutral + text:,} of {len(sources):,} rows have no score from the model: "
            f"{neutral:,} get a neutral rank, {text:,} the text's."
        )
    return outcome


def load_model(run: RunState) -> None:
    """Load the model, and run the preflight."""

    def report(check: str, found: str, fallback: str | None = None) -> None:
        run.record["preflight"].append({"check": check, "found": found, "fallback": fallback})
        ending = f"; fallback: {fallback}." if fallback else "."
        run.writer.log(f"Preflight, {check.replace('_', ' ')}: {found}{ending}")

    with run.timed("loading"):
        tracer = preflight.load(run.settings.model, run.settings.tracing, report)
    run.cleanup.enter_context(tracer)
    with run.timed("preflight"):
        run.model = preflight.check(tracer, run.test.at(run.test.order), run.budget, report)
    described = tracer.record()
    run.record.update({"model": described["model"], "settings": described["settings"]})


def cheap_pass(run: RunState) -> None:
    """Read a few tokens of every row, if that is cheap, so that each has a model's score."""
    model, alone = run.model, not (run.blend.used or run.text_fit)
    lengths = _unfinished_lengths(run)
    if max_tokens := cheap_read(model.speed(), lengths, run.budget.left(), model.cap, alone):
        _read_further(run, run.test.order, max_tokens)


def measure_speed(run: RunState) -> None:
    """Tell the cost of a row from that of a token, and of a block, if a plan may turn on it."""
    model, files = run.model, run.test.at(run.test.order)
    whole = model.seconds(model.lengths([*files, *run.labelled]), model.cap).sum()
    if 3 * whole < run.budget.left():
        return
    likely = min(4 * max(_longest_read(run), _SHORT_TRIAL), _LONG_TRIAL)
    trials = [(_SHORT_TRIAL, FULL), (likely, FULL)]
    if run.labelled:
        first_block = Needs((0,), head=False)
        trials += [(_SHORT_TRIAL, first_block), (_LONG_TRIAL // 2, first_block)]
    with run.timed("sounding"):
        model.measure_speed(files, trials)


def main_pass(run: RunState) -> None:
    """Read as much of each test row as the fits know, or else as time allows."""
    if run.labelled_traces and run.plan.full:
        max_tokens = run.plan.full.max_tokens
    else:
        attacks = [a for name, a in run.settings.attacks.items() if name in run.carried]
        affordable = _longest_read(run, 1 + sum(attack.cost.passes - 1 for attack in attacks))
        max_tokens = max(affordable, run.max_tokens, min(SHORTEST_READ, run.model.cap))
    carrying.carried_memory(run, max_tokens)
    extra_attacks.one_pass_attacks(run, max_tokens)
    if run.scorers or run.settings.attacks:  # A row that was read whole has yet to give these.
        _read_further(run, run.test.order, max_tokens, labels.main_pass_needs(run))
    elif max_tokens > run.max_tokens:
        _read_further(run, run.test.unfinished(), max_tokens)


def longer_passes(run: RunState) -> None:
    """Spend the time left on more of each row, unless a detector knows only this length."""
    model = run.model
    while run.max_tokens < model.cap and not run.blend.uses("detector"):
        max_tokens = min(max(_longest_read(run), 2 * run.max_tokens), model.cap)
        seconds = model.seconds(_unfinished_lengths(run), max_tokens)
        if rows_within(seconds, run.budget.left()) < min(len(seconds), FEWEST_PAIRS):
            return
        _read_further(run, run.test.unfinished(), max_tokens)


def write_signals(run: RunState) -> None:
    if run.settings.signals:
        run.writer.write_kinds(run.settings.signals, run.kinds_apart())


def _unfinished_lengths(run: RunState) -> np.ndarray:
    return run.model.lengths(run.test.at(run.test.unfinished()))


def _longest_read(run: RunState, passes_each: float = 1) -> int:
    model, seconds = run.model, run.budget.left() / passes_each
    return longest_read(model.speed(), _unfinished_lengths(run), seconds, model.cap)


def _read_further(run: RunState, indices: np.ndarray, max_tokens: int, needs: Needs = FULL) -> None:
    """Should the model turn slower in the first pass, the other rows get less sooner than none."""
    is_first = not (run.max_tokens or run.scorers) and max_tokens > SHORTEST_READ
    passes.full_pass(run, indices, max_tokens, needs, SHORTEST_READ if is_first else 0)
    if is_first:
        passes.full_pass(run, run.test.unread(), SHORTEST_READ, needs)
    run.max_tokens = max_tokens
