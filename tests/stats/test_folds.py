"""Folds, linear models and the two-sample test."""

import numpy as np
import pytest
from scipy import special, stats

from aftertaste.stats.folds import assign_folds
from aftertaste.stats.linear import blend, normal_scores
from aftertaste.stats.text import text_features
from aftertaste.stats.two_sample import two_sample_test


def test_each_label_and_stratum_is_spread_evenly():
    random = np.random.default_rng(0)
    labels, strata = random.random(1003) < 0.3, random.choice(["Go", "Java", None], 1003)
    folds = assign_folds(labels, strata=strata)
    for rows in (labels | True, labels, ~labels, labels & (strata == "Go")):
        assert np.ptp(np.bincount(folds[rows], minlength=5)) <= 1
    assert (folds == assign_folds(labels, strata=strata)).all()
    assert (folds != assign_folds(labels, strata=strata, seed=1)).any()


@pytest.mark.parametrize("shape", ["uneven", "nearly single", "mixed labels"])
def test_groups_stay_whole_and_folds_stay_balanced(shape):
    random = np.random.default_rng(0)
    if shape == "nearly single":
        sizes = np.append(1 + (random.random(40_000) < 0.05), 2000)
    else:
        sizes = np.ceil(random.lognormal(2, 1.2, 300)).astype(int)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels, strata = (random.random(len(sizes)) < 0.4)[groups], groups % 3
    if shape == "mixed labels":
        labels = random.permutation(labels)
    folds = assign_folds(labels, strata=strata, groups=groups)
    assert len(set(zip(groups, folds, strict=True))) == len(sizes)
    for rows in (labels, ~labels):
        assert np.bincount(folds[rows]) / rows.sum() == pytest.approx([0.2] * 5, abs=0.01)


def test_a_few_rows_fill_as_many_folds_as_they_can():
    assert sorted(assign_folds([True, False, False])) == [0, 1, 2]
    assert len(set(assign_folds([True, True, False, False], groups=list("aabc")))) == 3


def test_only_a_signed_blend_gives_negative_weights():
    labels = np.arange(400) % 2 == 0
    scores = np.random.default_rng(0).normal(size=(400, 2)) + labels[:, None] * [1, -1]
    assert (blend(scores, labels).weights > 0).all()
    assert blend(scores, labels, signed=True).weights == pytest.approx([1, -1], abs=0.3)


def test_normal_scores_share_ranks_on_ties_and_keep_nan():
    values = np.array([3.0, 1, 3, np.inf, -2])
    expected = [*special.ndtri(stats.rankdata(values) / 6), np.nan]
    np.testing.assert_allclose(normal_scores(np.append(values, np.nan)), expected)


def test_the_two_sample_test_finds_a_single_feature_with_few_false_positives():
    random = np.random.default_rng(0)
    false_alarms = 0
    for _ in range(10):
        texts = [" ".join(f"w{n}" for n in random.integers(300, size=40)) for _ in range(80)]
        first, second = text_features(texts[:40]), text_features(texts[40:])
        false_alarms += two_sample_test(first, second).significant
    assert false_alarms <= 1
    tabbed = two_sample_test(first, text_features(text + "\n\tx" for text in texts[40:]))
    assert tabbed.significant
    assert tabbed.auc == 1
    assert not two_sample_test(first[:3], second).testable
    assert not two_sample_test(first[:0], second).significant
