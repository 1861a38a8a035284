"""Scores from reads of different depths rank together as they should."""

import numpy as np
import pytest

from aftertaste.attacks import Context
from aftertaste.entry import labels as fitting
from aftertaste.entry import state
from aftertaste.entry.state import RowScores, on_one_scale
from aftertaste.options import PassSettings
from aftertaste.stats.linear import blend
from aftertaste.stats.metrics import auc, tpr_at_fpr
from aftertaste.tracing import Tracer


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


@pytest.mark.parametrize("labelled", [False, True])
def test_rows_left_at_a_shallow_depth_rank_fairly(target, monkeypatch, labelled):
    sound = state.label_free

    def drifting(trace):
        return sound(trace) * (5 if trace.truncated else 1) + 100 * trace.truncated

    for module in (state, fitting):
        monkeypatch.setattr(module, "label_free", drifting)
    known, labels = RowScores(target.test), np.array(target.labels)
    known.traces = {}
    half = known.order[: len(labels) // 2].tolist()
    with Tracer(target.model, PassSettings(cache=False)) as tracer:
        cheap = list(tracer.traces(target.test, max_tokens=24))
        known.add(range(len(labels)), cheap, 24)
        if labelled:
            rows = list(tracer.traces(target.train))
            known.use(
                fitting.fit_model(rows, np.zeros(len(rows)), None, Context(tracer), 512, [24])
            )
        before = auc(known.best()[0], labels)
        known.add(half, list(tracer.traces(target.test[i] for i in half)), 512)
    scores, deep = known.best()[0], known.read_to == 512
    assert 0.35 < auc(scores, deep) < 0.65
    raw = np.where(deep, known.label_free[512], known.label_free[24])
    assert auc(raw, deep) == 0
    assert auc(scores, labels) > max(before - 0.05, auc(raw, labels) + 0.05)


def test_an_extra_pass_counts_only_if_it_adds_something():
    def judge(log_odds, extra, labels):
        return fitting.extra_pass_gain(np.column_stack([log_odds, extra]), labels)[0]

    labels, shallow, deep, _ = reads(600)
    fresh = np.random.default_rng(1).normal(-1.0 * labels)
    assert judge(deep, fresh, labels)["used"]
    assert not judge(deep, shallow, labels)["used"]
    assert not judge(deep[:10], fresh[:10], labels[:10])["used"]
