"""The statistic of the memorisation test: a scan for passages that a model knows word for word.

On unseen text, a model's top prediction is right about as often as its probability says. On a
memorised passage it is right far more often. Each token adds a log-likelihood ratio of these two
cases, and the statistic is the largest sum over consecutive tokens, as in Page's CUSUM test.

The null hypothesis is the model's own confidence, so a model that is better at unseen code gains
nothing. If the model is never right more often than the null says, each ratio has a mean of at most
1. By Ville's inequality, a sum from a given start then reaches S with probability at most exp(-S).

`summary.json` records `FORMULA`. A name never changes its meaning, so a change needs a new one.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aftertaste.auditing.inputs.boilerplate import boilerplate_lines
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import ends_new_ngram

FORMULA = "audit_verbatim/1"
RECALL_RATE = 0.75
"""On a memorised passage, the share of its expected mistakes that the model is taken to avoid."""
MAX_NEW_WORD_CONFIDENCE = 0.8
"""The highest rate at which, under the null, a model predicts words that are new to the file.

A model that knows a file very well is as confident as it is right. Without this cap, such a file
would give no evidence at all.
"""
_MAX_P_VALUE_KEPT = 0.05
"""No file with a higher p-value can be flagged, even at the highest `--level`."""


class Passage(NamedTuple):
    """The tokens from `start` up to `stop`, with the sum of their log-likelihood ratios."""

    start: int
    stop: int
    evidence: float


@dataclass(frozen=True)
class TokenEvidence:
    """For each scored token of a file, its evidence of memorisation."""

    text: str
    offsets: np.ndarray
    lines: np.ndarray
    """The index of the line on which each token ends."""
    ids: np.ndarray
    top_ids: np.ndarray
    is_predicted: np.ndarray
    """Whether the token is the model's top prediction."""
    log_ratios: np.ndarray
    is_own: np.ndarray
    """False for a token of boilerplate or of shared text, which can't count for the file."""

    @classmethod
    def of(cls, trace: Trace) -> "TokenEvidence":
        """Compute the evidence. Repeated trigrams give none, because any model can copy."""
        starts, ends = trace.offsets.T
        is_letter = np.isin(_code_points(trace.text) | 0x20, np.arange(ord("a"), ord("z") + 1))
        letters = np.append(0, np.cumsum(is_letter))
        is_new_word = ends_new_ngram(trace.sequence, 1) & (letters[ends] > letters[starts])

        confidence = np.exp(trace.top_log_prob.astype(float))
        null_rate = np.minimum(confidence, np.where(is_new_word, MAX_NEW_WORD_CONFIDENCE, 1))
        is_predicted = trace.top_ids == trace.ids
        if_right = np.log1p(RECALL_RATE * (1 - null_rate) / null_rate)
        log_ratios = np.where(is_predicted, if_right, math.log1p(-RECALL_RATE))
        log_ratios *= ends_new_ngram(trace.sequence, 3)

        lines, is_own = token_lines(trace), np.ones(len(ends), bool)
        evidence = cls(
            trace.text,
            trace.offsets,
            lines,
            trace.ids,
            trace.top_ids,
            is_predicted,
            log_ratios,
            is_own,
        )
        return evidence.without(boilerplate_lines(trace.text))

    def without(self, line_mask: np.ndarray) -> "TokenEvidence":
        """Return a copy in which the masked lines count against memorisation, and never for it."""
        is_own = self.is_own & ~line_mask[self.lines]
        log_ratios = np.where(is_own, self.log_ratios, np.minimum(self.log_ratios, 0))
        return replace(self, log_ratios=log_ratios, is_own=is_own)

    def p_value(self, passage: Passage | None = None) -> float:
        """Return a passage's p-value, by default the best one's, corrected for all the starts."""
        passage = passage or self._best_passage(0, len(self.log_ratios))
        starts = max(int(np.count_nonzero(self.log_ratios)), 1)
        return min(starts * math.exp(-passage.evidence), 1.0)

    def passages(self, max_p_value: float) -> list[Passage]:
        """Return the disjoint passages whose p-values are at most `max_p_value`, in order."""
        found, pending = [], [(0, len(self.log_ratios))]
        while pending:
            start, stop = pending.pop()
            best = self._best_passage(start, stop)
            if best.evidence > 0 and self.p_value(best) <= max_p_value:
                found.append(best)
                pending += [(start, best.start), (best.stop, stop)]
        return sorted(found)

    def _best_passage(self, start: int, stop: int) -> Passage:
        totals = np.append(0, np.cumsum(self.log_ratios[start:stop]))
        end = int(np.argmax(totals - np.minimum.accumulate(totals)))
        # Of equally good starts the last is taken, so that a passage begins with evidence.
        first = end - int(np.argmin(totals[end::-1]))
        return Passage(start + first, start + end, float(totals[end] - totals[first]))


@dataclass(frozen=True)
class FileScan:
    """One file's p-value, before text that other files share is discounted."""

    p_value: float
    truncated: bool
    evidence: TokenEvidence | None
    """Kept only if the p-value is low enough to matter, so that most files take no memory."""


def scan_file(trace: Trace) -> FileScan:
    """Scan the trace of a whole file for a memorised passage."""
    evidence = TokenEvidence.of(trace)
    p_value = evidence.p_value()
    return FileScan(p_value, trace.truncated, evidence if p_value <= _MAX_P_VALUE_KEPT else None)


def token_lines(trace: Trace) -> np.ndarray:
    """Return the index of the line on which each token ends."""
    newlines = np.flatnonzero(_code_points(trace.text) == ord("\n"))
    return newlines.searchsorted(np.maximum(trace.offsets[:, 1] - 1, 0))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
