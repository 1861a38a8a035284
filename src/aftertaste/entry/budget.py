"""The wall-clock budget of a run."""

import time

import numpy as np

USABLE_FRACTION = 0.92
"""The fraction of a time allowance to plan with, since speeds and file lengths are estimates."""

_RESERVE_FRACTION = 0.05
_MIN_RESERVE_SECONDS, _MAX_RESERVE_SECONDS = 8.0, 300.0
_SECONDS_TO_EXIT = 5.0


def now() -> float:
    """Return the time in seconds. This is the entry's only clock, so tests can replace it."""
    return time.monotonic()


class Budget:
    """A time limit. Work is planned to end a reserve before it, and is cut off within the reserve.

    The reserve pays for the last write, for exiting, and for whatever the host did before the run.
    """

    def __init__(self, seconds: float, spent: float = 0.0) -> None:
        self.seconds = seconds
        reserve = max(_RESERVE_FRACTION * seconds, _MIN_RESERVE_SECONDS)
        self.reserve = min(reserve, _MAX_RESERVE_SECONDS, seconds / 2)
        self._started = now() - spent
        self._stopped = False

    def used(self) -> float:
        """Return the seconds since the budget began."""
        return now() - self._started

    def left(self) -> float:
        """Return the seconds that are left for work, without the reserve."""
        return 0.0 if self._stopped else max(self.seconds - self.reserve - self.used(), 0.0)

    def stop(self) -> None:
        """Leave no more time for work, as after Ctrl-C."""
        self._stopped = True

    def is_cut_off(self) -> bool:
        """Return whether it is time to abandon a step that is still running."""
        margin = min(max(self.reserve / 2, _SECONDS_TO_EXIT), 0.9 * self.reserve)
        return self.used() >= self.seconds - margin


def rows_within(costs: np.ndarray, limit: float) -> int:
    """Return how many of the first rows can be paid for, given the cost of each."""
    return int(np.searchsorted(np.cumsum(costs), limit, side="right"))
