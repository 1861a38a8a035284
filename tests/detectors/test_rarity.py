import numpy as np
from made_up import trace_of

from aftertaste.detectors.parts.evidence import FirstUses, Rarity


def uses(*ids):
    return FirstUses.of(trace_of(-np.arange(1.0, len(ids) + 1), sequence=[0, *ids]))


def test_a_counted_file_looks_as_it_would_if_it_were_new():
    others, own = [uses(1, 2, 1), uses(2, 3)], uses(2, 9, 9, 7)
    without, among = Rarity.count(others), Rarity.count([*others, own])
    assert without.files_using.tolist() == [0, 1, 2, 1, 0]
    np.testing.assert_array_equal(among.features(own, leave_out=True), without.features(own))
    # Tokens 9 and 7 are in no other file; their first uses have NLLs of 2 and 4.
    count, nll = without.features(own)[:2] * 4 / np.sqrt(4 / 260)
    np.testing.assert_allclose([count, nll], [2, 6], rtol=1e-5)
    assert not among.features(own).any()
