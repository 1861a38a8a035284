import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aftertaste.entry import planning

PLANNER = planning.Planner()
LENGTHS = st.lists(st.integers(2, 5000), min_size=1, max_size=60).map(np.array)


@given(LENGTHS, st.floats(0, 2e5), st.integers(2, 4096))
def test_the_read_is_the_longest_that_is_paid_for(lengths, tokens, cap):
    most, usable = PLANNER.longest_read(lengths, tokens, cap), planning.USABLE_SHARE * tokens
    assert most == 0 or PLANNER.cost(lengths, most) <= usable
    assert most == cap or PLANNER.cost(lengths, most + 1) > usable


@given(LENGTHS, LENGTHS, st.floats(0, 2e5))
def test_a_plan_is_paid_for(test, labelled, tokens):
    plan = PLANNER.plan(test, labelled, tokens, 2048)
    rows = np.concatenate([test, labelled[: plan.labelled]])
    assert plan.max_tokens == 0 or PLANNER.cost(rows, plan.max_tokens) <= tokens


def test_labels_get_a_share_of_the_time_unless_they_would_starve_the_test_rows():
    def plan(test, labelled, tokens):
        return PLANNER.plan(np.full(test, 800), np.full(labelled, 800), tokens, 2048)

    assert plan(24_000, 49_000, 1e7).labelled == 8000
    assert plan(300, 49_000, 1e5).labelled == 0
    assert plan(300, 49_000, 1e7) == planning.Plan(2048, planning.WORTHWHILE_ROWS)


def test_the_first_pass_is_slight_unless_it_is_the_only_one():
    lengths = np.full(1000, 800)
    assert PLANNER.cheap_read(lengths, 1e6, 2048) == 32
    assert PLANNER.cheap_read(lengths, 1e5, 2048) == 8
    assert PLANNER.cheap_read(lengths, 5e4, 2048) == 38
    assert PLANNER.cheap_read(lengths, 1e3, 2048) == 8
    assert PLANNER.cheap_read(lengths, 1e6, 4) == 4


@given(st.floats(0.01, 1e5), st.floats(0, 1e5))
def test_work_ends_before_the_cut_off_and_that_before_the_limit(seconds, spent):
    clock, real = [0.0], planning.now
    planning.now = lambda: clock[0]
    try:
        limit = planning.Budget(seconds, spent)
        clock[0] = limit.left()
        assert clock[0] == 0 or (spent + clock[0] < seconds and not limit.is_cut_off())
        clock[0] = seconds - spent - limit.reserve / 4
        assert limit.is_cut_off()
    finally:
        planning.now = real


def test_two_timings_tell_the_cost_of_a_row_from_that_of_a_token():
    def timing(rows, tokens):
        return planning.Timing(rows, 0.004 * rows + 0.00002 * tokens, tokens)

    measured = planning.Planner.measured(timing(100, 1600), timing(10, 4000))
    assert round(measured.overhead) == 200
    assert planning.Planner.measured(timing(100, 1600), timing(0, 0)) == PLANNER


def test_the_throughput_follows_a_real_slowdown_but_not_a_tail_of_tiny_slices():
    throughput = planning.Throughput(10_000, 10)
    for _ in range(20):
        throughput.add(1, 0.01)
    assert throughput.rate > 950
    throughput.add(2500, 25)
    assert throughput.rate < 300
