"""Running the model over the suspects and the controls, and keeping what the tests need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import IO, cast

import numpy as np

from aftertaste._util.progress import progress_bar
from aftertaste.attacks import token_evidence
from aftertaste.auditing.evidence.conformal import NUM_TEXT_STATISTICS, text_statistics
from aftertaste.auditing.evidence.formulas import FORMULAS, audit_scores, slice_trace
from aftertaste.auditing.evidence.recall import Recall, longest_recall
from aftertaste.auditing.evidence.verbatim import FileScan, scan_file
from aftertaste.auditing.inputs.samples import Samples
from aftertaste.auditing.inputs.units import Unit
from aftertaste.corpus.duplicates import duplicate_groups
from aftertaste.render.shading import TOKEN, scored_tokens
from aftertaste.tracing import Trace, Tracer


class TokenFile:
    """A temporary file that holds each sample's scored text, and the evidence of each token.

    It keeps the text out of memory, and saves a second forward pass when there is no trace store.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._index: dict[int, tuple[int, int, int]] = {}

    def add(self, row: int, trace: Trace, span: slice) -> None:
        tokens = scored_tokens(trace.offsets, token_evidence(trace))
        tokens["score"][: span.start] = 0
        text = trace.text.encode("utf-8", "replace")
        self._index[row] = self._stream.seek(0, 2), len(text), tokens.nbytes
        self._stream.write(text + tokens.tobytes())

    def text(self, row: int) -> str:
        start, size, _ = self._index[row]
        self._stream.seek(start)
        return self._stream.read(size).decode()

    def tokens(self, row: int) -> np.ndarray:
        """Return a record array with each token's `start`, `end` and `score`."""
        start, text_size, size = self._index[row]
        self._stream.seek(start + text_size)
        return np.frombuffer(self._stream.read(size), TOKEN)


@dataclass(frozen=True)
class ScoredSamples:
    """The samples after the forward pass. A row that wasn't scored has NaN scores and 0 tokens."""

    samples: Samples
    scores: np.ndarray
    """A column for each of `formulas.FORMULAS`."""
    tokens: np.ndarray
    text_statistics: np.ndarray
    statuses: dict[int, str]
    """The status of each row that was given to the model."""
    recalls: dict[int, Recall]
    scans: dict[int, FileScan]
    """The scan for memorised passages, of each suspect that is a whole file."""
    token_file: TokenFile


def score_samples(
    samples: Samples, units: Iterable[Unit], tracer: Tracer, scratch: IO[bytes]
) -> ScoredSamples:
    """Score the `units`, one for each row of `samples`, and write their tokens to `scratch`.

    Controls in a language that no suspect has are skipped. The result's samples have `usable` and
    `groups` updated with what the forward pass showed.
    """
    count, languages = len(samples.ids), samples.language_codes()
    in_audited_language = np.isin(languages, languages[samples.suspect & samples.usable])
    wanted = samples.suspect | (samples.usable & in_audited_language)
    scores, tokens = np.full((count, len(FORMULAS)), np.nan), np.zeros(count, int)
    statistics, statuses, recalls = np.zeros((count, NUM_TEXT_STATISTICS)), {}, {}
    token_file, scans = TokenFile(scratch), {}
    with progress_bar("Scoring", int(wanted.sum()), tracer.settings.progress) as advance:
        results = tracer.traces(compress(units, wanted), advance=advance)
        for row, traced in zip(np.flatnonzero(wanted).tolist(), results, strict=True):
            statuses[row], unit = traced.status, cast(Unit, traced.file)
            if (trace := traced.trace) is None:
                continue
            span = _tokens_after_prompt(trace, unit.prompt_length)
            if span.start == span.stop:
                statuses[row] = "too short: the prompt takes all of --max-tokens"
                continue
            row_scores = audit_scores(trace, span, unit)
            if not np.isfinite(row_scores).all():
                statuses[row] = "failed: the score is not a finite number"
                continue
            part = slice_trace(trace, span)
            scores[row], tokens[row] = row_scores, len(part.sequence)
            statistics[row], recalls[row] = text_statistics(part), longest_recall(trace, span)
            token_file.add(row, trace, span)
            if samples.suspect[row] and not (unit.function or unit.prompt_length):
                scans[row] = scan_file(trace)
    is_scored = tokens > 0
    samples = replace(samples, usable=np.where(wanted, is_scored, samples.usable))
    if "truncated" in statuses.values():
        # Files that differ only after `max_tokens`, as behind a long licence, are duplicates too.
        groups = duplicate_groups(map(token_file.text, np.flatnonzero(is_scored).tolist()))
        samples = samples.merge_groups(is_scored, groups)
    return ScoredSamples(samples, scores, tokens, statistics, statuses, recalls, scans, token_file)


def _tokens_after_prompt(trace: Trace, prompt_length: int) -> slice:
    """Return the span of the tokens that end after the first `prompt_length` characters."""
    start = trace.offsets[:, 1].searchsorted(prompt_length, "right") if prompt_length else 0
    return slice(int(start), len(trace.offsets))
