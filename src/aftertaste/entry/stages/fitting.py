"""The stages that run a model on labelled rows, and fit detectors on the result.

The built-in parts make two detectors: "probes", from those that read hidden states, and "detector",
from those that read token probabilities. Each other part is a detector and a signal of its own.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.attacks import Context, label_free
from aftertaste.detectors import Detector, Part
from aftertaste.detectors.classifiers import logistic_regression
from aftertaste.detectors.fitting import (
    bind_to_model,
    features_of,
    fit_detector,
    needs_of,
    usable_parts,
)
from aftertaste.detectors.folds import has_enough_labels
from aftertaste.detectors.learned import LearnedScore, SignalKind
from aftertaste.detectors.parts import default_parts
from aftertaste.detectors.parts.evidence import evidence
from aftertaste.detectors.parts.finetune import FINETUNE
from aftertaste.detectors.parts.label_free import TERMS
from aftertaste.detectors.saving import check_storable
from aftertaste.detectors.training import TrainingSet
from aftertaste.entry import label_checks
from aftertaste.entry.budget import USABLE_FRACTION, Budget
from aftertaste.entry.passes import LoggedPass, TraceCache, without_traces
from aftertaste.entry.planning import (
    EARLY_EXIT_SHARE,
    OWN_MODEL_SHARE,
    PassConfig,
    Planner,
    usable_disk,
    usable_memory,
)
from aftertaste.entry.results import Event, KeptTraces, Results, Value
from aftertaste.entry.run_inputs import RunInputs
from aftertaste.entry.signals import (
    LABEL_FREE,
    LABEL_FREE_PRIOR,
    EntrySignal,
    held_out_scores,
    is_text_classifier,
)
from aftertaste.entry.stages.labels import has_same_labels
from aftertaste.render import format_count
from aftertaste.tracing import NOTHING, Needs, Traced

PORTABLE = Part("evidence", [TERMS, evidence], logistic_regression)
"""A token-level classifier that doesn't depend on a model's width or vocabulary.

It is fitted only to be saved, for a later run that has another target and no labels.
"""
_MAX_KEPT_TRACES = 5000

Groups = Mapping[str, Sequence[Part]]
"""The parts of each detector, by the name of its signal."""


def parts_with_models(inputs: RunInputs) -> list[Part]:
    """Return the parts that run a model of their own. Each gets a stage and a share of the time."""
    parts = [*inputs.auxiliary_parts, *default_parts(), *inputs.parts]
    if FINETUNE.name not in {*inputs.attacks, *(part.name for part in parts)}:
        parts.append(FINETUNE)
    return [part for part in parts if part.models]


def fit_on_early_exit_pass(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Fit the parts that read hidden states on a pass of their own, which stops at an early layer.

    They share the full pass instead if that has time for every label, or if carried probes are in
    use. So they do if the text classifier finds nothing, since probes learn mostly from the text.
    """
    if not results.labels:
        return
    everything = _make_planner(inputs, results, _group_parts(inputs), head=True)
    text = [signal for signal in results.signals.values() if is_text_classifier(signal.learned)]
    share = 1 - OWN_MODEL_SHARE * bool(_own_model_parts_to_fit(inputs, results))
    if (
        everything.is_affordable(everything.largest_pass(), share * budget.left())
        or results.uses("carried_probes")
        or (text and all(_is_at_chance(signal) for signal in text))
    ):
        return
    groups = {n: parts for n, parts in _group_parts(inputs).items() if not parts[0].needs_head}
    planner = _make_planner(inputs, results, groups, head=False)
    if config := planner.early_exit_pass(EARLY_EXIT_SHARE * budget.left()):
        yield _announce(inputs, "short", "early-exit pass", config, probed=True)
        # A quarter of the full pass's share is protected, in case this pass overruns its own.
        protected = (1 - EARLY_EXIT_SHARE) * budget.left() / 4
        yield from _run_and_fit(inputs, results, budget, planner, config, groups, protected)


def fit_with_own_model(
    part: Part, inputs: RunInputs, results: Results, budget: Budget
) -> Iterator[Value]:
    """Fit a part that runs its own model, on as many labels as its share of the time buys."""
    if part.name not in (names := _own_model_parts_to_fit(inputs, results)):
        return
    share = OWN_MODEL_SHARE * budget.left() / (len(names) - names.index(part.name))
    groups = {part.name: [part]}
    planner = replace(_make_planner(inputs, results, groups, part.needs_head), extra_passes=0)
    config = planner.fine_tuning_pass(share) if part is FINETUNE else planner.own_model_pass(share)
    if config is None and part is FINETUNE:  # Nobody asked for it, so its absence needs no note.
        inputs.log(f"Plan: {share:,.0f} s are too few for {part.name}.")
        return
    if config is None or not usable_parts([part], config.labelled_rows):
        raise AftertasteError(f"its stated cost is more than its share of {share:,.0f} s")
    inputs.log(f"Plan: {config.labelled_rows:,} labelled rows and {share:,.0f} s for {part.name}.")
    yield from _run_and_fit(inputs, results, budget, planner, config, groups, budget.left() - share)


def fit_on_full_pass(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Fit the remaining parts on a full pass, which `main_pass` repeats on the test rows."""
    if not results.labels:
        return
    groups = {n: parts for n, parts in _group_parts(inputs).items() if n not in results.signals}
    planner = _make_planner(inputs, results, groups, head=True)
    users_signals = bool(inputs.attacks or groups.keys() - {"probes", "detector"})
    if not (config := planner.full_pass(budget.left(), labels_first=users_signals)):
        return
    probed = "probes" in groups and config.labelled_rows > 0
    yield _announce(inputs, "full", "full pass", config, probed)
    if config.labelled_rows:
        portable = {PORTABLE.name: [PORTABLE]} if inputs.save_detector else {}
        yield from _run_and_fit(inputs, results, budget, planner, config, groups | portable, 0.0)


def _own_model_parts_to_fit(inputs: RunInputs, results: Results) -> list[str]:
    """Return the names of those that have enough labels, and were not carried from the same."""

    def is_carried(name: str) -> bool:
        carried = results.carried_scores.get(name)
        return has_same_labels(carried, results) and results.uses(f"carried_{name}")

    num_rows = len(results.labels.files) if results.labels else 0
    parts = (part for part in parts_with_models(inputs) if num_rows >= max(part.rows.start, 1))
    return [part.name for part in parts if not is_carried(part.name)]


def _group_parts(inputs: RunInputs) -> dict[str, list[Part]]:
    built_in = [part for part in default_parts() if not part.models]
    return {
        "probes": [part for part in built_in if not part.needs_head],
        "detector": [part for part in built_in if part.needs_head],
    } | {part.name: [part] for part in inputs.parts if not part.models}


def _make_planner(inputs: RunInputs, results: Results, groups: Groups, head: bool) -> Planner:
    model = results.target
    return Planner(
        model=model.tracer.info,
        speed=model.speed(head),
        max_tokens=model.max_tokens,
        test_lengths=model.lengths(inputs.shuffled_files),
        labelled_lengths=model.lengths(results.labels.files if results.labels else []),
        parts=list(chain(*groups.values())),
        memory_bytes=usable_memory(),
        disk_bytes=usable_disk(),
        extra_passes=sum(a.cost.passes - 1 for a in inputs.attacks.values()) if head else 0,
    )


def _is_at_chance(signal: EntrySignal) -> bool:
    assert signal.learned.detector is not None
    return signal.learned.detector.report["detector"]["auc_low"] <= 0.5


def _announce(inputs: RunInputs, key: str, title: str, config: PassConfig, probed: bool) -> Event:
    """Log a planned pass, and return its entry in the record's `plan`."""
    labelled = f"{config.labelled_rows:,} labelled rows and " if config.labelled_rows else ""
    inputs.log(
        f"Plan: {title} of up to {config.max_tokens:,} tokens through "
        f"{format_count(config.num_layers, 'layer')}, for {labelled}the test rows."
    )
    shape = {"blocks": config.num_layers, "head": config.head, "max_tokens": config.max_tokens}
    planned = shape | {"labelled": config.labelled_rows, "probed": probed}
    return Event("plan", {key: planned})


def _run_and_fit(
    inputs: RunInputs,
    results: Results,
    budget: Budget,
    planner: Planner,
    config: PassConfig,
    groups: Groups,
    protected_seconds: float,
) -> Iterator[Value]:
    """Run one pass over the labelled rows, and yield a signal for each group of parts.

    It leaves enough time to score the test rows, and `protected_seconds` for later stages.
    """
    assert results.labels is not None
    model, files = results.target, results.labels.files[: config.labelled_rows]
    groups = {name: usable_parts(parts, len(files)) for name, parts in groups.items()}
    parts, is_full_pass = list(chain(*groups.values())), "detector" in groups
    needs = needs_of(parts, config.num_layers)
    if is_full_pass:
        needs = Needs.of([needs, *(attack.needs for attack in inputs.attacks.values())])
    logged = LoggedPass(inputs, model, "labelled", config.max_tokens, needs)
    reserve = planner.fit_seconds(config) + protected_seconds
    chunks = logged.run(files, reserve_seconds=reserve, reserve_files=inputs.shuffled_files)
    rows = without_traces(files) if needs == NOTHING else chain.from_iterable(chunks)
    cache = TraceCache(inputs, model.tracer, usable_memory() / 2 if is_full_pass else 0)

    with TrainingSet(
        _cache_traces(rows, cache),
        features_of(parts, config.num_layers),
        context=Context(model.tracer),
        group_by_words=results.labels.from_other_projects,
        optional=features_of(inputs.parts, config.num_layers),
        max_tokens=config.max_tokens,
    ) as data:
        yield from logged.events
        if kept := [Traced(files[index], trace, "ok") for index, trace in cache.traces.items()]:
            yield KeptTraces(kept, config.max_tokens)
            yield from _validate_label_free(inputs, results, kept, config.max_tokens)
        test_pass = replace(planner, extra_passes=0, speed=model.speed(config.head))
        needed = protected_seconds + test_pass.pass_seconds(replace(config, labelled_rows=0))
        scoring = planner.fit_cost(config).seconds - planner.fit_cost(config, False).seconds

        def seconds_left() -> float:
            return max(budget.left() - needed - scoring, 0.0)

        last_fit_seconds = 0.0
        for name, group in groups.items():
            started = budget.used()
            try:
                if budget.left() < USABLE_FRACTION * needed + last_fit_seconds / 2:
                    raise AftertasteError("no time is left to fit it")
                if group:
                    yield _fit_signal(inputs, name, group, data, config, seconds_left)
            except Exception as error:  # One detector's failure mustn't cost the others their pass.
                inputs.note(f"The signal {name} had to be left out: {first_line(error)}.")
            last_fit_seconds = budget.used() - started


def _cache_traces(rows: Iterable[Traced], cache: TraceCache) -> Iterator[Traced]:
    for index, row in enumerate(rows):
        if index < _MAX_KEPT_TRACES:
            cache.add(index, row.trace)
        yield row


def _fit_signal(
    inputs: RunInputs,
    name: str,
    parts: Sequence[Part],
    data: TrainingSet,
    config: PassConfig,
    seconds_left: Callable[[], float],
) -> EntrySignal:
    """Fit a detector on `parts`, exactly as `fit` would, and wrap it as a signal."""
    assert data.context is not None
    fit = fit_detector(data, parts, config.num_layers, seconds_left=seconds_left)
    held_out = replace(fit.out_of_fold, row_ids=data.hashes[fit.out_of_fold.row_ids])
    if name == PORTABLE.name:
        score = LearnedScore(name, "memory", held_out, fit.detector, config.max_tokens)
        return EntrySignal(score, "detector", save=True, left_out="it is only for a later run")
    detector, needs_head = fit.detector, parts[0].needs_head
    kind: SignalKind = "text"
    if parts[0].reads_target:
        detector = bind_to_model(detector, data.context, config.max_tokens)
        kind = "memory" if needs_head else "representation"
    is_users = any(part.name == name for part in inputs.parts)
    what = f"our own part {name}" if is_users else "a detector" if name == "detector" else name
    models = [spec.name for spec in detector.own_models if spec.name]
    with_models = f", with the model {' and '.join(models)}" if models else ""
    return EntrySignal(
        LearnedScore(name, kind, held_out, detector, config.max_tokens),
        "detector" if needs_head else "shallow_fit" if parts[0].reads_target else "text_only",
        declaration=f"{what} fitted on {len(data.labels):,} labelled rows{with_models}",
        # Token probabilities matter only on the target itself.
        save=not needs_head and (not is_users or _can_save(inputs, name, detector)),
    )


def _can_save(inputs: RunInputs, name: str, detector: Detector) -> bool:
    """Return whether a user's part can be saved, so that it can't make the whole save fail."""
    try:
        if inputs.save_detector:
            check_storable(detector)
    except AftertasteError as error:
        inputs.note(f"The part {name} is used, but not saved: {first_line(error)}.")
        return False
    return True


def _validate_label_free(
    inputs: RunInputs, results: Results, rows: Sequence[Traced], max_tokens: int
) -> Iterator[Value]:
    """Compute label-free scores for labelled rows, and test whether the labels are this model's."""
    traces = [row.trace for row in rows if row.trace]
    scores = held_out_scores([row.file for row in rows], np.array(list(map(label_free, traces))))
    if not has_enough_labels(scores.labels):
        return
    text = [s.learned.held_out for s in results.signals.values() if is_text_classifier(s.learned)]
    text_scores = np.nan_to_num(text[-1].look_up(scores.row_ids)) if text else np.zeros(len(scores))
    check = label_checks.check_memorisation(traces, scores.values, scores.labels, text_scores)
    yield Event("checks", {"labels_describe_model": check})
    inputs.log(
        f"The labels {'match' if check['passed'] else 'do not clearly match'} what this model "
        f"has memorised (controlling for the text: {label_checks.describe(check)})."
    )
    yield replace(
        results.signals[LABEL_FREE],
        learned=LearnedScore(LABEL_FREE, "memory", scores, max_tokens=max_tokens),
        prior=0.0 if check["passed"] or inputs.trust_labels else LABEL_FREE_PRIOR,
        save=True,
    )
