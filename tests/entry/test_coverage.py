"""Label-free scores from passes with different token limits are put on one scale."""

import numpy as np
import pytest

from aftertaste.entry.coverage import merge_scales
from aftertaste.stats.metrics import auc, tpr_at_fpr


def two_passes(rows=6000):
    """Return labels, scores of a short and a long pass, and the rows that the long one read."""
    draw = np.random.default_rng(0)
    labels = np.arange(rows) % 2 == 0
    long = draw.normal(1.5 * labels)
    return labels, 40 + 7 * (long + draw.normal(0, 2, rows)), long, draw.random(rows) < 0.5


def test_merged_scores_beat_both_the_short_ones_and_a_raw_mixture():
    labels, short, long, reached = two_passes()
    merged = merge_scales({32: short, 512: np.where(reached, long, np.nan)}, np.full(6000, np.inf))
    assert auc(merged, reached) == pytest.approx(0.5, abs=0.02)
    assert auc(np.where(reached, long, short), reached) < 0.01
    assert auc(merged, labels) > auc(short, labels) + 0.08
    assert tpr_at_fpr(merged, labels) > 2 * tpr_at_fpr(short, labels)


def test_a_file_that_was_read_whole_keeps_its_score():
    _, short, long, reached = two_passes()
    complete_at = np.where(reached | (np.arange(6000) % 3 > 0), np.inf, 32)
    merged = merge_scales({32: short, 512: np.where(reached, long, np.nan)}, complete_at)
    assert (merged[complete_at == 32] == short[complete_at == 32]).all()


def test_too_few_long_scores_to_regress_on_are_not_used():
    _, short, long, _ = two_passes()
    long[5:] = np.nan
    assert (merge_scales({32: short, 512: long}, np.full(6000, np.inf)) == short).all()
