"""The audit's table of suspects and controls: their duplicates, their scores, and which to use."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import compress
from typing import IO

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import token_evidence
from aftertaste.auditing import background
from aftertaste.auditing.conformal import TEXT_STATISTICS, controls_needed, text_statistics
from aftertaste.auditing.memory import KINDS, ONCE, after_prompt, memory_scores, tokens_of
from aftertaste.auditing.passages import Recall, longest_recall
from aftertaste.auditing.units import file_of
from aftertaste.corpus import SourceFile
from aftertaste.corpus.duplicates import duplicate_groups
from aftertaste.corpus.tasks import Task
from aftertaste.render.shading import TOKEN, scored_tokens
from aftertaste.tracing import Trace, Tracer

HOW_TO_GET_CONTROLS = (
    "Give --controls more code that the model can't have seen, or an earlier --cutoff; try --unit "
    "function; or audit with no controls."
)


class Controls(Enum):
    """Where the controls come from."""

    SEPARATE = "separate"
    LATER = "later"
    """The suspects' own project. What it has kept of them is no control, and stays a suspect."""
    BACKGROUND = "background"
    """The built-in functions, which stand for any language."""


class TooFewControls(AftertasteError):
    """No p-value could reach the level."""


@dataclass(frozen=True)
class Samples:
    """A row for each suspect, then for each control, without their text."""

    ids: Sequence[str]
    languages: Sequence[str | None]
    suspect: np.ndarray
    usable: np.ndarray
    groups: np.ndarray
    """Near-duplicates share a number."""
    hashes: np.ndarray
    """Two hashes of each text. They make the random choices, so file order plays no part."""
    controls: Controls = Controls.SEPARATE

    @classmethod
    def from_files(
        cls,
        suspects: Iterable[SourceFile],
        controls: Iterable[SourceFile],
        origin: Controls = Controls.SEPARATE,
    ) -> "Samples":
        ids, languages, suspect, usable, digests = [], [], [], [], []

        def usable_texts() -> Iterator[str]:
            for is_suspect, files in ((True, suspects), (False, controls)):
                for file in files:
                    ids.append(file.sample_id)
                    languages.append(file.language)
                    suspect.append(is_suspect)
                    usable.append(not file.problem)
                    digests.append(hashlib.sha256(file.content.encode("utf-8", "replace")).digest())
                    if not file.problem:
                        yield file.content

        groups = duplicate_groups(usable_texts())
        hashes = np.frombuffer(b"".join(digests), "<u8").reshape(-1, 4)[:, :2]
        rows = np.array(usable, bool)
        ungrouped = cls(
            ids, languages, np.array(suspect, bool), rows, np.arange(len(ids)), hashes, origin
        )
        return ungrouped.merge_groups(rows, groups)

    @cached_property
    def files(self) -> np.ndarray:
        """A number for each row's file, counted in an order that only the text decides."""
        codes = np.unique([file_of(str(each)) for each in self.ids], return_inverse=True)[1]
        least = np.full(codes.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, codes, self.hashes[:, 1].astype(np.uint64))
        return least.argsort(kind="stable").argsort()[codes]

    @property
    def clusters(self) -> np.ndarray:
        """The functions of one file are not independent, so on each side they share a number."""
        return 2 * self.files + self.suspect

    def language_codes(self) -> np.ndarray:
        if self.controls is Controls.BACKGROUND:
            return np.zeros(len(self.ids), int)
        return np.unique([language or "" for language in self.languages], return_inverse=True)[1]

    def shuffled(self, mask: np.ndarray) -> np.ndarray:
        """The numbers of the rows in `mask`, file by file, in an order that their text decides."""
        rows = np.flatnonzero(mask)
        return rows[np.lexsort((self.hashes[rows, 1], self.files[rows]))]

    def one_per_file(self, mask: np.ndarray) -> np.ndarray:
        """The numbers of rows in `mask` that are independent of each other."""
        rows = np.flatnonzero(mask)
        rows = rows[np.argsort(self.hashes[rows, 0], kind="stable")]
        return rows[np.unique(self.files[rows], return_index=True)[1]]

    def merge_groups(self, mask: np.ndarray, groups: np.ndarray) -> "Samples":
        """A copy in which the rows in `mask` are also near-duplicates where `groups` agree."""
        count = len(self.ids)
        ends = self.groups[mask], count + groups
        links = coo_array((np.ones(len(groups)), ends), shape=(2 * count, 2 * count))
        components = connected_components(links, directed=False)[1][self.groups]
        return replace(self, groups=np.unique(components, return_inverse=True)[1])


class TokenFile:
    """A temporary file of the text that the model read, with each token's score.

    It keeps the text out of memory, and saves a second pass when there is no trace store.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._index: dict[int, tuple[int, int, int]] = {}

    def add(self, row: int, trace: Trace, scored: slice) -> None:
        tokens = scored_tokens(trace.offsets, token_evidence(trace))
        tokens["score"][: scored.start] = 0
        text = trace.text.encode("utf-8", "replace")
        self._index[row] = self._stream.seek(0, 2), len(text), tokens.nbytes
        self._stream.write(text + tokens.tobytes())

    def text(self, row: int) -> str:
        start, size, _ = self._index[row]
        self._stream.seek(start)
        return self._stream.read(size).decode()

    def tokens(self, row: int) -> np.ndarray:
        """Records with each token's `start`, `end` and `score`."""
        start, text_size, size = self._index[row]
        self._stream.seek(start + text_size)
        return np.frombuffer(self._stream.read(size), TOKEN)


@dataclass(frozen=True)
class ScoredSamples:
    """The samples after the model pass. A row that wasn't scored has NaN and 0 tokens."""

    samples: Samples
    scores: np.ndarray
    """A column for each of `memory.KINDS`."""
    tokens: np.ndarray
    text_statistics: np.ndarray
    statuses: dict[int, str]
    """For each row that was given to the model."""
    recalls: dict[int, Recall]


def score_samples(
    samples: Samples,
    files: Iterable[SourceFile],
    mask: np.ndarray,
    tracer: Tracer,
    token_file: TokenFile,
    advance: Callable[[int], None] = lambda _: None,
) -> ScoredSamples:
    """Score the `files` in `mask`, and update `usable` and `groups` with what that showed."""
    scores, tokens = np.full((len(mask), len(KINDS)), np.nan), np.zeros(len(mask), int)
    statistics, statuses, recalls = np.zeros((len(mask), TEXT_STATISTICS)), {}, {}
    results = tracer.traces(compress(files, mask), advance=advance)
    for row, traced in zip(np.flatnonzero(mask).tolist(), results, strict=True):
        statuses[row] = traced.status
        if (trace := traced.trace) is None:
            continue
        span = after_prompt(
            trace, traced.file.prompt_length if isinstance(traced.file, Task) else 0
        )
        if span.start == span.stop:
            statuses[row] = "too short: the prompt takes all of --max-tokens"
            continue
        found = memory_scores(trace, span)
        if samples.controls is Controls.BACKGROUND:
            found[ONCE] = memory_scores(trace, background.comparable(traced.file, span))[ONCE]
        if not np.isfinite(found).all():
            statuses[row] = "failed: the score is not a finite number"
            continue
        part = tokens_of(trace, span)
        scores[row], tokens[row], statistics[row] = found, len(part.sequence), text_statistics(part)
        recalls[row] = longest_recall(trace, span)
        token_file.add(row, trace, span)
    scored = tokens > 0
    samples = replace(samples, usable=np.where(mask, scored, samples.usable))
    if "truncated" in statuses.values():
        # Files that differ only past the cut, as behind a long licence, are one file to the model.
        groups = duplicate_groups(map(token_file.text, np.flatnonzero(scored).tolist()))
        samples = samples.merge_groups(scored, groups)
    return ScoredSamples(samples, scores, tokens, statistics, statuses, recalls)


@dataclass(frozen=True)
class Selection:
    """Masks of the samples that the tests may use, and of those that were excluded."""

    suspects: np.ndarray
    controls: np.ndarray
    representative: np.ndarray
    """One file from each group of near-duplicates."""
    overlap: np.ndarray
    """The groups of near-duplicates that hold both a suspect and a control."""
    unmatched_language: np.ndarray


def select(samples: Samples, level: float) -> Selection:
    """Exclude duplicates and unmatched languages. Raise if what is left can't reach `level`.

    The overlap leaves both the suspects and the controls. Boilerplate is what repeats, and it
    scores high: taking it from the controls alone would make the suspects look seen.
    """
    suspect, usable, groups = samples.suspect, samples.usable, samples.groups

    def in_both(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return np.isin(values, np.intersect1d(values[among & suspect], values[among & ~suspect]))

    overlap = usable & in_both(groups, usable)
    if samples.controls is not Controls.SEPARATE:
        overlap &= ~suspect
    kept = usable & ~overlap & in_both(samples.language_codes(), usable & ~overlap)
    rows = np.flatnonzero(kept)
    rows = rows[np.argsort(samples.hashes[rows, 0], kind="stable")]
    first = np.zeros_like(kept)
    first[rows[np.unique(groups[rows], return_index=True)[1]]] = True
    unmatched = usable & ~overlap & ~kept
    selection = Selection(kept & suspect, first & ~suspect, first, overlap, unmatched)
    _check_enough(samples, selection, level)
    return selection


def excluded_controls(samples: Samples, selection: Selection) -> dict[str, int]:
    """How many controls were excluded for each reason."""
    excluded = ~samples.suspect & ~selection.controls
    explained = ~samples.usable | selection.overlap | selection.unmatched_language
    reasons = {
        "unusable": ~samples.usable,
        "near-duplicate of a suspect": selection.overlap,
        "near-duplicate of another control": ~explained,
        "in a language that no suspect has": selection.unmatched_language,
    }
    return {why: count for why, mask in reasons.items() if (count := int((excluded & mask).sum()))}


def _check_enough(samples: Samples, selection: Selection, level: float) -> None:
    suspects = samples.usable & samples.suspect
    if not suspects.any():
        raise AftertasteError(
            "No suspect can be scored: each is empty, binary, unreadable or too short. "
            "`aftertaste score` gives each file's reason."
        )
    if selection.overlap[suspects].all():
        raise AftertasteError(
            "Every suspect has a near-duplicate among the controls. Give other files as controls; "
            "for another split of the same data set, add --control-split."
        )
    left = int(selection.controls.sum())
    if left < controls_needed(level) and (samples.controls is not Controls.BACKGROUND or not left):
        reasons = excluded_controls(samples, selection)
        why = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        given = f" of the {(~samples.suspect).sum():,} given (left out: {why})" if why else ""
        needed = f"Level {level:g} needs at least {controls_needed(level):,} controls"
        if (count := int(suspects.sum())) > 1:
            needed += f", and {controls_needed(level / count):,} to flag one alone among {count:,}"
        raise TooFewControls(f"Too few controls: {left:,}{given}. {needed}. {HOW_TO_GET_CONTROLS}")
