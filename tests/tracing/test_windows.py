import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aftertaste.tracing.windows import Window, batches, windows


def test_the_diagram_in_the_docstring():
    assert windows(12, 6, prefix=1) == [Window(1, 1, 6), Window(5, 6, 10), Window(9, 10, 12)]


@pytest.mark.parametrize(("length", "count"), [(1, 0), (7, 1), (8, 1), (9, 2), (10, 2)])
def test_lengths_around_the_edge(length, count):
    assert len(windows(length, 8)) == count


@given(st.integers(0, 400), st.integers(2, 70), st.integers(0, 3))
def test_every_token_after_the_first_is_scored_once_after_some_context(length, room, prefix):
    size, ids, scored = room + prefix, np.arange(length), []
    for window in windows(length, size, prefix):
        tokens, count = window.tokens(ids, prefix), window.end - window.first
        assert 0 < count < len(tokens) <= size
        assert tokens[:prefix].tolist() == ids[:prefix].tolist()
        assert len(set(tokens)) == len(tokens)
        scored += tokens[-count:].tolist()
    assert scored == list(range(1, length))


@given(st.lists(st.integers(1, 300), max_size=60), st.integers(1, 2000))
def test_batches_hold_everything_once_within_the_budget(lengths, budget):
    groups = list(batches(lengths, budget))
    assert sorted(i for group in groups for i in group) == list(range(len(lengths)))
    for group in groups:
        assert len(group) == 1 or len(group) * max(lengths[i] for i in group) <= budget


def test_short_windows_share_a_batch():
    assert list(batches([10, 500, 11, 12], 1024)) == [[1], [3, 2, 0]]
