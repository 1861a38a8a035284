"""Small histograms as SVG, for the audit's report and for notebooks."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup, escape

from aftertaste.render.display import printable

_WIDTH, _HEIGHT = 440, 130
# Legible on light and on dark. A page's style sheet overrides them.
_GREY, _BLUE, _ORANGE = "#80868d", "#3d8bd0", "#e0641a"


@dataclass(frozen=True)
class Histogram:
    """One or two series over the same even bins. The first is blue, the second orange."""

    shares: Mapping[str, np.ndarray]
    """For each series, by its CSS class: the share of it in each bin."""
    edges: np.ndarray
    axis: str

    @classmethod
    def of(cls, series: Mapping[str, np.ndarray], axis: str) -> "Histogram":
        """The end bins take the few values that lie further out."""
        ends = np.array([np.quantile(values, [0.01, 0.99]) for values in series.values()])
        low, high = ends.min(), ends.max()
        edges = np.linspace(*((low, high) if high > low else (low - 1, low + 1)), 31)
        return cls({name: binned(values, edges) for name, values in series.items()}, edges, axis)

    def svg(self) -> Markup:
        return Markup(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-40 -6 494 172" role="img" '
            f'aria-label="{self._description}" font-family="sans-serif" font-size="12" '
            f'fill="{_GREY}">{"".join(self._elements())}</svg>'
        )

    def html_image(self) -> str:
        """As an embedded image, since notebook viewers drop inline SVG."""
        source = "data:image/svg+xml;base64," + base64.b64encode(self.svg().encode()).decode()
        return f'<img src="{source}" alt="{self._description}" width="{_WIDTH}"/>'

    @property
    def _description(self) -> Markup:
        return escape(f"Histogram: {printable(self.axis)}")

    def _elements(self) -> Iterator[str]:
        top = 1.08 * max(share.max() for share in self.shares.values())
        for share in ticks(0, top, 4):
            y = _HEIGHT * (1 - share / top)
            yield f'<line x1="0" x2="{_WIDTH}" y1="{y:.1f}" y2="{y:.1f}" stroke="{_GREY}44"/>'
            yield svg_text(-6, y + 4, f"{100 * share:g}%", "end")
        xs = np.repeat(np.linspace(0, _WIDTH, len(self.edges)), 2)
        for (name, shares), colour in zip(self.shares.items(), (_BLUE, _ORANGE), strict=False):
            ys = _HEIGHT * (1 - np.pad(np.repeat(shares, 2), 1) / top)
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
            paint = f'fill="{colour}" fill-opacity=".25" stroke="{colour}"'
            yield f'<polygon class="{name}" points="{points}" {paint}/>'
        low, high = self.edges[0], self.edges[-1]
        for value in ticks(low, high, 6):
            yield svg_text(_WIDTH * (value - low) / (high - low), _HEIGHT + 15, f"{value:g}")
        yield svg_text(_WIDTH / 2, _HEIGHT + 32, self.axis)


def binned(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of the values in each bin."""
    return np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)


def svg_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(printable(text))}</text>'


def ticks(low: float, high: float, most: int) -> list[float]:
    from matplotlib.ticker import MaxNLocator  # Slow to import, and most runs draw nothing.

    values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    return values[(values >= low) & (values <= high)].tolist()
