import numpy as np
from aftertaste.detectors.evidence import FirstUses, Rarity
from made_up import trace_of


def uses(*ids):
    return FirstUses.of(trace_of(-np.arange(1.0, len(ids) + 1), sequence=[0, *ids]))


def test_a_counted_file_looks_as_it_would_if_it_were_new():
    others, own = [uses(1, 2, 1), uses(2, 3)], uses(2, 9, 9, 7)
    without, among = Rarity.counted(others), Rarity.counted([*others, own])
    assert without.files_using.tolist() == [0, 1, 2, 1, 0]
    np.testing.assert_array_equal(among.evidence(own, was_counted=True), without.evidence(own))
    # Tokens 9 and 7 are in no other file; their first uses have surprises of 2 and 4.
    count, surprise = without.evidence(own)[:2] * 4 / np.sqrt(4 / 260)
    np.testing.assert_allclose([count, surprise], [2, 6], rtol=1e-5)
    assert not among.evidence(own).any()
