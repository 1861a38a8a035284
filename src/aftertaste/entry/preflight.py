"""A few seconds of checks on a model that nobody has seen, each with its fallback."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.corpus import SourceFile
from aftertaste.entry.budget import Budget, Speed
from aftertaste.entry.timed_tracer import SAMPLE, TimedTracer
from aftertaste.syntax import has_parser
from aftertaste.tracing import ModelLike, Tracer
from aftertaste.tracing.models.encoding import ROUND_TRIP_SAMPLE, Encoder
from aftertaste.tracing.models.hardware import choose_devices
from aftertaste.tracing.models.locating import model_folder, model_name
from aftertaste.tracing.models.tokenizer_loading import load_tokenizer
from aftertaste.tracing.options import PassSettings

_PROBE_TOKENS = 32
_PROBES = 6
_FILES_MEASURED = 64
_SHORTEST_WINDOW = 16
_TOKENS_THAT_A_ROW_COSTS = 8
_SHARE_FOR_A_WINDOW = 0.02


class Report(Protocol):
    """Hears what a check found, and the fallback if it found a fault."""

    def __call__(self, check: str, found: str, fallback: str | None = None) -> None: ...


def load(model: ModelLike, settings: PassSettings, report: Report) -> Tracer:
    if isinstance(model, str | Path):
        model_folder(model_name(model), settings.revision)
    settings = replace(settings, tokenizer=_tokenizer(model, settings, report))
    try:
        choose_devices(settings.device)
    except AftertasteError as error:
        report("device", first_line(error).split(". ")[0], "the model runs on the CPU")
        settings = replace(settings, device="cpu")
    tracer = Tracer(model, replace(settings, window=None))
    tracer.use_window(settings.window or tracer.window)
    return tracer


def has_gpu(settings: PassSettings) -> bool:
    with suppress(AftertasteError):
        return choose_devices(settings.device)[0].type != "cpu"
    return False


def check(
    tracer: Tracer, files: Sequence[SourceFile], budget: Budget, report: Report
) -> TimedTracer:
    """Try the model on `files`, which are in random order. Raises if it can't score anything."""
    _check_encoding(tracer.encoder, report)
    languages = {file.language for file in files}
    if lacking := sorted(name or "unnamed languages" for name in languages if not has_parser(name)):
        report(
            "parser", f"no parser for {', '.join(lacking)}", "a lexer finds comments and strings"
        )
    else:
        report("parser", "every language has one")
    with tracer.store.paused():
        speed = _check_forward_pass(tracer, files, budget, report)
    model = TimedTracer(tracer, budget, speed, _tokens_per_character(tracer, files))
    _check_context(model, files, report)
    if tracer.overflowed:
        report("precision", f"{tracer.info.dtype} overflows", "such rows run in float32")
    else:
        report("precision", f"{tracer.info.dtype} gave finite results")
    return model


def _tokenizer(model: ModelLike, settings: PassSettings, report: Report) -> Any:
    tokenizer = load_tokenizer(model, settings)
    if Encoder(tokenizer).keeps_whitespace():
        report("round_trip", "code comes back from the tokenizer unchanged")
    else:
        report("round_trip", "the tokenizer changes whitespace", "it is used all the same")
    return tokenizer


def _check_encoding(encoder: Encoder, report: Report) -> None:
    if not encoder.has_offsets:
        report("offsets", "a slow tokenizer gives none", "tokens are matched to the text")
    elif encoder.encode(ROUND_TRIP_SAMPLE, 99).offsets.max() < len(ROUND_TRIP_SAMPLE.rstrip()):
        report("offsets", "they end before the text", "syntax classes are approximate")
    else:
        report("offsets", "they cover the text")
    if encoder.prefix:
        report("bos", "the tokenizer adds one")
    else:
        report("bos", "the tokenizer adds none", "a file's first token goes unscored")
    if getattr(encoder.tokenizer, "pad_token_id", None) is None:
        report("pad", "the tokenizer has none", "rows are padded after their end")
    else:
        report("pad", "the tokenizer has one")


def _tokens_per_character(tracer: Tracer, files: Sequence[SourceFile]) -> float:
    most = min(tracer.max_tokens, 1024)
    sample = [tracer.encoder.encode(file.content, most) for file in files[:_FILES_MEASURED]]
    characters = sum(each.characters for each in sample)
    return sum(len(each.ids) for each in sample) / characters if characters else 0.3


def _check_forward_pass(
    tracer: Tracer, files: Sequence[SourceFile], budget: Budget, report: Report
) -> Speed:
    """A first guess at the model's speed, timed once every copy has warmed up."""
    max_tokens = min(_PROBE_TOKENS, tracer.max_tokens)
    # Copies take calls in turn, whereas the rows of one call would share a batch.
    calls = (tracer.traces([SAMPLE], max_tokens=max_tokens) for _ in range(tracer.copies))
    rows = [row for call in calls for row in call]
    probes = [SAMPLE, *files[: _PROBES - 1]]
    started, before = budget.used(), tracer.tokens_run
    rows += tracer.traces(probes, max_tokens=max_tokens)
    tokens = tracer.tokens_run - before + _TOKENS_THAT_A_ROW_COSTS * len(probes)
    per_token = max(budget.used() - started, 1e-6) / tokens
    if not any(row.trace for row in rows):
        report("forward_pass", rows[0].status, "the scores don't use the model")
        raise AftertasteError(f"The model can't make a forward pass ({rows[0].status}).")
    info, copies = tracer.info, tracer.copies
    report(
        "forward_pass",
        f"{info.family}, depth {info.depth}, width {info.width}, "
        f"{copies} {'copy' if copies == 1 else 'copies'} on {info.device}",
    )
    return Speed(_TOKENS_THAT_A_ROW_COSTS * per_token, 0.0, per_token)


def _check_context(model: TimedTracer, files: Sequence[SourceFile], report: Report) -> None:
    """A stated context may be untrue, or too much for the device, so a full window is tried."""
    tracer = model.tracer
    needed = max(min(int(model.lengths(files).max(initial=0)), model.cap), 2)
    stated, window = f"the model states {tracer.info.context or 'no limit'}", tracer.window
    if (
        model.speed().seconds(np.array(min(window, needed)))
        > _SHARE_FOR_A_WINDOW * model.budget.left()
    ):
        report("context", f"{stated}; no time to try a window of {window}")
        return
    ids = tracer.encode(ROUND_TRIP_SAMPLE, _PROBE_TOKENS)
    while tracer.window > _SHORTEST_WINDOW:
        length = min(tracer.window, needed)
        if tracer.can_run(np.resize(ids, length)):
            break
        tracer.use_window(max(length // 2, _SHORTEST_WINDOW))
    if tracer.window < window:
        found = f"{stated}, but a window of {min(window, needed)} fails"
        report("context", found, f"windows of {tracer.window} tokens")
    else:
        report("context", f"{stated}; longer files are read in windows of {window}")
