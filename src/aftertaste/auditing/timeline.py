"""Score against date, as SVG. What training raised should end at the model's cutoff."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
from markupsafe import Markup

from aftertaste.auditing.cutoff import Dates
from aftertaste.auditing.inference import Inference
from aftertaste.auditing.units import file_of
from aftertaste.render.histogram import svg_text, ticks

_WIDTH, _HEIGHT = 920, 170
_MOST_POINTS = 2000
_DAY = 86_400
# Git accepts dates that `datetime` doesn't.
_LATEST = datetime(2200, 1, 1, tzinfo=timezone.utc).timestamp()


@dataclass(frozen=True)
class Timeline:
    """Some of the suspects and controls, each with its time in seconds since 1970."""

    times: np.ndarray
    scores: np.ndarray
    suspect: np.ndarray
    cutoff: float | None

    @classmethod
    def of(
        cls, result: Inference, dates: Mapping[str, Dates], cutoff: str | None
    ) -> "Timeline | None":
        """None unless the files have more than one date."""
        samples, points = result.samples, []
        moment = None if cutoff is None else datetime.fromisoformat(cutoff).timestamp()
        for row in samples.shuffled(result.tested | result.selection.controls):
            if known := dates.get(file_of(samples.ids[row])):
                # A function that was added to an old file is no later than the file's last change.
                added = not samples.suspect[row] and moment is not None and known.first <= moment
                time = known.last if added else known.first
                points += [(time, row)] if 0 < time < _LATEST else []
        if not points:
            return None
        times, rows = np.array(points[:: len(points) // _MOST_POINTS + 1]).T
        if np.ptp(times) < _DAY:
            return None
        return cls(times, result.adjusted[rows], samples.suspect[rows], moment)

    def svg(self) -> Markup:
        return Markup(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-50 -16 1010 212" role="img" '
            f'aria-label="Score against date">{"".join(self._elements())}</svg>'
        )

    def _elements(self) -> Iterator[str]:
        first, last = self.times.min(), self.times.max()
        low, high = np.quantile(self.scores, [0.005, 0.995]) + np.array([-0.1, 0.1])

        def place(time: float, score: float) -> tuple[float, float]:
            height = np.clip((high - score) / (high - low), 0, 1)
            return _WIDTH * (time - first) / (last - first), _HEIGHT * height

        for score in ticks(low, high, 5):
            y = place(first, score)[1]
            yield f'<line x1="0" x2="{_WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>'
            yield svg_text(-10, y + 4, f"{score:g}", "end")
        for time in np.linspace(first, last, 6):
            day = datetime.fromtimestamp(time, timezone.utc).date()
            yield svg_text(place(time, low)[0], _HEIGHT + 18, day.isoformat())
        if self.cutoff is not None and first <= self.cutoff <= last:
            x = place(self.cutoff, low)[0]
            yield f'<line class="cutoff" x1="{x:.1f}" x2="{x:.1f}" y1="0" y2="{_HEIGHT}"/>'
            yield svg_text(x, -5, "cutoff")
        for time, score, suspect in zip(self.times, self.scores, self.suspect, strict=True):
            (x, y), side = place(time, score), "suspects" if suspect else "controls"
            yield f'<circle class="{side}" cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>'
