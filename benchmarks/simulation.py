"""What the entry would read at the competition's size: python -m benchmarks.simulation

Calculated, not measured: the entry's own budget and planner run on a clock that is charged for each
step at the speeds assumed here.
"""

from dataclasses import asdict, dataclass
from itertools import product
from unittest.mock import patch

import numpy as np

from aftertaste.detectors.parts import default_parts
from aftertaste.detectors.parts.finetune import FINETUNE
from aftertaste.entry import budget as timing
from aftertaste.entry import planning
from aftertaste.entry.speed import Speed
from aftertaste.entry.stages.labels import affordable_text_rows
from aftertaste.entry.timed_tracer import trial_seconds
from aftertaste.tracing import ModelInfo
from aftertaste.tracing.options import DEFAULT_MAX_TOKENS
from benchmarks.places import save_result

LABELLED, TEST_ROWS, HOURS = 49_040, (5000, 25_000), (1, 2, 9)


@dataclass(frozen=True)
class Assumed:
    mean_tokens: int = 730
    """Entrants' figure. The lengths are log-normal, with σ = 1."""
    flops_of_a_t4: float = 15e12
    seconds_per_row: float = 0.004
    seconds_per_token: float = 2e-5
    text_seconds_per_row: float = 0.002
    loading_seconds_per_billion: float = 40
    fit_slowdown: float = 1.5
    """A fit takes this many times the planner's estimate."""
    free_memory: float = 24e9
    free_disk: float = 20e9


@dataclass(frozen=True)
class Model:
    depth: int
    width: int
    block_weights: float
    cards_at_work: int
    """A model that is spread over both cards keeps one busy at a time."""

    @property
    def info(self):
        shape = self.depth, self.width, 49_152, None, int(self.block_weights)
        return ModelInfo("", None, "", *shape, "float16", "cuda", "", "")

    @property
    def weights(self):
        return self.block_weights + self.width * self.info.vocabulary


MODELS = {"3B": Model(30, 3072, 2.88e9, 2), "7B": Model(32, 4608, 6.95e9, 1)}
ASSUMED = Assumed()


def speed_of(model):
    arithmetic = 2 * model.weights / (model.cards_at_work * ASSUMED.flops_of_a_t4)
    return Speed(ASSUMED.seconds_per_row, ASSUMED.seconds_per_token, arithmetic)


def simulate(model, test_rows, hours):
    """Follow the stages from the text classifier to the main pass, and return what was planned."""
    drawn = np.random.default_rng(0).lognormal(-0.5, 1, LABELLED + test_rows)
    labelled, test = np.split(ASSUMED.mean_tokens * drawn + 1, [LABELLED])
    clock, speed, costs = [0.0], speed_of(model), []

    def planner_for(parts):
        memory = planning.MEMORY_SHARE * ASSUMED.free_memory
        disk = planning.DISK_SHARE * ASSUMED.free_disk
        limit = DEFAULT_MAX_TOKENS
        return planning.Planner(model.info, speed, limit, test, labelled, parts, memory, disk)

    def run(planner, config, slowdown=ASSUMED.fit_slowdown):
        costs.append(planner.fit_cost(config))
        clock[0] += planner.pass_seconds(config) + slowdown * costs[-1].seconds
        return asdict(config)

    with patch.object(timing, "now", lambda: clock[0]):
        budget = timing.Budget(3600 * hours)
        text_rows = min(affordable_text_rows(ASSUMED.text_seconds_per_row, budget), LABELLED)
        clock[0] += (text_rows + test_rows) * ASSUMED.text_seconds_per_row
        clock[0] += ASSUMED.loading_seconds_per_billion * model.weights / 1e9
        clock[0] += 4 * trial_seconds(budget)
        if tokens := planning.fallback_tokens(speed, test, budget.left(), DEFAULT_MAX_TOKENS, True):
            clock[0] += speed.seconds(np.minimum(test, tokens)).sum()
        full, early_exit = planner_for(default_parts()), None
        share = planning.OWN_MODEL_SHARE
        if not full.is_affordable(full.largest_pass(), (1 - share) * budget.left()):
            probes = planner_for([part for part in default_parts() if not part.needs_head])
            early_exit = run(
                probes, probes.early_exit_pass(planning.EARLY_EXIT_SHARE * budget.left())
            )
            full = planner_for([part for part in default_parts() if part.needs_head])
        config = (tuning := planner_for([FINETUNE])).fine_tuning_pass(share * budget.left())
        # It stops at its deadline, so it can't overrun its estimate by much.
        finetune = config and run(tuning, config, 1.0)
        return {
            "early_exit": early_exit,
            "finetune": finetune,
            "full": run(full, full.full_pass(budget.left())),
            "text_rows": text_rows,
            "minutes": float(budget.used() / 60),
            "memory_gb": max(cost.memory_bytes for cost in costs) / 1e9,
            "disk_gb": max(cost.disk_bytes for cost in costs) / 1e9,
        }


def cases():
    return [
        {"model": name, "depth": MODELS[name].depth, "test_rows": rows, "hours": hours}
        | simulate(MODELS[name], rows, hours)
        for name, rows, hours in product(MODELS, TEST_ROWS, HOURS)
    ]


if __name__ == "__main__":
    found = cases()
    rates = {name: 1 / (speed_of(m).seconds(1e6) / 1e6) for name, m in MODELS.items()}
    save_result("simulation", assumed=asdict(ASSUMED), tokens_a_second=rates, cases=found)
    print(rates, *found, sep="\n")
    if any(case["minutes"] > 60 * case["hours"] for case in found):
        raise SystemExit("A plan is over its budget.")
