"""How much of each test row the target model has read, and the resulting label-free scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aftertaste.attacks import label_free
from aftertaste.corpus import SourceFile
from aftertaste.stats.linear import normal_scores
from aftertaste.tracing import Traced

MIN_SHARED_ROWS = 30
"""How many rows two passes must share for one's scores to be converted to the other's scale."""


@dataclass(frozen=True)
class Coverage:
    """What the forward passes have reached so far. Each array has an entry for each test row."""

    max_tokens: np.ndarray
    """The token limit of the last full pass that read the row, or 0."""
    complete_at: np.ndarray
    """The token limit of a full pass that read the row to its end, or infinity."""
    probed: np.ndarray
    """Whether a pass for probes has read the row."""
    problems: Mapping[int, str]
    """Why a row can't be scored, by row index."""
    scores_by_limit: Mapping[int, np.ndarray]
    """The label-free scores at each token limit, with NaN for the rows that it didn't reach."""

    @classmethod
    def empty(cls, files: Sequence[SourceFile]) -> "Coverage":
        count = len(files)
        problems = {index: file.problem for index, file in enumerate(files) if file.problem}
        return cls(
            np.zeros(count, int), np.full(count, np.inf), np.zeros(count, bool), problems, {}
        )

    def truncated(self, indices: np.ndarray) -> np.ndarray:
        """Return those of `indices` that no pass has read to the end."""
        return indices[np.isinf(self.complete_at[indices])]

    def unread(self, indices: np.ndarray) -> np.ndarray:
        """Return those of `indices` that no full pass has tried."""
        return np.array([i for i in indices if not (self.max_tokens[i] or i in self.problems)], int)

    def after_probing(self, indices: np.ndarray) -> "Coverage":
        probed = self.probed.copy()
        probed[indices] = True
        return replace(self, probed=probed)

    def after_full_pass(
        self, indices: np.ndarray, rows: Sequence[Traced], max_tokens: int, fallback_tokens: int = 0
    ) -> "Coverage":
        """Return the coverage with one more chunk of a full pass.

        If other rows may get only `fallback_tokens`, these rows are scored at that length too, so
        that the two scales can be matched.
        """
        limits, complete_at = self.max_tokens.copy(), self.complete_at.copy()
        problems, blank = dict(self.problems), np.full(len(limits), np.nan)
        lengths = {max_tokens, fallback_tokens} - {0}
        scores = {length: self.scores_by_limit.get(length, blank).copy() for length in lengths}
        for index, row in zip(indices.tolist(), rows, strict=True):
            if row.trace is None:
                problems[index] = row.status
                continue
            problems.pop(index, None)
            limits[index] = max_tokens
            for length in lengths:
                scores[length][index] = label_free(row.trace.first(length))
            if not row.trace.truncated:
                complete_at[index] = max_tokens
        return Coverage(
            limits, complete_at, self.probed, problems, {**self.scores_by_limit, **scores}
        )

    def label_free_scores(self) -> np.ndarray:
        """Return each row's label-free score from its longest pass, all on one scale."""
        if not self.scores_by_limit:
            return np.full(len(self.max_tokens), np.nan)
        return merge_scales(self.scores_by_limit, self.complete_at)


def merge_scales(scores_by_limit: Mapping[int, np.ndarray], complete_at: np.ndarray) -> np.ndarray:
    """Merge scores from passes with different token limits into one score for each row.

    A pass takes the rows in random order, so the rows that a longer pass reached show how its
    scores depend on the shorter ones. The other rows get the prediction of that regression, which
    also pulls their noisier scores out of the top ranks. A row that was read whole keeps its score.
    """
    shortest, *longer = sorted(scores_by_limit)
    merged = scores_by_limit[shortest].copy()
    for limit in longer:
        new = scores_by_limit[limit]
        reached, had_score = np.isfinite(new), np.isfinite(merged)
        shared, missed = reached & had_score, had_score & ~reached & (complete_at >= limit)
        if missed.any():
            if shared.sum() < min(MIN_SHARED_ROWS, missed.sum()):
                continue
            ranks = normal_scores(np.where(shared | missed, merged, np.nan))
            merged[missed] = _predict_by_regression(ranks[shared], new[shared], ranks[missed])
        merged[reached] = new[reached]
    return merged


def _predict_by_regression(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Predict `y` at `new_x` by a line whose slope is kept positive, which preserves the order."""
    y = np.clip(y, *np.quantile(y, [0.01, 0.99]))
    # The 1 is a ridge penalty, which keeps a handful of rows from giving a wild slope.
    slope = (x - x.mean()) @ y / (len(x) * x.var() + 1)
    return y.mean() + max(slope, 1e-3 * y.std()) * (new_x - x.mean())
