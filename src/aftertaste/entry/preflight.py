"""A few seconds of checks on a model that nobody has seen, each with its fallback."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.entry.budget import Budget, Meter
from aftertaste.entry.journal import Journal
from aftertaste.entry.planning import Planner
from aftertaste.errors import AftertasteError, first_line
from aftertaste.options import PassSettings
from aftertaste.syntax import has_parser
from aftertaste.tracing import ModelLike, Tracer
from aftertaste.tracing.encoding import ROUND_TRIP_SAMPLE, Encoder
from aftertaste.tracing.hardware import choose_devices
from aftertaste.tracing.loading import load_tokenizer
from aftertaste.tracing.locating import model_folder, model_name

_PROBE_TOKENS = 32
_PROBES = 6
_FILES_MEASURED = 64
_SHORTEST_WINDOW = 16
_SHARE_FOR_A_WINDOW = 0.02


class Preflight:
    def __init__(self, files: Sequence[SourceFile], budget: Budget, journal: Journal) -> None:
        """`files` are test rows that can be scored, in random order."""
        self.files, self.budget, self.journal = files, budget, journal
        self.meter = Meter()
        self.tokens_per_character = 0.3

    def load(self, model: ModelLike, settings: PassSettings) -> Tracer:
        if isinstance(model, str | Path):
            model_folder(model_name(model), settings.revision)
        settings = replace(settings, tokenizer=self._tokenizer(model, settings))
        try:
            choose_devices(settings.device)
        except AftertasteError as error:
            self._report("device", first_line(error).split(". ")[0], "the model runs on the CPU")
            settings = replace(settings, device="cpu")
        tracer = Tracer(model, replace(settings, window=None))
        if settings.window:
            tracer.window = min(settings.window, tracer.info.context or settings.window)
        return tracer

    def check(self, tracer: Tracer) -> None:
        """Raises AftertasteError if the model can't score anything."""
        self._encoding(tracer)
        languages = {file.language for file in self.files}
        if lacking := sorted(
            name or "unnamed languages" for name in languages if not has_parser(name)
        ):
            found = f"no parser for {', '.join(lacking)}"
            self._report("parser", found, "a lexer finds comments and strings")
        else:
            self._report("parser", "every language has one")
        # A trace from the store would say nothing of the model or of its speed.
        folder, tracer.store.folder = tracer.store.folder, None
        try:
            self._forward(tracer)
            self._context(tracer)
        finally:
            tracer.store.folder = folder
        if any("overflowed" in note for note in self.journal.get("notes")):
            self._report("precision", f"{tracer.info.dtype} overflows", "such rows run in float32")
        else:
            self._report("precision", f"{tracer.info.dtype} gave finite results")

    def _report(self, check: str, found: str, fallback: str | None = None) -> None:
        self.journal.add("preflight", {"check": check, "found": found, "fallback": fallback})
        ending = f"; fallback: {fallback}." if fallback else "."
        self.journal.say(f"Preflight, {check.replace('_', ' ')}: {found}{ending}")

    def _tokenizer(self, model: ModelLike, settings: PassSettings) -> Any:
        """A class that `transformers` picks can mangle a sound tokenizer.json, or fail on it."""
        try:
            tokenizer = load_tokenizer(model, settings)
        except AftertasteError as error:
            if (plain := _from_its_file(model, settings)) is None:
                raise
            self._report("round_trip", first_line(error), "tokenizer.json is used as it stands")
            return plain
        if Encoder(tokenizer).keeps_whitespace():
            self._report("round_trip", "code comes back from the tokenizer unchanged")
            return tokenizer
        plain = _from_its_file(model, settings)
        fallback = "tokenizer.json is used as it stands" if plain else "it is used all the same"
        self._report("round_trip", "the tokenizer changes whitespace", fallback)
        return plain or tokenizer

    def _encoding(self, tracer: Tracer) -> None:
        encoder = tracer.session.encoder
        if not encoder.has_offsets:
            self._report("offsets", "a slow tokenizer gives none", "tokens are matched to the text")
        elif encoder.encode(ROUND_TRIP_SAMPLE, 99).offsets.max() < len(ROUND_TRIP_SAMPLE.rstrip()):
            self._report("offsets", "they end before the text", "syntax classes are approximate")
        else:
            self._report("offsets", "they cover the text")
        if encoder.prefix:
            self._report("bos", "the tokenizer adds one")
        else:
            self._report("bos", "the tokenizer adds none", "a file's first token goes unscored")
        if getattr(encoder.tokenizer, "pad_token_id", None) is None:
            self._report("pad", "the tokenizer has none", "rows are padded after their end")
        else:
            self._report("pad", "the tokenizer has one")
        depth = min(tracer.max_tokens, 1024)
        sample = [encoder.encode(file.content, depth) for file in self.files[:_FILES_MEASURED]]
        if characters := sum(each.characters for each in sample):
            self.tokens_per_character = sum(len(each.ids) for each in sample) / characters

    def _forward(self, tracer: Tracer) -> None:
        """The first call pays for warming up, so only the second is timed."""
        sample = SourceFile("sample", ROUND_TRIP_SAMPLE, "Python")
        depth = min(_PROBE_TOKENS, tracer.max_tokens)
        rows = list(tracer.traces([sample] * tracer.session.workers.count, max_tokens=depth))
        probes = [sample, *self.files[: _PROBES - 1]]
        started, before = self.budget.used(), tracer.tokens_run
        rows += tracer.traces(probes, max_tokens=depth)
        tokens = tracer.tokens_run - before + Planner().overhead * len(probes)
        self.meter.add(tokens, self.budget.used() - started)
        if not any(row.trace for row in rows):
            self._report("forward_pass", rows[0].status, "the scores don't use the model")
            raise AftertasteError(f"The model can't make a forward pass ({rows[0].status}).")
        info, copies = tracer.info, tracer.session.workers.count
        self._report(
            "forward_pass",
            f"{info.family}, depth {info.depth}, width {info.width}, "
            f"{copies} {'copy' if copies == 1 else 'copies'} on {info.device}",
        )

    def _context(self, tracer: Tracer) -> None:
        """A stated context may be untrue, or too much for the device, so a full window is tried."""
        longest = max((len(file.content) for file in self.files), default=0)
        needed = max(min(int(longest * self.tokens_per_character), tracer.max_tokens), 2)
        stated, window = f"the model states {tracer.info.context or 'no limit'}", tracer.window
        if min(window, needed) / self.meter.rate > _SHARE_FOR_A_WINDOW * self.budget.left():
            self._report("context", f"{stated}; no time to try a window of {window}")
            return
        ids = tracer.encode(ROUND_TRIP_SAMPLE, _PROBE_TOKENS)
        while tracer.window > _SHORTEST_WINDOW:
            length = min(tracer.window, needed)
            (result,) = tracer.log_probs([np.resize(ids, length)])
            if result is not None:
                break
            tracer.window = max(length // 2, _SHORTEST_WINDOW)
        if tracer.window < window:
            found = f"{stated}, but a window of {min(window, needed)} fails"
            self._report("context", found, f"windows of {tracer.window} tokens")
        else:
            self._report("context", f"{stated}; longer files are read in windows of {window}")


def _from_its_file(model: ModelLike, settings: PassSettings) -> Any:
    """The tokenizer that tokenizer.json describes, if there is one and it keeps whitespace."""
    from transformers import PreTrainedTokenizerFast

    path = Path(model_name(model)) / "tokenizer.json"
    if settings.tokenizer is not None or not path.is_file():
        return None
    try:
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(path))
        return tokenizer if Encoder(tokenizer).keeps_whitespace() else None
    except Exception:  # Tokenizers raise plain Exceptions.
        return None
