"""`score` and `trace`: files in, a row or a trace for each out."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from typing_extensions import Unpack

from aftertaste.attacks.catalogue import AttackChoice, Resources, choose, prepare
from aftertaste.corpus import Inputs, check_table_path, paths_of, protect_inputs, read, write_table
from aftertaste.detectors import Detector, load_detector
from aftertaste.detectors.panel import Panel
from aftertaste.errors import AftertasteError, notice
from aftertaste.options import Options, PassSettings, split_options
from aftertaste.outputs import PathLike, check_output, write_json
from aftertaste.progress import progress_bar
from aftertaste.record import run_record
from aftertaste.tracing import ModelLike, Traced, Tracer, Wanted

DetectorChoice = Detector | PathLike | Sequence[Detector | PathLike] | None
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


@dataclass(frozen=True)
class Scores:
    table: pa.Table
    """A row for each input, in order. A file that couldn't be scored has null scores."""
    record: dict[str, Any]
    """The model's revision, the settings, counts and package versions."""


def score(
    inputs: Inputs,
    model: ModelLike | None = None,
    output: PathLike | None = None,
    *,
    attacks: AttackChoice = None,
    detector: DetectorChoice = None,
    reference_model: ModelLike | None = None,
    reference_tokenizer: Any = None,
    frequency_corpus: Inputs | None = None,
    recall_prefix: Inputs | None = None,
    **options: Unpack[Options],
) -> Scores:
    """Score every file; with `output`, write the table there and the record beside it.

    `attacks` are names, or your own functions from a `Trace` to a number. `membership_score` is
    the first detector's, else the label-free score.
    """
    started = time.monotonic()
    reading, settings = split_options(options)
    detectors = _loaded(detector)
    chosen = _attacks_to_run(attacks, detectors, model, reference_model)
    path = None if output is None else check_table_path(Path(output))
    record_path = None if path is None else check_output(f"{path}.run.json")
    files = read(inputs, reading)
    extra = [None if given is None else read(given) for given in (frequency_corpus, recall_prefix)]
    protect_inputs([path, record_path], files, *extra, model, reference_model, detector)

    with ExitStack() as stack:
        tracer = reference = None
        if model is not None and (chosen or not detectors or any(d.wanted for d in detectors)):
            tracer = stack.enter_context(Tracer(model, _as_fitted(settings, detectors)))
            for each in detectors:
                each.check_model(tracer.info)
        if reference_model is not None and "reference" in chosen:
            theirs = replace(settings, tokenizer=reference_tokenizer, revision=None, window=None)
            reference = stack.enter_context(Tracer(reference_model, theirs))
        resources = tracer and Resources(tracer, reference, *extra)
        ready = {n: prepare(n, attack, resources) for n, attack in chosen.items() if resources}
        panel = Panel(detectors, ready)
        advance = stack.enter_context(progress_bar("Scoring", len(files), settings.progress))
        schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in panel.columns.items()})
        batches = panel.rows(files, tracer, advance)
        table = pa.Table.from_batches(
            (pa.RecordBatch.from_pydict(b, schema) for b in batches), schema
        )

    record = run_record(
        "score",
        **(tracer.record() if tracer else {"model": None}),
        reference_model=reference and reference.record()["model"],
        inputs=paths_of(inputs),
        reading=asdict(reading),
        read=asdict(files.description),
        attacks=list(chosen),
        detectors=[{"method": d.method, "rows": len(d.origin.seen)} for d in detectors],
        statuses=dict(Counter(table["status"].to_pylist())),
        tokens=sum(count or 0 for count in table["tokens"].to_pylist()),
        tokens_through_model=sum(each.tokens_run for each in (tracer, reference) if each),
        seconds=round(time.monotonic() - started, 2),
    )
    if path and record_path:
        write_table(path, panel.columns, (r for b in table.to_batches() for r in b.to_pylist()))
        write_json(record_path, record)
    return Scores(table, record)


def trace(
    inputs: Inputs, model: ModelLike, *, layers: Iterable[int] = (), **options: Unpack[Options]
) -> Iterator[Traced]:
    """Each file with its `Trace` and status, in order, for trying out ideas on stored traces.

    `layers` are the blocks, counted from 0, whose pooled hidden states the traces are to hold.
    """
    reading, settings = split_options(options)
    files = read(inputs, reading)
    with Tracer(model, settings) as tracer:
        wanted = Wanted(tuple(sorted(set(layers))))
        if not set(wanted.layers) <= set(range(tracer.info.depth)):
            raise AftertasteError(f"This model's layers run from 0 to {tracer.info.depth - 1}.")
        with progress_bar("Tracing", len(files), settings.progress) as advance:
            yield from tracer.traces(files, wanted, advance=advance)


def _loaded(choice: DetectorChoice) -> list[Detector]:
    if choice is None:
        return []
    several = [choice] if isinstance(choice, Detector | str | os.PathLike) else choice
    return [each if isinstance(each, Detector) else load_detector(each) for each in several]


def _attacks_to_run(
    attacks: AttackChoice, detectors: list[Detector], model: Any, reference_model: Any
) -> dict[str, Any]:
    needs = [d.wanted for d in detectors if d.wanted]
    # The default attacks would take the whole pass that a cheap or text-only detector saves.
    saving = detectors and not any(wanted.head for wanted in needs)
    chosen = {} if attacks is None and saving else choose(attacks)
    if "sersem" in chosen and chosen["sersem"] is None:
        del chosen["sersem"]
        if not any(d.method == "sersem" for d in detectors):
            raise AftertasteError(
                "sersem needs probes. Run `aftertaste fit --method sersem`, then add --detector."
            )
    if model is None and (chosen or needs or not detectors):
        raise AftertasteError("Give --model. Only a text detector scores without one.")
    if "reference" in chosen and chosen["reference"] is None and reference_model is None:
        raise AftertasteError("The reference attack needs a second model. Add --reference-model.")
    return chosen


def _as_fitted(settings: PassSettings, detectors: list[Detector]) -> PassSettings:
    """A detector knows the scores of reads as long as those that it was fitted on."""
    for origin in (d.origin for d in detectors if d.origin.max_tokens):
        max_tokens, window = (
            settings.max_tokens or origin.max_tokens,
            settings.window or origin.window,
        )
        settings = replace(settings, max_tokens=max_tokens, window=window)
        if max_tokens != origin.max_tokens:
            notice(
                f"A detector was fitted with --max-tokens {origin.max_tokens}, and may do worse "
                f"with {max_tokens}."
            )
    return settings
