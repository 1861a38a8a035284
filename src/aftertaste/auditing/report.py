"""`report.html`: one file, with nothing to fetch.

Names and source text reach the page as JSON and are shown through `textContent` alone. The page's
content security policy lets only its own script and style run, should that ever go wrong.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from aftertaste.auditing.inference import Inference
from aftertaste.auditing.samples import TokenFile
from aftertaste.auditing.summary import Summary, VerdictRow, percent, percent_down
from aftertaste.display import counted
from aftertaste.outputs import whole_file

SHOWN_IN_FULL = 50
"""The strongest files get `LONGEST_SOURCE` characters; the others share `SOURCE_BUDGET`."""
LONGEST_SOURCE = 50_000
SOURCE_BUDGET = 4_000_000
SHORTEST_SOURCE = 400
NEUTRAL = 2
"""Shades run from 0 (against membership) to 5 (strongly for it)."""
_SHADE_QUANTILES = (0.4, 0.7, 0.9)
_CONTROLS_FOR_THE_SCALE = 200
_CHART_WIDTH, _CHART_HEIGHT = 440, 130


class Excerpt(TypedDict):
    """A file's text, or a part of it, as runs of characters that have one shade."""

    runs: list[str]
    shades: str
    """A digit for each run."""
    line: int
    whole: bool


@dataclass(frozen=True)
class Histogram:
    """The geometry of a histogram, which the template draws as SVG."""

    outlines: dict[str, str]
    """For each series, the points of a polygon."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def write_report(
    path: Path,
    summary: Summary,
    rows: list[VerdictRow],
    result: Inference,
    token_file: TokenFile,
) -> None:
    script, style = _asset("report.js"), _asset("report.css")
    strongest = np.lexsort((-result.adjusted[: len(rows)], result.p[: len(rows)])).tolist()
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "data": _data,
        "counted": counted,
        "percent": percent,
        "percent_down": percent_down,
    }
    page = environment.from_string(_asset("report.html")).generate(
        summary=summary,
        record=json.dumps(summary, indent=2, default=str),
        rows=[_cells(rows[row]) for row in strongest],
        sources=_sources([row for row in strongest if result.flagged[row]], result, token_file),
        scores=_score_histogram(
            result.adjusted[result.tested], result.adjusted[result.calibrating]
        ),
        p_values=_p_value_histogram(result.p[result.tested]),
        script=Markup(script),
        style=Markup(style),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
    )
    with (
        whole_file(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream,
    ):
        stream.writelines(page)


def _sources(flagged: list[int], result: Inference, token_file: TokenFile) -> Iterator[Excerpt]:
    controls = np.flatnonzero(result.calibrating)
    sample = controls[:: len(controls) // _CONTROLS_FOR_THE_SCALE + 1]
    edges = shade_edges(token_file.tokens(row)["score"] for row in sample)
    share = min(max(SOURCE_BUDGET // max(len(flagged), 1), SHORTEST_SOURCE), LONGEST_SOURCE)
    for place, row in enumerate(flagged):
        most = LONGEST_SOURCE if place < SHOWN_IN_FULL else share
        yield excerpt(token_file.text(row), token_file.tokens(row), edges, most)


def shade_edges(token_scores: Iterable[np.ndarray]) -> np.ndarray:
    """Take the scale from the controls' tokens, so that it suits any formula and any model."""
    values = np.concatenate(list(token_scores))
    values = values[np.isfinite(values)]
    against, towards = -values[values < 0], values[values > 0]
    fallback = np.abs(values[values != 0]) if values.any() else np.ones(1)
    low = np.quantile(against if len(against) else fallback, _SHADE_QUANTILES[1:])
    high = np.quantile(towards if len(towards) else fallback, _SHADE_QUANTILES)
    return np.append(-low[::-1], high)


def excerpt(text: str, tokens: np.ndarray, edges: np.ndarray, most: int) -> Excerpt:
    """The whole text, or else the `most` characters that speak most for membership.

    The runs are cut here, because Python and JavaScript count characters differently.
    """
    shades = np.full(len(text), NEUTRAL, np.int8)
    levels = edges.searchsorted(np.nan_to_num(tokens["score"]))
    # The first token is not predicted, and a character's bytes may be spread over several tokens.
    owners = tokens["end"].searchsorted(np.arange(len(text)), "right")
    scored = (owners < len(tokens)) & (np.arange(len(text)) >= tokens["start"][0])
    shades[scored] = levels[owners[scored]]
    start = 0
    if len(text) > most:
        sums = np.append(0, np.cumsum(shades))
        best = int((sums[most:] - sums[:-most]).argmax())
        line_start = text.rfind("\n", 0, best) + 1
        start = line_start if best - line_start < most // 4 else best
    shown = shades[start : start + most]
    cuts = np.flatnonzero(np.diff(shown, prepend=-1, append=-1))
    places = (start + cuts).tolist()
    return {
        "runs": [text[a:b] for a, b in pairwise(places)],
        "shades": (shown[cuts[:-1]] + ord("0")).tobytes().decode(),
        "line": text.count("\n", 0, start) + 1,
        "whole": len(text) <= most,
    }


def _score_histogram(suspects: np.ndarray, controls: np.ndarray) -> Histogram:
    """The end bins take the few files that lie further out."""
    ends = np.array([np.quantile(scores, [0.01, 0.99]) for scores in (suspects, controls)])
    low, high = ends.min(), ends.max()
    edges = np.linspace(*((low, high) if high > low else (low - 1, low + 1)), 31)
    shares = {"controls": _shares(controls, edges), "suspects": _shares(suspects, edges)}
    return _histogram(shares, edges)


def _p_value_histogram(p: np.ndarray) -> Histogram:
    edges = np.linspace(0, 1, 21)
    # A p-value on an edge belongs to the bin below it.
    return _histogram({"controls": np.full(20, 0.05), "suspects": _shares(p - 1e-9, edges)}, edges)


def _shares(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)


def _histogram(shares: dict[str, np.ndarray], edges: np.ndarray) -> Histogram:
    top = 1.08 * max(share.max() for share in shares.values())
    xs = np.repeat(np.linspace(0, _CHART_WIDTH, len(edges)), 2)
    outlines = {}
    for name, share in shares.items():
        ys = _CHART_HEIGHT * (1 - np.pad(np.repeat(share, 2), 1) / top)
        outlines[name] = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    low, high = edges[0], edges[-1]
    x_ticks = [(_CHART_WIDTH * (v - low) / (high - low), f"{v:g}") for v in _ticks(low, high, 6)]
    y_ticks = [(_CHART_HEIGHT * (1 - v / top), f"{100 * v:g}%") for v in _ticks(0, top, 4)]
    return Histogram(outlines, x_ticks, y_ticks)


def _ticks(low: float, high: float, most: int) -> list[float]:
    values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    return values[(values >= low) & (values <= high)].tolist()


def _data(value: Any) -> Markup:
    """JSON for a script element, which nothing can end early once it holds no `<`."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))


def _cells(row: VerdictRow) -> list[object]:
    """The table's columns, in the order that the page's script expects."""
    numbers = row["q_value"], row["p_value"], row["adjusted_score"]
    short = (None if value is None else float(f"{value:.5g}") for value in numbers)
    return [row["sample_id"], row["verdict"], *short, row["language"], row["tokens"], row["status"]]


def _asset(name: str) -> str:
    return files("aftertaste.auditing").joinpath("page").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
