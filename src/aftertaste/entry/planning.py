"""The budget, the measured speed, and the arithmetic that turns them into a plan.

`max_tokens` is how much is read of each row. An `allowance` is the tokens that some time buys.
"""

import time
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

CHEAP_READS = (32, 16)
SHORTEST_READ = 8
USABLE_SHARE = 0.92
"""Of an allowance. Speeds and lengths are both estimates."""
WORTHWHILE_ROWS = 400
"""A detector that is fitted on fewer seldom repays the tokens that they cost the test rows."""
SLOWDOWN = 4
"""A step that can't be interrupted may take this many times its estimate, and still fit."""

_RESERVE_SHARE = 0.05
_RESERVE_SECONDS = (8.0, 300.0)
_SECONDS_TO_END = 5.0
_LONGEST_SLICE_SECONDS = 45.0
_OVERHEADS = (8.0, 1000.0)
_CHEAP_SHARE = 0.08
_MOST_SHARE_FOR_INSURANCE = 0.25
_MOST_SHARE_FOR_LABELS = 0.4
_FIT_SECONDS, _FIT_SECONDS_PER_ROW = 2.0, 0.003


def now() -> float:
    """The entry's only clock, so that a test can put another in its place."""
    return time.monotonic()


class Budget:
    """The wall-clock limit. Work is planned to end a reserve before it, and is cut off within that.

    The reserve pays for the last write, for ending the process, and for whatever the host did
    before the first line of ours ran.
    """

    def __init__(self, seconds: float, spent: float = 0.0) -> None:
        self.seconds = seconds
        least, most = _RESERVE_SECONDS
        self.reserve = min(max(_RESERVE_SHARE * seconds, least), most, seconds / 2)
        self._started = now() - spent
        self._stopped = False

    def used(self) -> float:
        return now() - self._started

    def left(self) -> float:
        """Seconds that may still be planned with."""
        return 0.0 if self._stopped else max(self.seconds - self.reserve - self.used(), 0.0)

    def stop(self) -> None:
        self._stopped = True

    def is_cut_off(self, after: float = 0.0) -> bool:
        """Whether work is abandoned by now, or would be `after` more seconds."""
        margin = min(max(self.reserve / 2, _SECONDS_TO_END), 0.9 * self.reserve)
        return self.used() + after >= self.seconds - margin


@dataclass
class Throughput:
    """A moving average of speed. A long measurement halves the weight of those before it.

    A short one displaces little, since a pass ends in slices too small to run efficiently.
    """

    tokens: float = 0.0
    seconds: float = 0.0

    def add(self, tokens: float, seconds: float) -> None:
        kept = 0.5 ** min(2 * seconds / max(self.seconds, 1e-9), 1)
        self.tokens, self.seconds = kept * self.tokens + tokens, kept * self.seconds + seconds

    @property
    def rate(self) -> float:
        """Tokens a second."""
        return max(self.tokens, 1e-6) / max(self.seconds, 1e-9)


@dataclass(frozen=True)
class Timing:
    """How long some rows took."""

    rows: int
    seconds: float
    tokens: int = 0


@dataclass(frozen=True)
class Plan:
    """How much to read of each row, and how many labelled rows come before the test rows."""

    max_tokens: int
    labelled: int


@dataclass(frozen=True)
class Planner:
    """The cost of reading rows of given lengths, counted in tokens, and what it allows."""

    overhead: float = _OVERHEADS[0]
    """What a row costs beside its tokens: parsing, padding and scoring."""

    @classmethod
    def measured(cls, short: Timing, long: Timing) -> "Planner":
        """From a short and a long read. On a fast device, rows cost more than tokens."""
        least, most = _OVERHEADS
        if not (short.rows and long.rows):
            return cls()
        (few, quick), (many, slow) = (
            (each.tokens / each.rows, each.seconds / each.rows) for each in (short, long)
        )
        if many < 2 * few:
            return cls()
        overhead = quick * (many - few) / (slow - quick) - few if slow > quick else most
        # Time that hardly grew over this many tokens says little about many more.
        return cls(max(min(overhead, most, 2 * many), least))

    def costs(self, lengths: np.ndarray, max_tokens: int) -> np.ndarray:
        return np.minimum(lengths, max_tokens) + self.overhead

    def cost(self, lengths: np.ndarray, max_tokens: int) -> float:
        return float(self.costs(lengths, max_tokens).sum())

    def longest_read(self, lengths: np.ndarray, allowance: float, cap: int) -> int:
        """The most tokens, up to `cap`, that can be read of every row; 0 if none can."""
        limits = range(1, cap + 1)
        return bisect_right(limits, USABLE_SHARE * allowance, key=lambda n: self.cost(lengths, n))

    def cheap_read(self, lengths: np.ndarray, allowance: float, cap: int) -> int:
        """The first pass's `max_tokens`. It is insurance that the next pays for again, so is small.

        When it can't be, it takes all the time instead, and is the only pass.
        """
        if self.cost(lengths, SHORTEST_READ) > _MOST_SHARE_FOR_INSURANCE * allowance:
            return min(max(self.longest_read(lengths, allowance, cap), SHORTEST_READ), cap)
        slight = (n for n in CHEAP_READS if self.cost(lengths, n) <= _CHEAP_SHARE * allowance)
        return min(next(slight, SHORTEST_READ), cap)

    def plan(self, test: np.ndarray, labelled: np.ndarray, allowance: float, cap: int) -> Plan:
        """One `max_tokens` for both kinds of row, since a detector knows only the one it saw.

        Labels get about a quarter of the time. If a useful number of them would take much more
        than that, the test rows come first.
        """
        first = labelled[: first_fit_rows(len(test))]
        both = np.concatenate([test, first])
        max_tokens = self.longest_read(both, allowance, cap)
        most = _MOST_SHARE_FOR_LABELS * self.cost(both, max_tokens)
        if max_tokens == cap or self.cost(first, max_tokens) <= most:
            return Plan(max_tokens, len(first) if max_tokens else 0)
        return Plan(self.longest_read(test, allowance, cap), 0)


def first_fit_rows(test_rows: int) -> int:
    return max(WORTHWHILE_ROWS, test_rows // 3)


def rows_within(costs: np.ndarray, limit: float) -> int:
    """How many of the first rows `limit` pays for."""
    return int(np.searchsorted(np.cumsum(costs), limit, side="right"))


def slice_rows(costs: np.ndarray, allowance: float, rate: float) -> int:
    """How many rows to run before the next look at the clock; 0 if not even one is paid for."""
    if costs[0] > allowance:
        return 0
    return max(rows_within(costs, min(allowance / SLOWDOWN, _LONGEST_SLICE_SECONDS * rate)), 1)


def fit_seconds(labelled: int, test: int, text_fit: Timing, last_fit: Timing | None) -> float:
    """The time to fit a detector and score with it. It holds a text classifier, which was timed."""
    guess = _FIT_SECONDS + _FIT_SECONDS_PER_ROW * (labelled + test)
    guess += text_fit.seconds * labelled / text_fit.rows
    return max(guess, 1.25 * last_fit.seconds * labelled / last_fit.rows) if last_fit else guess
