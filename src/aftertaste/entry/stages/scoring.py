"""The stages that run the target model on the test rows."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from aftertaste.attacks import Context
from aftertaste.entry.budget import Budget, rows_within
from aftertaste.entry.coverage import MIN_SHARED_ROWS, Coverage
from aftertaste.entry.passes import (
    BATCH_SIZE,
    LoggedPass,
    SignalScorer,
    TraceCache,
    attack_context,
    without_traces,
)
from aftertaste.entry.planning import (
    MIN_TOKENS,
    affordable_tokens,
    fallback_tokens,
    usable_memory,
)
from aftertaste.entry.results import Results, Value
from aftertaste.entry.run_inputs import RunInputs
from aftertaste.entry.signals import EntrySignal
from aftertaste.entry.timed_tracer import FULL_PASS, TimedTracer
from aftertaste.tracing import NOTHING, Needs


def fallback_pass(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Read a few tokens of every row, so that each has a score from the model if it fails later."""
    model, has_scores = results.target, bool(results.blend.fit.blend.signals)
    lengths = model.lengths(inputs.shuffled_files)
    if tokens := fallback_tokens(
        model.speed(), lengths, budget.left(), model.max_tokens, has_scores
    ):
        yield from _label_free_pass(inputs, model, results.coverage, tokens)


def score_pending(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Score the test rows with the detectors that the previous stage fitted."""
    if pending := results.pending:
        model = results.target
        yield from score_detectors(inputs, model, Context(model.tracer), results.coverage, pending)


def score_detectors(
    inputs: RunInputs,
    model: TimedTracer,
    context: Context,
    coverage: Coverage,
    signals: Sequence[EntrySignal],
    reserve_seconds: float = 0.0,
) -> Iterator[Value]:
    """Run a pass for `signals` alone, at the token limit that they were fitted with.

    If they run only models of their own, whose speed is unknown, they leave `reserve_seconds`.
    """
    scorer, done = SignalScorer(inputs, signals, context), 0
    logged = LoggedPass(inputs, model, "test", signals[0].learned.max_tokens, scorer.needs)
    chunks = logged.run(inputs.shuffled_files)
    if scorer.needs == NOTHING:
        everything = range(0, len(inputs.order), BATCH_SIZE)
        starts = (n for n in everything if model.budget.left() > reserve_seconds)
        chunks = (without_traces(inputs.shuffled_files[n : n + BATCH_SIZE]) for n in starts)
    for rows in chunks:
        indices, done = inputs.order[done : done + len(rows)], done + len(rows)
        yield from scorer.score(indices, rows)
        yield (coverage := coverage.after_probing(indices))
    yield from logged.events


def main_pass(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Run the full pass over the test rows, for the label-free score and the pending signals.

    It reads as many tokens as the labelled rows got or, without those, as many as time allows.
    """
    model, coverage = results.target, results.coverage
    tokens_so_far, max_tokens = int(coverage.max_tokens.max()), results.traces.max_tokens
    if not max_tokens:
        carried = (a for name, a in inputs.attacks.items() if name in results.carried_scores)
        seconds = budget.left() / (1 + sum(attack.cost.passes - 1 for attack in carried))
        affordable = _affordable_tokens(inputs, model, coverage, seconds)
        max_tokens = max(affordable, tokens_so_far, min(MIN_TOKENS, model.max_tokens))
    has_extra_passes = any(attack.cost.passes > 1 for attack in inputs.attacks.values())
    if not (results.pending or has_extra_passes):
        if max_tokens > tokens_so_far:
            yield from _label_free_pass(inputs, model, coverage, max_tokens)
        return

    uses_reference = any(
        s.attack and "reference_model" in s.attack.resources for s in results.pending
    )
    cache = TraceCache(inputs, model.tracer, usable_memory() if has_extra_passes else 0)
    with attack_context(inputs, model.tracer, uses_reference) as context:
        scorer, done = SignalScorer(inputs, results.pending, context), 0
        needs = Needs.of([FULL_PASS, scorer.needs, *(a.needs for a in inputs.attacks.values())])
        logged = LoggedPass(inputs, model, "test", max_tokens, needs)
        for rows in logged.run(inputs.shuffled_files):
            indices, done = inputs.order[done : done + len(rows)], done + len(rows)
            yield (coverage := coverage.after_full_pass(indices, rows, max_tokens))
            yield from scorer.score(indices, rows)
            for index, row in zip(indices.tolist(), rows, strict=True):
                cache.add(index, row.trace)
    yield from logged.events
    yield replace(results.traces, test=cache.traces)


def longer_passes(inputs: RunInputs, results: Results, budget: Budget) -> Iterator[Value]:
    """Spend the time that is left on more tokens, unless a detector was fitted at this length."""
    model, coverage = results.target, results.coverage
    max_tokens = int(coverage.max_tokens.max())
    while 0 < max_tokens < model.max_tokens and not results.uses("detector"):
        affordable = _affordable_tokens(inputs, model, coverage, budget.left())
        max_tokens = min(max(affordable, 2 * max_tokens), model.max_tokens)
        seconds = model.seconds(_truncated_lengths(inputs, model, coverage), max_tokens)
        if rows_within(seconds, budget.left()) < min(len(seconds), MIN_SHARED_ROWS):
            return
        coverage = yield from _label_free_pass(inputs, model, coverage, max_tokens)


def _label_free_pass(
    inputs: RunInputs, model: TimedTracer, coverage: Coverage, max_tokens: int
) -> Generator[Value, None, Coverage]:
    """Run a full pass over the rows that haven't been read to the end, and return the coverage.

    If the model slows down in its first pass, the last rows get `MIN_TOKENS` rather than none.
    """
    is_first = not coverage.max_tokens.any() and max_tokens > MIN_TOKENS
    for tokens, fallback in (
        [(max_tokens, MIN_TOKENS), (MIN_TOKENS, 0)] if is_first else [(max_tokens, 0)]
    ):
        todo = coverage.unread(inputs.order) if is_first else coverage.truncated(inputs.order)
        logged, done = LoggedPass(inputs, model, "test", tokens, FULL_PASS), 0
        for rows in logged.run(inputs.files_at(todo), fallback_tokens=fallback):
            indices, done = todo[done : done + len(rows)], done + len(rows)
            yield (coverage := coverage.after_full_pass(indices, rows, tokens, fallback))
        yield from logged.events
    return coverage


def _affordable_tokens(
    inputs: RunInputs, model: TimedTracer, coverage: Coverage, seconds: float
) -> int:
    lengths = _truncated_lengths(inputs, model, coverage)
    return affordable_tokens(model.speed(), lengths, seconds, model.max_tokens)


def _truncated_lengths(inputs: RunInputs, model: TimedTracer, coverage: Coverage) -> np.ndarray:
    return model.lengths(inputs.files_at(coverage.truncated(inputs.order)))
