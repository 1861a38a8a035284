"""The report's charts: histograms of the scores and the p-values, and score against date."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

import numpy as np

from aftertaste.auditing.evidence.inference import Inference
from aftertaste.auditing.inputs.cutoff import Dates
from aftertaste.render.charts import BLUE, GREY, ORANGE, Histogram, bin_shares, chart_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 2000
_DAY = 86_400
# Git accepts dates that `datetime` doesn't.
_LATEST = datetime(2200, 1, 1, tzinfo=timezone.utc).timestamp()


def score_histogram(inference: Inference) -> Histogram:
    series = [inference.adjusted[mask] for mask in (inference.calibrating, inference.tested)]
    return Histogram.from_values(series, "adjusted score")


def p_value_histogram(inference: Inference) -> Histogram:
    """Return the histogram of the suspects' p-values, over that of uniform ones."""
    edges = np.linspace(0, 1, 21)
    # A p-value on an edge belongs to the bin below it.
    suspects = bin_shares(inference.p[inference.tested] - 1e-9, edges)
    return Histogram([np.full(20, 0.05), suspects], edges, "p-value")


@dataclass(frozen=True)
class Timeline:
    """A scatter plot of score against commit date. Training should show as a step at the cutoff."""

    times: np.ndarray
    """In seconds since 1970, like `cutoff`."""
    scores: np.ndarray
    suspect: np.ndarray
    cutoff: float | None

    def html_image(self) -> str:
        return chart_image(self._draw, "Score against date", width=1000, height=210)

    def _draw(self, axes: "Axes") -> None:
        low, high = np.quantile(self.scores, [0.005, 0.995]) + np.array([-0.1, 0.1])
        colours = np.where(self.suspect, ORANGE, BLUE)
        axes.scatter(self.times, self.scores.clip(low, high), 16, colours, alpha=0.6, linewidths=0)
        first, last = self.times.min(), self.times.max()
        ticks = np.linspace(first, last, 6)
        days = [datetime.fromtimestamp(tick, timezone.utc).date().isoformat() for tick in ticks]
        axes.set_xticks(ticks, days)
        if self.cutoff is not None and first <= self.cutoff <= last:
            axes.axvline(self.cutoff, color=GREY, linestyle="--", linewidth=1)
            axes.text(
                self.cutoff, 1.02, "cutoff", ha="center", transform=axes.get_xaxis_transform()
            )


def timeline(
    inference: Inference, dates: Mapping[str, Dates], cutoff: str | None
) -> Timeline | None:
    """Return the timeline of the samples, or None unless their dates span a day or more."""
    samples, points = inference.samples, []
    moment = None if cutoff is None else datetime.fromisoformat(cutoff).timestamp()
    for row in samples.shuffled(inference.tested | inference.selection.controls):
        if known := dates.get(samples.files[row]):
            # A function that was added to an old file is dated by that file's last change.
            added = not samples.suspect[row] and moment is not None and known.first <= moment
            if 0 < (time := known.last if added else known.first) < _LATEST:
                points.append((time, row))
    if not points:
        return None
    times, rows = np.array(points[:: len(points) // _MAX_POINTS + 1]).T
    if np.ptp(times) < _DAY:
        return None
    return Timeline(times, inference.adjusted[rows], samples.suspect[rows], moment)
