"""Scores from reads of different depths rank together as they should."""

import numpy as np
import pytest

from aftertaste.entry import evidence as evidence_module
from aftertaste.entry import lesson as lesson_module
from aftertaste.entry.evidence import Evidence
from aftertaste.entry.extras import judge
from aftertaste.entry.labels import Labels
from aftertaste.entry.scales import bridged, fit_blend
from aftertaste.options import PassSettings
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
    merged = bridged({32: shallow, 512: np.where(reached, deep, np.nan)}, np.full(6000, np.inf))
    assert auc(merged, reached) == pytest.approx(0.5, abs=0.02)
    assert auc(np.where(reached, deep, shallow), reached) < 0.01
    assert auc(merged, labels) > auc(shallow, labels) + 0.08
    assert tpr_at_fpr(merged, labels) > 2 * tpr_at_fpr(shallow, labels)


def test_a_file_that_was_read_whole_keeps_its_score():
    _, shallow, deep, reached = reads()
    whole_at = np.where(reached | (np.arange(6000) % 3 > 0), np.inf, 32)
    merged = bridged({32: shallow, 512: np.where(reached, deep, np.nan)}, whole_at)
    assert (merged[whole_at == 32] == shallow[whole_at == 32]).all()


def test_too_few_deep_reads_to_bridge_from_are_not_used():
    _, shallow, deep, _ = reads()
    deep[5:] = np.nan
    assert (bridged({32: shallow, 512: deep}, np.full(6000, np.inf)) == shallow).all()


def test_a_blend_gives_log_odds_whatever_the_scale_and_the_class_balance():
    labels, _, deep, _ = reads()
    kept = labels | (np.arange(6000) % 8 == 1)
    odds = fit_blend([1e4 * deep[kept] - 3], labels[kept])([1e4 * np.array([0, 0.75, 1.5]) - 3])
    assert odds == pytest.approx([-1.125, 0, 1.125], abs=0.15)


@pytest.mark.parametrize("labelled", [False, True])
def test_rows_left_at_a_shallow_depth_rank_fairly(target, monkeypatch, labelled):
    sound = evidence_module.label_free

    def drifting(trace):
        return sound(trace) * (5 if trace.truncated else 1) + 100 * trace.truncated

    for module in (evidence_module, lesson_module):
        monkeypatch.setattr(module, "label_free", drifting)
    evidence, labels = Evidence(target.test), np.array(target.labels)
    evidence.keeps_traces = True
    half = evidence.order[: len(labels) // 2].tolist()
    with Tracer(target.model, PassSettings(cache=False)) as tracer:
        cheap = list(tracer.traces(target.test, max_tokens=24))
        evidence.accept(range(len(labels)), cheap, 24)
        if labelled:
            files = [
                type(f)(str(n), f.content, f.language, f.label) for n, f in enumerate(target.train)
            ]
            known = Labels(files, np.zeros(len(files)), np.zeros(len(labels)), None)
            evidence.learn(lesson_module.learn(list(tracer.traces(files)), known, 512, [24]))
        before = auc(evidence.scores()[0], labels)
        evidence.accept(half, list(tracer.traces(target.test[i] for i in half)), 512)
    scores, deep = evidence.scores()[0], evidence.depths == 512
    assert 0.35 < auc(scores, deep) < 0.65
    raw = np.where(deep, evidence.label_free[512], evidence.label_free[24])
    assert auc(raw, deep) == 0
    assert auc(scores, labels) > max(before - 0.05, auc(raw, labels) + 0.05)


def test_an_extra_pass_counts_only_if_it_adds_something():
    labels, shallow, deep, _ = reads(600)
    fresh = np.random.default_rng(1).normal(-1.0 * labels)
    assert judge(deep, fresh, labels)["used"]
    assert not judge(deep, shallow, labels)["used"]
    assert not judge(deep[:10], fresh[:10], labels[:10])["used"]
