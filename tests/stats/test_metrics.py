"""The metrics, against scikit-learn, worked examples and simulations."""

from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from aftertaste._util.errors import AftertasteError
from aftertaste.stats.metrics import (
    Ranking,
    auc,
    auc_gain,
    auc_interval,
    detected,
    measure,
    tpr_at_fpr,
)

NORMAL = NormalDist()
NAN = float("nan")


def rows(members, others):
    return np.array([*members, *others], float), np.arange(len(members) + len(others)) < len(
        members
    )


values = st.lists(st.sampled_from([NAN, -np.inf, np.inf, *range(6)]), min_size=1, max_size=40)
samples = st.builds(rows, values, values)


def finite(scores):
    return np.nan_to_num(scores, nan=-20, neginf=-10, posinf=10)


@given(samples, st.sampled_from([0, 0.01, 0.1, 0.29, 0.5, 1]))
def test_agrees_with_scikit_learn(sample, rate):
    scores, labels = sample
    assert auc(scores, labels) == pytest.approx(sklearn.roc_auc_score(labels, finite(scores)))
    fpr, tpr, _ = sklearn.roc_curve(labels, finite(scores), drop_intermediate=False)
    if rate < 1 or not np.isnan(scores).any():
        assert tpr_at_fpr(scores, labels, rate) == pytest.approx(tpr[fpr <= rate].max())
    ours = Ranking(scores, labels).roc_curve()
    assert set(zip(*ours, strict=True)) == set(zip(fpr, tpr, strict=True))


@given(samples)
def test_intervals_contain_their_estimates(sample):
    found = measure(*sample, [sample[0][::-1]])
    assert 0 <= found.auc_low <= found.auc <= found.auc_high <= 1
    assert found.auc_low < found.auc_high
    assert 0 <= found.tpr_low <= found.tpr_at_1pct_fpr <= found.tpr_high <= 1
    assert 0 <= found.novelty <= found.tpr_at_1pct_fpr


def test_auc_matches_a_worked_example():
    # Of the nine pairs, 3 wins three, 2 wins two and ties one, and the missing score ties one.
    found = measure(*rows([3, 2, NAN], [2, -np.inf, NAN]))
    assert found.auc == pytest.approx(6 / 9)
    assert (found.members, found.non_members, found.missing, found.tied) == (3, 3, 2, 2)


def test_the_threshold_matches_a_worked_example():
    # Of 200 non-members two may pass, so a member must be strictly above the third highest, 197.
    scores, labels = rows([197, 197.5, 500, NAN], range(200))
    assert np.flatnonzero(detected(scores, labels)).tolist() == [1, 2]
    assert tpr_at_fpr(*rows([98, 98.5], range(99))) == 0.5
    assert tpr_at_fpr(*rows([70, 70.5], range(100)), fpr=0.29) == 0.5


def test_novelty_matches_a_worked_example():
    # Three of four members are found: one by both references too, one by one, and one by neither.
    ours, labels = rows([1, 1, 1, 0], [0] * 100)
    references = [rows(found, [0] * 100)[0] for found in ([1, 1, 0, 0], [1, 0, 0, 1])]
    found = measure(ours, labels, references)
    assert found.novelty == (0 + 0.5 + 1) / 4
    assert found.score == pytest.approx((0.875 + 0.375) / 2)
    assert measure(ours, labels).novelty == 0.75
    assert measure(ours, labels, [ours]).novelty == 0


def test_the_paired_interval_matches_a_worked_example():
    # Placements differ by (0, 1/2) on members and (1/2, 0) on the rest: variance 1/16 + 1/16.
    better, labels = rows([4, 3], [2, 1])
    gain, low, _ = auc_gain(better, np.array([4, 2, 3, 1]), labels)
    assert (gain, low) == pytest.approx((0.25, 0.25 - 1.96 / 8**0.5), abs=1e-4)
    assert auc_gain(better, better * 2, labels) == (0, 0, 0)


def test_perfect_separation_of_few_rows_is_not_certainty():
    assert auc_interval(*rows([1] * 5, [0] * 5)) == pytest.approx((0.566, 1), abs=1e-3)
    assert auc_interval(*rows([0] * 5, [1] * 5)) == pytest.approx((0, 0.434), abs=1e-3)
    assert auc_interval(*rows([1] * 5000, [0] * 5000))[0] > 0.999


@pytest.mark.parametrize(("size", "shift"), [(30, 2.5), (200, 0), (1000, 1.5)])
def test_intervals_cover_the_truth(size, shift):
    draw = np.random.default_rng(0)
    labels = np.arange(2 * size) < size
    area, noisier_area = NORMAL.cdf(shift / 2**0.5), NORMAL.cdf(shift / 2.5**0.5)
    truths = np.array([area, NORMAL.cdf(shift - NORMAL.inv_cdf(0.99)), area - noisier_area])
    intervals = []
    for _ in range(400):
        scores = draw.normal(size=2 * size) + shift * labels
        noisier = scores + draw.normal(0, 0.5, 2 * size)
        gain = auc_gain(scores, noisier, labels)[1:]
        tpr = Ranking(scores, labels).tpr_interval()
        intervals.append([auc_interval(scores, labels), tpr, gain])
    low, high = np.transpose(intervals, (2, 0, 1))
    coverage = ((low <= truths) & (truths <= high)).mean(axis=0)
    assert (coverage > (0.92 if size > 30 else 0.88)).all()
    assert size == 30 or (coverage[[0, 2]] < 0.98).all()
    assert size < 1000 or coverage[1] < 0.995


@pytest.mark.parametrize(("labels", "message"), [([1, 1], "one class"), ([1, 0, 1], "shape")])
def test_unusable_input_is_refused(labels, message):
    with pytest.raises(AftertasteError, match=message):
        auc(np.zeros(2), np.array(labels))
