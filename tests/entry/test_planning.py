"""The plan's rule, and the speed model that it rests on."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aftertaste import Part, PartCost
from aftertaste.detectors.parts import default_parts
from aftertaste.entry import budget
from aftertaste.entry.planning import PassConfig, Planner, affordable_tokens, fallback_tokens
from aftertaste.entry.speed import Slowdown, Speed, Timing
from aftertaste.tracing import ModelInfo

SPEED = Speed(8.0, 0.0, 1.0)
LENGTHS = st.lists(st.integers(2, 5000), min_size=1, max_size=60).map(np.array)
INFO = ModelInfo("3b", None, "x", 30, 3072, 49_152, None, 2_880_000_000, "float16", "cuda", "", "")
GPUS = Speed(0.003, 0.0, 1 / 6000)
FULL = Planner(
    INFO, GPUS, 2048, np.full(5000, 700), np.full(49_040, 700), default_parts(), 8e9, 14e9
)
PROBES = replace(FULL, parts=[part for part in FULL.parts if not part.needs_head])


@given(LENGTHS, st.floats(0, 2e5), st.integers(2, 4096))
def test_the_token_limit_is_the_largest_that_is_paid_for(lengths, seconds, limit):
    def cost(max_tokens):
        return SPEED.seconds(np.minimum(lengths, max_tokens)).sum()

    most, usable = (
        affordable_tokens(SPEED, lengths, seconds, limit),
        budget.USABLE_FRACTION * seconds,
    )
    assert most == 0 or cost(most) <= usable
    assert most == limit or cost(most + 1) > usable


@settings(max_examples=15, deadline=None)
@given(LENGTHS, LENGTHS, st.floats(0, 100))
def test_a_plan_is_paid_for(test, labelled, seconds):
    for planner, plan in ((PROBES, Planner.early_exit_pass), (FULL, Planner.full_pass)):
        planner = replace(planner, test_lengths=test, labelled_lengths=labelled)
        if config := plan(planner, seconds):
            assert planner.pass_seconds(config) + planner.fit_cost(config).seconds <= seconds


def test_the_early_exit_pass_grows_in_labels_then_tokens_then_layers():
    short, medium, long = (PROBES.early_exit_pass(seconds) for seconds in (150, 500, 1900))
    assert (short.max_tokens, short.num_layers) == (128, 1) and 4000 < short.labelled_rows < 49_040
    assert (medium.labelled_rows, medium.num_layers) == (49_040, 1) and medium.max_tokens > 128
    assert long.max_tokens >= 512 and long.num_layers == 8
    assert PROBES.early_exit_pass(5) is None


def test_with_ample_time_the_full_pass_takes_everything():
    assert FULL.full_pass(1e5) == FULL.largest_pass() == PassConfig(49_040, 2048, 30, True)


def test_the_users_attacks_get_labelled_rows_however_short_the_time():
    assert FULL.full_pass(100).labelled_rows == 0
    assert FULL.full_pass(100, labels_first=True).labelled_rows >= 200


def test_the_users_attacks_get_time_for_their_extra_passes():
    assert replace(FULL, extra_passes=4).full_pass(900).max_tokens < FULL.full_pass(900).max_tokens


def test_a_plan_keeps_within_the_disk_and_the_memory():
    for planner in (replace(PROBES, disk_bytes=1e9), replace(PROBES, memory_bytes=2e8)):
        config = planner.early_exit_pass(1e5)
        assert 4000 <= config.labelled_rows < 49_040
        assert planner.fit_cost(config).memory_bytes <= planner.memory_bytes
        assert planner.fit_cost(config).disk_bytes <= planner.disk_bytes


def test_a_part_gets_the_labels_that_its_stated_cost_buys():
    slow = Part("slow", [], lambda data: None, cost=lambda job: PartCost(0.1 * job.train_rows))
    rows = replace(FULL, parts=[slow]).own_model_pass(1000).labelled_rows
    assert rows == pytest.approx(budget.USABLE_FRACTION * 1000 / 0.1, abs=1)


def test_a_fit_takes_longer_with_wider_probes():
    def seconds(width):
        planner = replace(PROBES, model=replace(INFO, width=width, device="cpu"))
        return planner.fit_seconds(PassConfig(3000, 64, 9, False))

    assert seconds(4096) > 3 * seconds(1024) > 6 * seconds(64)


def test_the_fallback_pass_is_short_or_left_out():
    def tokens(seconds, limit=2048, has_scores=False):
        return fallback_tokens(SPEED, np.full(1000, 800), seconds, limit, has_scores)

    assert [tokens(seconds) for seconds in (1e6, 1e5, 5e4)] == [32, 8, 0]
    assert tokens(1e5, has_scores=True) == 0
    assert tokens(1e6, limit=4) == 4


@given(st.floats(0.01, 1e5), st.floats(0, 1e5))
def test_work_ends_before_the_cut_off_and_that_before_the_limit(seconds, spent):
    clock, real = [0.0], budget.now
    budget.now = lambda: clock[0]
    try:
        limit = budget.Budget(seconds, spent)
        clock[0] = limit.left()
        assert clock[0] == 0 or (spent + clock[0] < seconds and not limit.is_cut_off())
        clock[0] = seconds - spent - limit.reserve / 4
        assert limit.is_cut_off()
    finally:
        budget.now = real


def test_timings_tell_the_costs_of_a_row_a_token_and_a_layer_apart():
    true = Speed(0.004, 0.00001, 0.0002)

    def timing(rows, tokens, fraction):
        return Timing(rows, rows * true.seconds(tokens, fraction), rows * tokens, fraction)

    trials = [timing(100, 16, 1), timing(10, 400, 1), timing(200, 16, 0.03), timing(50, 256, 0.03)]
    assert vars(Speed.fit(trials)) == pytest.approx(vars(true))


def test_the_estimate_follows_a_real_slowdown_but_not_a_tail_of_tiny_chunks():
    slowdown = Slowdown(10, 10)
    for _ in range(20):
        slowdown.update(0.001, 0.01)
    assert slowdown.factor < 1.05
    slowdown.update(2.5, 25)
    assert slowdown.factor > 3.3
