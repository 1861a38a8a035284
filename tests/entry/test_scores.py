"""Scores from reads of different depths rank together as they should."""

import numpy as np
import pytest
from aftertaste.entry.rows import on_one_scale

from aftertaste.detectors.learned import HeldOut, LearnedScore
from aftertaste.entry.signals import Blend, Signal
from aftertaste.stats.linear import blend
from aftertaste.stats.metrics import auc, tpr_at_fpr


def reads(rows=6000):
    """A deep score, and a noisier shallow one on quite another scale."""
    draw = np.random.default_rng(0)
    labels = np.arange(rows) % 2 == 0
    deep = draw.normal(1.5 * labels)
    return labels, 40 + 7 * (deep + draw.normal(0, 2, rows)), deep, draw.random(rows) < 0.5


def test_bridged_scores_beat_both_the_shallow_ones_and_a_raw_mixture():
    labels, shallow, deep, reached = reads()
    merged = on_one_scale(
        {32: shallow, 512: np.where(reached, deep, np.nan)}, np.full(6000, np.inf)
    )
    assert auc(merged, reached) == pytest.approx(0.5, abs=0.02)
    assert auc(np.where(reached, deep, shallow), reached) < 0.01
    assert auc(merged, labels) > auc(shallow, labels) + 0.08
    assert tpr_at_fpr(merged, labels) > 2 * tpr_at_fpr(shallow, labels)


def test_a_file_that_was_read_whole_keeps_its_score():
    _, shallow, deep, reached = reads()
    whole_at = np.where(reached | (np.arange(6000) % 3 > 0), np.inf, 32)
    merged = on_one_scale({32: shallow, 512: np.where(reached, deep, np.nan)}, whole_at)
    assert (merged[whole_at == 32] == shallow[whole_at == 32]).all()


def test_too_few_deep_reads_to_bridge_from_are_not_used():
    _, shallow, deep, _ = reads()
    deep[5:] = np.nan
    assert (on_one_scale({32: shallow, 512: deep}, np.full(6000, np.inf)) == shallow).all()


def test_a_blend_gives_log_odds_whatever_the_scale_and_the_class_balance():
    labels, _, deep, _ = reads()
    kept = labels | (np.arange(6000) % 8 == 1)
    odds = blend(1e4 * deep[kept, None] - 3, labels[kept]).margins(1e4 * np.c_[[0, 0.75, 1.5]] - 3)
    assert odds == pytest.approx([-1.125, 0, 1.125], abs=0.15)


def signal(name, values, labels, rows=slice(None), test=None, source="detector", **fields):
    held_out = HeldOut(np.arange(len(labels)), labels, values)[rows]
    test = values if test is None else test
    return Signal(LearnedScore(name, "memory", held_out), source, test, **fields)


def test_rows_that_a_signal_did_not_reach_rank_fairly():
    labels, shallow, deep, reached = reads()
    partial = np.where(reached, 100 + deep, np.nan)
    signals = [signal("a", shallow, labels), signal("b", 100 + deep, labels, slice(600), partial)]
    odds, _ = Blend(signals).log_odds(len(labels))
    assert auc(odds, reached) == pytest.approx(0.5, abs=0.03)
    assert auc(odds, labels) > auc(shallow, labels) + 0.08


def test_signals_with_few_labels_come_close_to_a_joint_fit_on_all():
    labels = np.arange(6000) % 2 == 0
    table = np.random.default_rng(0).normal(np.outer(labels, [0.9, 0.7, 0.5, 0]))
    counts = 6000, 2000, 500, 500
    chain = Blend(signal(str(n), table[:, n], labels, slice(counts[n])) for n in range(4))
    assert [each.name for each in chain.used] == ["0", "1", "2"]
    joint = blend(table, labels).margins(table)
    assert auc(chain.log_odds(6000)[0], labels) > auc(joint, labels) - 0.01


def test_a_ranked_signal_carries_over_to_another_scale():
    labels, shallow, deep, _ = reads()

    def odds(test):
        ranked = signal("b", deep, labels, test=test, ranked=True)
        return Blend([signal("a", shallow, labels), ranked]).log_odds(6000)[0]

    assert odds(np.exp(deep) - 7) == pytest.approx(odds(deep))


def test_signals_that_were_judged_on_different_rows_both_count():
    labels, shallow, deep, _ = reads()
    apart = [
        signal("a", deep, labels, slice(4000)),
        signal("b", shallow, labels, slice(4000, None)),
    ]
    assert Blend(apart).weights()["a"] == pytest.approx(Blend(apart[:1]).weights()["a"] / 2)


def test_an_extra_pass_counts_only_if_it_adds_something():
    labels, shallow, deep, _ = reads(600)

    def is_used(values, rows=slice(None)):
        extra = signal("b", values, labels, rows, source="extra_passes", signed=True)
        return Blend([signal("a", deep, labels), extra]).uses("b")

    fresh = np.random.default_rng(1).normal(-1.0 * labels)
    assert is_used(fresh)
    assert not is_used(shallow)
    assert not is_used(fresh, slice(10))
