"""A progress bar with the time left. It is silent unless a caller turns it on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

SECONDS_BETWEEN_LOG_LINES = 30


@contextmanager
def progress_bar(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A log, which can't redraw, gets plain lines."""
    console = Console(stderr=True)
    if not shown:
        yield lambda _: None
    elif not console.is_terminal:
        yield _line_reporter(console, title, total)
    else:
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console, speed_estimate_period=600) as bar:
            task = bar.add_task(title, total=total)
            yield lambda steps: bar.advance(task, steps)


class ExtraPassProgress:
    """Counts files for a bar when attacks run the model again after the pass that they share.

    A file's shared pass is one part in `passes` of it. The rest follows the tokens of the extra
    passes, which are made for a batch of files at a time.
    """

    def __init__(self, advance: Callable[[int], None], passes: float) -> None:
        self._advance, self._first_share = advance, 1 / passes
        self._traced = self._finished = self._shown = self._in_batch = 0
        self._expected = self._run = 0.0

    def traced(self, files: int) -> None:
        """The shared pass has finished so many more files."""
        self._traced += files
        self._show()

    def handed_over(self, extra_tokens: float) -> None:
        """The attacks get one more file. If they have run since the last, that batch is done."""
        if self._run:
            self.finish_batch()
        self._in_batch += 1
        self._expected += extra_tokens

    def ran(self, tokens: int) -> None:
        self._run += tokens
        self._show()

    def finish_batch(self) -> None:
        self._finished += self._in_batch
        self._in_batch, self._expected, self._run = 0, 0.0, 0.0
        self._show()

    def _show(self) -> None:
        extra = self._finished + self._in_batch * min(self._run / max(self._expected, 1), 1)
        done = int(extra + self._first_share * (self._traced - extra))
        self._advance(done - self._shown)
        self._shown = done


def _line_reporter(console: Console, title: str, total: int | None) -> Callable[[int], None]:
    started = reported = time.monotonic()
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, reported
        done += steps
        now = time.monotonic()
        if done and now - reported >= SECONDS_BETWEEN_LOG_LINES:
            reported = now
            line = f"{title}: {done}"
            if total:
                left = timedelta(seconds=round((now - started) * max(total - done, 0) / done))
                line += f"/{total}, {left} left"
            console.print(line, highlight=False, markup=False)

    return advance
