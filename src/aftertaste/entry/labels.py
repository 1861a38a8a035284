"""The stages that learn from labelled rows: the text classifier, the probes and the detector."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
from scipy import special

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.attacks import label_free
from aftertaste.commands.fit import tied_to
from aftertaste.detectors import Part, needs_for
from aftertaste.detectors.evidence import EVIDENCE, LABEL_FREE, NETWORKS, evidence, terms
from aftertaste.detectors.learned import HeldOut, Kind, LearnedScore
from aftertaste.detectors.parts import logistic_regression
from aftertaste.detectors.pooling import POOLING
from aftertaste.detectors.probes import DYNAMICS, PROBES
from aftertaste.detectors.stack import features_of, fit_parts
from aftertaste.detectors.training import TrainingSet
from aftertaste.entry import checks, passes, preflight
from aftertaste.entry.budget import SLOWDOWN, USABLE_SHARE
from aftertaste.entry.inputs import read_labelled
from aftertaste.entry.planning import Planner, Read, probe_separation
from aftertaste.entry.signals import Signal, enough_of_each_class
from aftertaste.entry.state import RunState
from aftertaste.entry.submission import Source
from aftertaste.entry.text import (
    check_classes,
    clusters_by_id,
    fit_text_only,
    hashes_of,
    labels_of,
    rows_in_time,
    sample_of,
)
from aftertaste.entry.validation import figures
from aftertaste.stats.metrics import auc
from aftertaste.tracing import Needs, Traced

PORTABLE = Part("evidence", [terms, evidence], logistic_regression)
"""The token evidence that depends on neither the width nor the vocabulary of a model."""

_ROWS_KEPT = 5000
_COVERED = 0.9
"""A carried text classifier that saw this share of the labelled rows isn't fitted again."""


def read_labels(run: RunState) -> None:
    """Read the labelled rows, check that the test rows resemble them, and start on their text."""
    settings = run.settings
    if settings.train is None or not len(run.test.order):
        return
    with run.timed("text"):
        files, counts = read_labelled(settings.train, settings.train_reading, run.test.files)
        run.record["labels"] = {**counts}
        check_classes(files)
        count = rows_in_time(files, run.budget)
        sample, test = sample_of(files[:count]), sample_of(run.test.at(run.test.order))
        check = checks.rows_resemble(sample, test[:count])
    run.record["checks"]["rows_resemble"] = check
    if not check["passed"]:
        ending = "They are used as asked" if settings.trust_labels else "The labels are left out"
        run.writer.note(
            f"The test rows don't read like the labelled rows ({checks.describe(check)}). {ending}."
        )
        if not settings.trust_labels:
            return
    run.labelled, run.sample = files, sample
    run.by_clusters = check["auc_low"] > checks.OTHER_PROJECTS
    carried = run.carried.get("text_classifier")
    if carried and np.isin(hashes_of(files), carried.held_out.hashes).mean() >= _COVERED:
        return
    thread = run.cleanup.enter_context(ThreadPoolExecutor(1, "aftertaste-text"))
    run.text_fit = thread.submit(fit_text_only, files[:count], run.by_clusters)
    # With a GPU, the model loads and makes its first pass meanwhile.
    if not preflight.has_gpu(settings.tracing):
        add_text_classifier(run)


def add_text_classifier(run: RunState) -> None:
    """Wait for the text classifier, and score the test rows with it."""
    if not (fitting := run.text_fit):
        return
    run.text_fit = None
    with run.timed("text"):
        score = fitting.result()
        run.learned[score.name], rows = score, score.held_out
        run.record["labels"]["text_classifier"] = {  # type: ignore[index]
            "rows": len(rows),
            **figures(rows.values, rows.labels),
        }
        what = f"a text classifier fitted on {len(rows):,} labelled rows"
        add_text_signal(run, Signal(score, "text_only", run.test.blank(), what))


def add_text_signal(run: RunState, signal: Signal) -> None:
    assert signal.score.detector is not None
    order = run.test.order[np.isnan(signal.test[run.test.order])]
    if len(order):
        rows = [Traced(file, None, "ok") for file in run.test.at(order)]
        signal.test[order] = signal.score.detector.score(rows)[:, 0]
    run.add(signal)


def planner_for(run: RunState) -> Planner:
    model = run.model
    held_out = text_margins(run)
    # Without a text classifier to go by, the competition's data is assumed.
    text = np.sqrt(2) * special.ndtri(auc(held_out.values, held_out.labels)) if held_out else np.inf
    return Planner(
        model.tracer.info,
        model.cap,
        model.lengths(run.test.at(run.test.order)),
        model.lengths(run.labelled),
        model.speed(head=False),
        model.speed(),
        passes.MEMORY_SHARE * passes.free_memory(),
        passes.scratch_bytes(),
        float(text),
        run.probe_separation,
        sum(attack.cost.passes - 1 for attack in run.settings.attacks.values()),
        bool(run.settings.attacks) or _needs_head(run.settings.parts),
    )


def text_margins(run: RunState) -> HeldOut | None:
    found = [s.score.held_out for s in run.signals.values() if s.score.kind == "text"]
    return found[-1] if found and len(found[-1]) else None


def make_plan(run: RunState) -> None:
    """Share the time that is left among labels, layers and tokens."""
    if not run.labelled:
        return
    has_probes = run.plan.short is not None
    plan = planner_for(run).plan(run.budget.left(), probes=not has_probes)
    run.plan = replace(run.plan, full=plan.full) if has_probes else plan
    reads = {"short": run.plan.short, "full": run.plan.full}
    run.record["plan"] = {name: read and asdict(read) for name, read in reads.items()}
    for name, read in (("short", plan.short), ("full", plan.full)):
        if read:
            run.writer.log(
                f"Plan: {name} reads of {read.max_tokens:,} tokens through {read.blocks} of "
                f"{run.model.tracer.info.depth} blocks, for {read.labelled:,} labelled rows and "
                "the test rows."
            )


def short_reads(run: RunState) -> None:
    """Fit probes on many reads that stop early, and read the test rows if the probes hold."""
    if not (read := run.plan.short):
        return
    try:
        _read_and_fit(run, read, {"probes": _probe_parts(read)} | _own_parts(run, head=False))
        scorers, run.scorers = run.scorers, {}
        if scorers:
            needs = Needs.of(_needs_of(run, name) for name in scorers)
            passes.probe_pass(run, run.model, read.max_tokens, needs, scorers)
    finally:
        make_plan(run)


def full_reads(run: RunState) -> None:
    """Fit on the target's predictions. The main pass then gives the test rows the same read."""
    if not ((read := run.plan.full) and read.labelled):
        return
    groups = {"detector": [LABEL_FREE, EVIDENCE, NETWORKS]} | _own_parts(run, head=True)
    if read.probed:
        groups = {"probes": _probe_parts(read)} | groups
    if not run.plan.short:
        groups |= _own_parts(run, head=False)
    _read_and_fit(run, read, groups)


def main_pass_needs(run: RunState) -> Needs:
    attacks = (attack.needs for attack in run.settings.attacks.values())
    return Needs.of([Needs(), *attacks, *(_needs_of(run, name) for name in run.scorers)])


def _needs_of(run: RunState, name: str) -> Needs:
    detector = run.signals[name].score.detector
    return (detector and detector.needs) or Needs()


def _probe_parts(read: Read) -> list[Part]:
    """Pooling stays in even if the read ends a little short of the rows that were planned."""
    return [PROBES, DYNAMICS, *([replace(POOLING, rows=Part.rows)] if read.pooled else [])]


def _own_parts(run: RunState, head: bool) -> dict[str, list[Part]]:
    return {part.name: [part] for part in run.settings.parts if _needs_head([part]) == head}


def _needs_head(parts: list[Part]) -> bool:
    return any(each.asks.head for part in parts for each in part.features)


def _read_and_fit(run: RunState, read: Read, groups: dict[str, list[Part]]) -> None:
    """One pass over labelled rows, and a signal for each group of parts."""
    parts, planner = [part for group in groups.values() for part in group], planner_for(run)
    needs = needs_for(read.blocks, parts, read.head, read.labelled)
    if read.head:
        needs = Needs.of([needs, main_pass_needs(run)])
    later = 0.0 if read.head else planner.seconds(run.plan.full) / SLOWDOWN
    keep = planner.kept_for_fit(read) + later
    rows = passes.labelled_pass(run, read.labelled, read.max_tokens, needs, keep)
    features = features_of([*parts, PORTABLE] if read.head else parts, read.blocks)
    own = features_of(run.settings.parts, read.blocks)
    rows = _kept_for_attacks(run, rows) if read.head else rows
    context = run.model.context
    together = clusters_by_id(run.labelled[: read.labelled]) if run.by_clusters else None
    with TrainingSet(rows, features, 0, context, together, own) as data, run.timed("fitting"):
        if read.head:
            _add_label_free(run, read)
        if read.head and run.settings.save_detector:
            groups = groups | {"evidence": [PORTABLE]}
        for_test_rows = run.model.seconds(planner.test, read.max_tokens, needs).sum()
        _fit_each(run, groups, data, read, for_test_rows)
    if "probes" in groups and run.blend.uses("probes"):
        share = read.blocks / context.info.depth
        local = probe_separation(len(data.labels), share, read.max_tokens)
        run.probe_separation = max(run.probe_separation, local)


def _fit_each(
    run: RunState, groups: dict[str, list[Part]], data: TrainingSet, read: Read, keep: float
) -> None:
    """Fit while `keep` seconds are left, even if the next fit takes half as long as the last."""
    last = 0.0
    for name, parts in groups.items():
        started = run.budget.used()
        try:
            if run.budget.left() < keep * USABLE_SHARE + last / 2:
                raise AftertasteError("no time is left to fit it")
            score = _fitted(run, name, parts, data, read)
            if name in ("probes", "evidence"):
                run.learned[name] = score
            if name != "evidence":
                _add_fitted(run, score)
        except Exception as error:  # One group's fault mustn't cost the others their rows.
            run.writer.note(f"The signal {name} had to be left out: {first_line(error)}.")
        last = run.budget.used() - started


def _fitted(
    run: RunState, name: str, parts: list[Part], data: TrainingSet, read: Read
) -> LearnedScore:
    fit = fit_parts(data, parts, read.blocks)
    kind: Kind = "memory" if _needs_head(parts) else "representation"
    detector = fit.detector
    if name != "evidence":
        detector = tied_to(detector, run.model.context, read.max_tokens)
    held_out = HeldOut(data.hashes, data.labels, fit.out_of_fold["model_only"])
    return LearnedScore(name, kind, held_out, detector, read.max_tokens)


def _add_fitted(run: RunState, score: LearnedScore) -> None:
    assert score.detector is not None
    name = score.name
    what = {"probes": "probes", "detector": "a detector"}.get(name, f"our own part {name}")
    source: Source = "detector" if score.kind == "memory" else "shallow_fit"
    declaration = f"{what} fitted on {len(score.held_out):,} labelled rows"
    if run.add(Signal(score, source, run.test.blank(), declaration)):
        run.scorers[name] = passes.scorer_of(score.detector, run.model.context)


def _kept_for_attacks(run: RunState, rows: Iterator[Traced]) -> Iterator[Traced]:
    room = passes.MEMORY_SHARE * passes.free_memory() / 2
    for row in rows:
        if row.trace and room > 0 and len(run.labelled_traces) < _ROWS_KEPT:
            kept = passes.for_attacks(run, row.trace)
            run.labelled_traces.append(replace(row, trace=kept))
            room -= passes.size_of(kept)
        yield row


def _add_label_free(run: RunState, read: Read) -> None:
    """Weigh the label-free score, and check whether the labels are this model's."""
    files = [row.file for row in run.labelled_traces]
    traces = [row.trace for row in run.labelled_traces if row.trace]
    rows = HeldOut(hashes_of(files), labels_of(files), np.array(list(map(label_free, traces))))
    if not enough_of_each_class(rows.labels):
        return
    text = text_margins(run)
    margins = np.nan_to_num(text.at(rows.hashes)) if text else np.zeros(len(rows))
    check = checks.labels_describe_model(traces, rows.values, rows.labels, margins)
    run.record["checks"]["labels_describe_model"] = check
    found = f"describe this model's memory (beyond the text: {checks.describe(check)})"
    if check["passed"]:
        run.writer.log(f"The labels {found}.")
    else:
        kept = "gets only what they give it" if run.settings.trust_labels else "keeps a share"
        run.writer.log(f"The labels don't seem to {found}. The label-free score {kept}.")
    score = LearnedScore("label_free", "memory", rows, max_tokens=read.max_tokens)
    run.learned[score.name] = score
    run.add(Signal(score, "label_free", run.test.blank(), ranked=True))
