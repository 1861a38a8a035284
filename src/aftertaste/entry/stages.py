"""The run, as a list of stages. Each leaves a better submission, and may be the last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from aftertaste.attacks import Attack, built_in, default_formula
from aftertaste.corpus import SourceFile
from aftertaste.detectors.stack import needs_for
from aftertaste.entry import labels, planning, preflight
from aftertaste.entry.checks import ROWS_CHECKED, describe, labels_describe_model
from aftertaste.entry.inputs import RunSettings, read_labelled
from aftertaste.entry.planning import SHORTEST_READ, USABLE_SHARE, Budget, Timing, rows_within
from aftertaste.entry.state import FEWEST_PAIRS, LabelledRows, RowScores, RunState
from aftertaste.entry.submission import SOURCES, EntryRecord, Outcome, SubmissionWriter
from aftertaste.entry.timed_tracer import TraceSize, memory_for_traces
from aftertaste.errors import first_line
from aftertaste.tracing import Needs, Trace

EXTRA_PASSES = ("recall", "gradient_norm", "pac")
"""Cheapest first."""

_ROWS_IN_A_TRIAL = 2000
_LEAST_GROWTH = 0.1
"""A refit is worth its time for this share more rows."""
_SECONDS_BETWEEN_LOG_LINES = 60


@dataclass(frozen=True)
class Stage:
    """A step of the run. One that doesn't apply to the state at hand returns at once."""

    function: Callable[[RunState], None]
    optional: str | None = None
    """What the run goes on without if it fails. With None, it is the model that has failed."""


def stages() -> list[Stage]:
    return [
        Stage(fit_text_classifier, optional="The labels"),
        Stage(load_model),
        Stage(choose_layers, optional="The fitted detector"),
        Stage(cheap_pass),
        Stage(time_main_pass),
        Stage(fit_detector, optional="The fitted detector"),
        Stage(main_pass),
        Stage(refit_detector, optional="More labelled rows"),
        Stage(extra_passes, optional="Extra passes"),
        Stage(longer_passes),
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
            try:
                if budget.left():
                    stage.function(run)
            except Exception as error:  # Whatever an unknown model does, the submission stands.
                if stage.optional:
                    writer.note(f"{stage.optional} had to be left out: {first_line(error)}.")
                else:
                    done, failed = np.count_nonzero(run.test.read_to), True
                    writer.note(f"The model failed after {done:,} rows: {first_line(error)}.")
            run.publish()
            if failed or not budget.left():
                break
    return _outcome(run, failed)


def _outcome(run: RunState, failed: bool) -> Outcome:
    """How the run ended, with a note on the rows that it didn't reach."""
    outcome: Outcome = "complete" if run.test.read_to.any() and not failed else "model_failed"
    if len(run.test.unread()) and not failed:
        run.writer.note("The budget is too short for even the cheapest read of every row.")
        outcome = "out_of_time"
    sources = run.test.best()[1]
    neutral, text = (np.sum(sources == SOURCES.index(name)) for name in ("neutral", "text_only"))
    if neutral or text:
        run.writer.note(
            f"{neutral + text:,} of {len(sources):,} rows have no score from the model: "
            f"{neutral:,} get a neutral rank, {text:,} the text's."
        )
    return outcome


def fit_text_classifier(run: RunState) -> None:
    """Fit on the labelled rows' text, and check that the test rows resemble them."""
    settings, record, log = run.settings, run.record, run.writer.log
    if settings.train is None:
        return
    with run.timed("text"):
        files, counts = read_labelled(settings.train, settings.train_reading, run.test.files)
        record["labels"] = {**counts}
        text = labels.fit_text_only(files, run.test.files, run.test.order, run.budget)
    rows, result = len(text.files), labels.figures(text.margins, labels.labels_of(text.files))
    record["labels"] = {**counts, "text_classifier": {"rows": rows, **result}}
    record["validation"] = {"rows": rows, "depth": None, "text_only": result}
    record["checks"]["rows_resemble"] = check = text.resemblance
    log(f"Text-only classifier: AUC {result['auc']:.3f} on {rows:,} labelled rows.")
    if not check["passed"]:
        trusted = settings.trust_labels
        ending = "They are used as asked" if trusted else "The label-free score is used alone"
        run.writer.note(
            f"The test rows don't read like the labelled rows ({describe(check)}). {ending}."
        )
        if not trusted:
            return
    if settings.text and result["auc_low"] > 0.5:
        run.test.text_odds = text.test_log_odds()
    else:
        reason = "validation shows no gain from it" if settings.text else "it is switched off"
        log(f"The text-only classifier stays out of the score: {reason}.")
    run.text = text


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


def choose_layers(run: RunState) -> None:
    """Ask for what a detector reads, with as many layers as leave half the memory for labels."""
    if not run.text:
        return
    model, lengths = run.model, _unfinished_lengths(run)
    needs = asked = needs_for(model.context.info.depth)
    size = TraceSize.measured(model.tracer, asked)
    while needs.layers and size.of(lengths, model.cap, needs).sum() > memory_for_traces() / 2:
        needs = replace(needs, layers=needs.layers[1::2])
    if needs != asked:
        run.writer.note(
            f"Memory has room for the pooled states of {len(needs.layers)} of "
            f"{len(asked.layers)} layers."
        )
    model.needs, run.test.traces = needs, {}
    run.labelled = LabelledRows(run.text, model.lengths(run.text.files), size)


def cheap_pass(run: RunState) -> None:
    """Read a few tokens of every row, so that each has a score from the model."""
    model = run.model
    if _is_tight(run):
        with run.timed("sounding"):
            model.measure_overhead(run.test.at(run.test.order))
    max_tokens = model.planner.cheap_read(_unfinished_lengths(run), model.allowance(), model.cap)
    least = min(SHORTEST_READ, max_tokens)
    # Should the model turn slower, less is read of the other rows, sooner than nothing.
    _read_test_rows(run, run.test.order, max_tokens, least if least < max_tokens else 0)
    _read_test_rows(run, run.test.unread(), least)
    run.max_tokens = max_tokens


def time_main_pass(run: RunState) -> None:
    """Long reads have a speed of their own, which a tight plan has to know."""
    if _is_tight(run) and (max_tokens := _longest_read(run)) > run.max_tokens:
        with run.timed("sounding"):
            run.model.time_read(run.test.at(run.test.unfinished()), max_tokens)


def fit_detector(run: RunState) -> None:
    """Share the time between labelled rows and test rows, and fit on the labelled rows' share."""
    if not (labelled := run.labelled):
        return
    model, test = run.model, _unfinished_lengths(run)
    rows = min(len(labelled.lengths), planning.first_fit_rows(len(test)))
    allowance = model.allowance(_fit_seconds(run, labelled, rows))
    plan = model.planner.plan(test, labelled.lengths, allowance, model.cap)
    if plan.labelled and plan.max_tokens >= run.max_tokens:
        owed = model.planner.cost(test, plan.max_tokens)
        _read_and_fit(run, labelled, plan.max_tokens, plan.labelled, owed)


def main_pass(run: RunState) -> None:
    """Read as much of each test row as the detector knows, or else as time allows."""
    _read_further(run, run.test.fit.max_tokens if run.test.fit else _longest_read(run))


def refit_detector(run: RunState) -> None:
    """Spend the time left on more labelled rows."""
    if (labelled := run.labelled) and labelled.max_tokens in (0, run.max_tokens):
        _read_and_fit(run, labelled, run.max_tokens, len(labelled.lengths), 0.0)


def extra_passes(run: RunState) -> None:
    """Try attacks that take more passes on labelled rows; run those that help on the test rows."""
    model, test = run.model, run.test
    indices = test.order[np.isfinite(test.fitted[test.order])]
    if not (run.labelled and test.fit and test.traces and len(indices)):
        return
    log_odds = test.fit.out_of_fold[:_ROWS_IN_A_TRIAL].copy()
    rows = run.labelled.rows[: len(log_odds)]
    truth, trial = labels.labels_of([row.file for row in rows]), labels.traces_of(rows)
    traces, current = labels.traces_of([test.traces[i] for i in indices]), test.fitted.copy()
    with run.timed("extra_passes"):
        for name in EXTRA_PASSES:
            attack = built_in()[name]
            if model.attack_costs(attack, trial + traces).sum() > USABLE_SHARE * model.allowance():
                run.record["extra_passes"].append(
                    {"name": name, "used": False, "reason": "no time"}
                )
                continue
            values = _trial_scores(run, attack, trial)
            had = np.isfinite(values)
            # A linear blend would follow an attack's few wild scores.
            limits = np.quantile(values[had], [0.01, 0.99]) if had.any() else (0, 0)
            table = np.column_stack([log_odds, values.clip(*limits)])[had]
            result, with_it = labels.extra_pass_gain(table, truth[had])
            run.record["extra_passes"].append({"name": name, **result})
            verdict = "used" if result["used"] else "left out"
            run.writer.log(f"Extra pass {name}: {verdict}, {result['reason']}.")
            if not result["used"]:
                continue
            log_odds[had], weights = with_it, labels.signed_blend(table, truth[had])
            for span, scores in model.attack(attack, traces):
                some = indices[span]
                moved = weights.margins(np.column_stack([current[some], scores.clip(*limits)]))
                scored = some[np.isfinite(moved)]
                test.with_extra_passes[scored] = current[scored] = moved[np.isfinite(moved)]
                run.publish_if_due()


def longer_passes(run: RunState) -> None:
    """Without a detector to fix `max_tokens`, spend the time left on reading more of each row."""
    model = run.model
    while not run.test.fit and run.max_tokens < model.cap:
        max_tokens = min(max(_longest_read(run), 2 * run.max_tokens), model.cap)
        costs = model.planner.costs(_unfinished_lengths(run), max_tokens)
        if rows_within(costs, model.allowance()) < min(len(costs), FEWEST_PAIRS):
            return
        _read_further(run, max_tokens)


def _unfinished_lengths(run: RunState) -> np.ndarray:
    return run.model.lengths(run.test.at(run.test.unfinished()))


def _is_tight(run: RunState) -> bool:
    """Whether a plan could go wrong for want of a better measure of speed."""
    model = run.model
    return 3 * model.planner.cost(_unfinished_lengths(run), model.cap) > model.allowance()


def _longest_read(run: RunState) -> int:
    model = run.model
    return model.planner.longest_read(_unfinished_lengths(run), model.allowance(), model.cap)


def _read_further(run: RunState, max_tokens: int) -> None:
    if max_tokens > run.max_tokens:
        _read_test_rows(run, run.test.unfinished(), max_tokens)
        run.max_tokens = max_tokens


def _read_test_rows(run: RunState, indices: np.ndarray, max_tokens: int, fallback: int = 0) -> None:
    done, started = 0, run.budget.used()
    logged = started
    with run.timed("test_rows"):
        for rows in run.model.read(run.test.at(indices), max_tokens, fallback=fallback):
            run.test.add(indices[done : done + len(rows)].tolist(), rows, max_tokens, fallback)
            done += len(rows)
            run.publish_if_due()
            if run.budget.used() - logged > _SECONDS_BETWEEN_LOG_LINES:
                logged = run.budget.used()
                run.writer.log(f"{done:,} of {len(indices):,} test rows at {max_tokens:,} tokens.")
    _record_pass(run, "test", done, max_tokens, started)


def _record_pass(
    run: RunState, split: Literal["test", "labelled"], rows: int, max_tokens: int, started: float
) -> None:
    if not rows:
        return
    seconds = round(run.budget.used() - started, 2)
    run.record["passes"].append(
        {"of": split, "rows": rows, "depth": max_tokens, "seconds": seconds}
    )
    run.record["tokens_through_model"] = run.model.tracer.tokens_run
    run.writer.log(
        f"Read {rows:,} {split} rows, up to {max_tokens:,} tokens each, in {seconds:.1f} s."
    )


def _read_and_fit(
    run: RunState, labelled: LabelledRows, max_tokens: int, most: int, owed: float
) -> None:
    """Read up to `most` labelled rows in all, and fit, leaving `owed` tokens for the test rows."""
    count, total = _affordable_rows(run, labelled, max_tokens, most, owed), len(labelled.lengths)
    if labelled.passed_check:
        worthwhile = (1 + _LEAST_GROWTH) * labelled.tried
    else:
        worthwhile = planning.WORTHWHILE_ROWS // 2
    if count <= labelled.tried or count < min(worthwhile, total):
        return
    labelled.max_tokens = max_tokens
    if not labelled.passed_check:
        _read_labelled_rows(run, labelled, min(count, ROWS_CHECKED), owed)
        run.labelled = None  # Should the check fail by an error, the labels stay out too.
        if not _check_labels(run, labelled):
            run.model.needs, run.test.traces = Needs(), None
            return
        run.labelled, labelled.passed_check = labelled, True
    _read_labelled_rows(run, labelled, count, owed)
    if run.budget.is_cut_off(after=_fit_seconds(run, labelled, len(labelled.traced))):
        run.writer.note(f"No time is left to fit on {len(labelled.traced):,} labelled rows.")
    else:
        _fit(run, labelled)


def _fit_seconds(run: RunState, labelled: LabelledRows, rows: int) -> float:
    return planning.fit_seconds(rows, len(run.test.order), labelled.text.timing, labelled.last_fit)


def _seconds_to_keep(run: RunState, labelled: LabelledRows, rows: int, owed: float) -> float:
    """For a fit on `rows`, then `owed` tokens. A fit that was never timed may be much slower."""
    fit = _fit_seconds(run, labelled, rows)
    planned = fit + owed / run.model.throughput.rate
    return planned if labelled.last_fit else max(planned, planning.SLOWDOWN * fit)


def _affordable_rows(
    run: RunState, labelled: LabelledRows, max_tokens: int, most: int, owed: float
) -> int:
    """How many labelled rows in all there is time and memory for."""
    model, size, lengths = run.model, labelled.trace_size, labelled.lengths[:most]
    held = size.of(model.lengths(run.test.at(run.test.order)), max_tokens, model.needs).sum()
    count = rows_within(size.of(lengths, max_tokens, model.needs), memory_for_traces() - held)
    while count > labelled.tried:
        allowance = model.allowance(_seconds_to_keep(run, labelled, count, owed))
        if model.planner.cost(lengths[labelled.tried : count], max_tokens) <= allowance:
            break
        count = int(0.97 * count)
    return count


def _read_labelled_rows(run: RunState, labelled: LabelledRows, count: int, owed: float) -> None:
    before, started = labelled.tried, run.budget.used()
    files, keep = labelled.text.files[before:count], _seconds_to_keep(run, labelled, count, owed)
    with run.timed("labelled_rows"):
        for rows in run.model.read(files, labelled.max_tokens, keep_seconds=keep):
            labelled.traced |= {i: row for i, row in enumerate(rows, labelled.tried) if row.trace}
            labelled.tried += len(rows)
    _record_pass(run, "labelled", labelled.tried - before, labelled.max_tokens, started)


def _check_labels(run: RunState, labelled: LabelledRows) -> bool:
    """Whether a detector is to be fitted on these rows."""
    traces, margins = labels.traces_of(labelled.rows), labelled.margins
    truth, trusted = labels.labels_of([r.file for r in labelled.rows]), run.settings.trust_labels
    if not labels.enough_of_each_class(truth):
        run.writer.note("Too few labelled rows could be read to fit a detector.")
        return False
    with run.timed("fitting"):
        scores = labels.label_free_of(traces)
        check = labels_describe_model(traces, scores, truth, margins)
    run.record["checks"]["labels_describe_model"] = check
    run.record["validation"] = {
        "rows": len(truth),
        "depth": labelled.max_tokens,
        "text_only": labels.figures(margins, truth),
        "label_free": labels.figures(scores, truth),
    }
    found = f"describe this model (beyond the text: {describe(check)})"
    if check["passed"]:
        run.writer.log(f"The labels {found}.")
    else:
        ending = "They are used as asked" if trusted else "No detector is fitted on them"
        run.writer.note(f"The labels don't seem to {found}. {ending}.")
    return check["passed"] or trusted


def _fit(run: RunState, labelled: LabelledRows) -> None:
    test, rows, started = run.test, labelled.rows, run.budget.used()
    text = None if test.text_odds is None else labelled.text.test_margins
    with run.timed("fitting"):
        fit = labels.fit_model(
            rows, labelled.margins, text, run.model.context, labelled.max_tokens, test.label_free
        )
        test.use(fit)
    labelled.last_fit = Timing(len(rows), run.budget.used() - started)
    run.record["validation"] = found = fit.validation
    run.writer.log(
        f"Fitted on {len(rows):,} rows. Held-out AUC: text_only {found['text_only']['auc']:.3f}, "
        f"model_only {found['model_only']['auc']:.3f}, combined {found['combined']['auc']:.3f}."
    )
    if not fit.detector:
        run.writer.log("The label-free score validates better, so it takes the detector's place.")


def _trial_scores(run: RunState, attack: Attack, traces: Sequence[Trace]) -> np.ndarray:
    """NaN for the rows that the attack didn't reach."""
    values = np.full(len(traces), np.nan)
    try:
        for span, scores in run.model.attack(attack, traces):
            values[span] = scores
    except Exception as error:  # An unknown model may not allow gradients, for one.
        run.writer.note(f"The extra pass {attack.name} failed: {first_line(error)}.")
    return values
