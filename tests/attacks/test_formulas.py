"""Each one-pass attack, against an example worked by hand."""

import math
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import trace_of

from aftertaste.attacks import default_attacks, label_free, token_evidence
from aftertaste.attacks.dc_pdd import divergence
from aftertaste.attacks.formulas import label_free_terms
from aftertaste.attacks.perturbation import polarisation, swapped_copies
from aftertaste.detectors.parts.evidence import evidence
from aftertaste.tracing.label_free import ends_new_ngram

TEN = trace_of(
    [-1, -2, -3, -4, -5, -6, -7, -8, -9, -10],
    sequence=[9, 1, 2, 1, 2, 1, 2, 3, 4, 5, 5],
    mean=[-2] * 9 + [-3],
    deviation=[2] * 10,
    top_log_prob=[-1] * 10,
    logit_z=[0] * 9 + [math.log(3)],
    weights=[1] * 9 + [9],
    prior_log_prob=[-8] * 9 + [-50],
    distance=[1] * 9 + [0.64],
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("loss", -5.5),
        ("min_k", -9.5),
        ("calibrated_probs", -5.5 / 0.5),
        ("zlib", -5.5 / len(zlib.compress(TEN.text.encode()))),
        ("min_k_pp", -3.5),  # (-9 + 2) / 2 and (-10 + 3) / 2
        ("gap_k", -4.0),  # The lowest of eight averages: that of -3.5, -4 and -4.5.
        ("surp", -8.0),  # -7, -8 and -9 are below -6.4; at -10 the model wasn't sure.
        ("sersem_logit", (9 * 0.5 + 9 * 0.75) / 18),
    ],
)
def test_one_pass_attacks(name, expected):
    assert default_attacks()[name](TEN) == pytest.approx(expected)


def test_label_free():
    # The fifth and sixth tokens end trigrams that the file has had: (1, 2, 1) and (2, 1, 2).
    # The last one's prior NLL is clipped to 20, so it weighs 9 × 0.64 = 5.76; the others, 1.
    once = math.log((20 + 7 * 2 + 5.76 * 3) / (20 + 34 + 5.76 * 10))
    often = math.log((40 + 7 * 8 + 20 * 0.8) / (10 + 44))
    evenly = math.log((20 + 7 * 2 + 0.64 * 3) / (20 + 34 + 0.64 * 10))
    assert label_free(TEN) == pytest.approx(once + often / 2)
    assert label_free_terms(TEN) == pytest.approx([once, often, evenly])
    assert token_evidence(TEN) == pytest.approx([1, 0, -1, -2, 0, 0, -5, -6, -7, -7 * 5.76])


def test_dc_pdd_counts_first_uses_and_caps_them():
    trace = trace_of(np.log([0.001, 0.9, 0.002]), sequence=[0, 1, 2, 1])
    assert divergence(trace, np.array([-1.0, -4, -2]), 0.01) == pytest.approx((0.004 + 0.01) / 2)


def test_pac_swaps_are_seeded_by_the_content_and_keep_the_first_token():
    trace = trace_of(np.zeros(50))
    copies = swapped_copies(trace, 5, 0.3)
    assert len({copy.tobytes() for copy in copies}) == 5
    np.testing.assert_array_equal(copies, swapped_copies(trace_of(np.ones(50)), 5, 0.3))
    for copy in copies:
        assert copy[0] == 0 and sorted(copy) == sorted(trace.sequence)
        assert 15 <= (copy != trace.sequence).sum() <= 30
    assert polarisation(-np.arange(100.0)) == -2 + 84.5


@pytest.mark.parametrize("log_prob", [[-1.0], [0.0], [-3.0, -1.0]])
@pytest.mark.parametrize("attack", [*default_attacks().values(), label_free, evidence.function])
def test_very_short_and_fully_predictable_files_get_finite_scores(attack, log_prob):
    zeros = np.zeros(len(log_prob))
    assert np.isfinite(attack(trace_of(log_prob, mean=zeros, deviation=zeros))).all()


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(1, 4))
def test_new_ngrams_equal_the_plain_definition(ids, n):
    grams = [tuple(ids[max(end - n, 0) : end]) for end in range(2, len(ids) + 1)]
    expected = [gram not in grams[:i] for i, gram in enumerate(grams)]
    assert ends_new_ngram(np.array(ids), n).tolist() == expected
