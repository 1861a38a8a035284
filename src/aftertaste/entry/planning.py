"""How many labelled rows, tokens and layers each forward pass gets.

The rule has two steps. Each kind of part gets a fixed share of the time that is left. Its pass then
starts small and grows in a fixed order, one dimension at a time, as far as that share pays for.
The shares and the orders are rules of thumb: on the competition's data, entrants report that probes
gain most from labels, then from tokens, and least from layers.
"""

import math
import shutil
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from aftertaste.detectors import Part, PartCost, Workload
from aftertaste.detectors.cost import pass_fraction
from aftertaste.detectors.fitting import needs_of, usable_parts
from aftertaste.entry.budget import USABLE_FRACTION
from aftertaste.entry.speed import Speed
from aftertaste.tracing import ModelInfo, Needs

# Shares of the time that is left when the stage starts. The full pass gets all that remains.
TEXT_SHARE = 0.25
EARLY_EXIT_SHARE = 0.6
OWN_MODEL_SHARE = 0.5
"""For all the parts that run a model of their own, which split it evenly."""
MEMORY_SHARE = 0.3
"""The share of free RAM that a fit may take. Traces that are kept for attacks get as much again."""
DISK_SHARE = 0.7

MIN_TOKENS = 8
MIN_LABELLED_ROWS = 200
"""A fit on fewer rows seldom makes up for the tokens that it costs the test rows."""
MAX_ATTACK_TRIAL_ROWS = 2000
MIN_ROWS_TO_FINE_TUNE = 40_000
"""Fine-tuning needs time for this many labelled rows, or for all. Fewer are unlikely to pay."""

_FALLBACK_TOKENS = (32, 16, MIN_TOKENS)
# Nothing can make up for an overrun of the last fit, so it gets this multiple of its estimate.
_LAST_FIT_MARGIN = 2.0


@dataclass(frozen=True)
class PassConfig:
    """A forward pass, which runs first on some labelled rows and then on every test row."""

    labelled_rows: int
    max_tokens: int
    num_layers: int
    head: bool


@dataclass(frozen=True)
class Planner:
    """Sizes one forward pass for some parts, from the model's measured speed and their costs."""

    model: ModelInfo
    speed: Speed
    max_tokens: int
    test_lengths: np.ndarray
    labelled_lengths: np.ndarray
    parts: Sequence[Part]
    memory_bytes: float
    disk_bytes: float
    extra_passes: float = 0.0
    """How many more forward passes the user's attacks need for each row."""

    def largest_pass(self) -> PassConfig:
        """Return the full pass over every labelled row, with no cut in tokens."""
        return PassConfig(len(self.labelled_lengths), self.max_tokens, self.model.depth, head=True)

    def early_exit_pass(self, seconds: float) -> PassConfig | None:
        """Plan the pass for the probes, or return None if even the smallest takes too long."""
        start = PassConfig(self._min_rows, min(16, self.max_tokens), num_layers=1, head=False)
        order = [
            ("labelled_rows", 4000),
            ("max_tokens", 128),
            ("labelled_rows", math.inf),
            ("max_tokens", 512),
            ("num_layers", math.ceil(self.model.depth / 4)),
            ("max_tokens", math.inf),
            ("num_layers", math.inf),
        ]
        return self._grow(start, order, seconds)

    def full_pass(self, seconds: float, labels_first: bool = False) -> PassConfig | None:
        """Plan the pass through the LM head, or return None if even the smallest takes too long.

        It may get no labelled rows, since the label-free score needs none. `labels_first` gives it
        some before any tokens, for signals that are useless without them.
        """
        start = PassConfig(0, min(MIN_TOKENS, self.max_tokens), self.model.depth, head=True)
        order = [
            ("labelled_rows", MIN_LABELLED_ROWS if labels_first else 0),
            ("max_tokens", 128),
            ("labelled_rows", 1000),
            ("max_tokens", 512),
            ("labelled_rows", 4000),
            ("max_tokens", math.inf),
            ("labelled_rows", math.inf),
        ]
        return self._grow(start, order, seconds)

    def own_model_pass(self, seconds: float) -> PassConfig | None:
        """Plan for a part that runs its own model: first its labelled rows, then its tokens."""
        head = any(part.needs_head for part in self.parts)
        start = PassConfig(self._min_rows, min(128, self.max_tokens), self.model.depth, head)
        return self._grow(start, [("labelled_rows", math.inf), ("max_tokens", 512)], seconds)

    def fine_tuning_pass(self, seconds: float) -> PassConfig | None:
        """Plan like `own_model_pass`, or return None if that would buy too few labelled rows."""
        config = self.own_model_pass(seconds)
        wanted = min(MIN_ROWS_TO_FINE_TUNE, len(self.labelled_lengths))
        return config if config and config.labelled_rows >= wanted else None

    def is_affordable(self, config: PassConfig, seconds: float) -> bool:
        """Return whether the pass and its fits stay within `seconds`, the memory and the disk."""
        cost = self.fit_cost(config)
        return (
            self.pass_seconds(config) + self.fit_seconds(config) <= USABLE_FRACTION * seconds
            and cost.memory_bytes <= self.memory_bytes
            and cost.disk_bytes <= self.disk_bytes
        )

    def needs(self, config: PassConfig) -> Needs:
        """Return what the pass must compute for the parts that suit its number of labels."""
        parts = usable_parts(self.parts, config.labelled_rows)
        return Needs.of([Needs(head=config.head), needs_of(parts, config.num_layers)])

    def pass_seconds(self, config: PassConfig) -> float:
        """Estimate the time of the pass over the labelled and the test rows, attacks included."""
        if not (fraction := pass_fraction(self.model, self.needs(config))):
            return 0.0
        labelled, test = (
            self.speed.seconds(np.minimum(lengths, config.max_tokens), fraction)
            for lengths in (self.labelled_lengths[: config.labelled_rows], self.test_lengths)
        )
        attacks = self.extra_passes * (labelled[:MAX_ATTACK_TRIAL_ROWS].sum() + test.sum())
        return float(labelled.sum() + test.sum() + attacks)

    def fit_seconds(self, config: PassConfig) -> float:
        """Return the time to set aside for fitting the parts and for scoring with them."""
        return self.fit_cost(config).seconds * (_LAST_FIT_MARGIN if config.head else 1.0)

    def fit_cost(self, config: PassConfig, with_scoring: bool = True) -> PartCost:
        """Add up the costs that the parts state for themselves."""
        rows, test_rows = config.labelled_rows, len(self.test_lengths) if with_scoring else 0
        weights = self.model.block_weights + self.model.width * self.model.vocabulary
        flops = 2 * weights / (self.speed.per_token + self.speed.per_token_in_model)
        job = Workload(self.model, config.num_layers, config.max_tokens, rows, test_rows, flops)
        costs = [part.cost(job) for part in usable_parts(self.parts, rows)] if rows else []
        return PartCost(
            sum(cost.seconds for cost in costs),
            sum(cost.memory_bytes for cost in costs),
            sum(cost.disk_bytes for cost in costs),
        )

    @property
    def _min_rows(self) -> int:
        return min(MIN_LABELLED_ROWS, len(self.labelled_lengths))

    def _grow(
        self, config: PassConfig, order: Sequence[tuple[str, float]], seconds: float
    ) -> PassConfig | None:
        """Raise each dimension in `order` towards its target, as far as `seconds` pay for."""
        if not self.is_affordable(config, seconds):
            return None
        for dimension, target in order:
            limit = int(min(target, getattr(self.largest_pass(), dimension)))
            config = self._raise(config, dimension, limit, seconds)
            if config.labelled_rows < self._min_rows:
                config = replace(config, labelled_rows=0)
        return config

    def _raise(self, config: PassConfig, dimension: str, limit: int, seconds: float) -> PassConfig:
        def with_value(value: int) -> PassConfig:
            return replace(config, **{dimension: value})  # type: ignore[arg-type]

        values = range(getattr(config, dimension) + 1, limit + 1)
        count = bisect_right(
            values, 0, key=lambda v: not self.is_affordable(with_value(v), seconds)
        )
        return with_value(values[count - 1]) if count else config


def affordable_tokens(speed: Speed, lengths: np.ndarray, seconds: float, limit: int) -> int:
    """Return the largest `max_tokens`, up to `limit`, at which a full pass fits in `seconds`."""

    def cost(max_tokens: int) -> float:
        return speed.seconds(np.minimum(lengths, max_tokens)).sum()

    return bisect_right(range(1, limit + 1), USABLE_FRACTION * seconds, key=cost)


def fallback_tokens(
    speed: Speed, lengths: np.ndarray, seconds: float, limit: int, has_scores: bool
) -> int:
    """Return `max_tokens` for the fallback pass, or 0 to skip it.

    The main pass recomputes these tokens, so the fallback gets only 3% of the time. If the rows
    have no score yet, it gets 8%, or up to 25% to reach `MIN_TOKENS`.
    """
    tokens = affordable_tokens(speed, lengths, (0.03 if has_scores else 0.08) * seconds, limit)
    if not has_scores and affordable_tokens(speed, lengths, 0.25 * seconds, limit) >= MIN_TOKENS:
        tokens = max(tokens, MIN_TOKENS)
    return next((min(n, limit) for n in _FALLBACK_TOKENS if min(n, limit) <= tokens), 0)


def usable_memory() -> float:
    """Return `MEMORY_SHARE` of the free RAM, in bytes. A container's own limit counts too."""
    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int((Path("/sys/fs/cgroup") / name).read_text()))
    return MEMORY_SHARE * min(limits)


def usable_disk() -> float:
    """Return `DISK_SHARE` of the free space in the temporary folder, in bytes."""
    return DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free
