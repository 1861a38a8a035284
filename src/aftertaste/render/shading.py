"""Highlighting of source code by each token's evidence of membership."""

import html
from collections.abc import Iterable
from itertools import pairwise
from typing import TypedDict

import numpy as np

from aftertaste.render.notebook import html_note
from aftertaste.render.text import printable_source

COLOURS = ("#3d8bd066", "#3d8bd02b", "transparent", "#f2711c26", "#f2711c5c", "#f2711ca3")
"""The colour of each shade, from 0 (evidence against membership) to 5 (strong evidence for it)."""
NEUTRAL = 2
TOKEN = np.dtype([("start", "i4"), ("end", "i4"), ("score", "f4")])
_SHADE_QUANTILES = (0.4, 0.7, 0.9)
_SOURCE_STYLE = (
    "font-family:monospace;line-height:1.4;white-space:pre-wrap;tab-size:4;"
    "max-height:480px;overflow:auto;margin:4px 0 12px"
)


class Excerpt(TypedDict):
    """A file's text, or a part of it, split into runs of characters that have the same shade."""

    runs: list[str]
    shades: str
    """A digit for each run, which is its index in `COLOURS`."""
    line: int
    """The number of the line on which the excerpt starts."""
    whole: bool
    """Whether the excerpt is the whole text."""


def scored_tokens(offsets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Pack each token's offsets and score into an array of `TOKEN` records."""
    return np.rec.fromarrays([*offsets.T, scores], dtype=TOKEN)


def shade_edges(token_scores: Iterable[np.ndarray]) -> np.ndarray:
    """Return the score thresholds between the shades.

    They are quantiles of real tokens' scores, so that they suit any formula and any model.
    """
    values = np.concatenate(list(token_scores))
    values = values[np.isfinite(values)]
    against, towards = -values[values < 0], values[values > 0]
    fallback = np.abs(values[values != 0]) if values.any() else np.ones(1)
    low = np.quantile(against if len(against) else fallback, _SHADE_QUANTILES[1:])
    high = np.quantile(towards if len(towards) else fallback, _SHADE_QUANTILES)
    return np.append(-low[::-1], high)


def excerpt(text: str, tokens: np.ndarray, edges: np.ndarray, most: int) -> Excerpt:
    """Shade the text, or if it is longer than `most` characters, the part with the most evidence.

    The text is split into runs here rather than in the report's script, because Python and
    JavaScript count characters differently.
    """
    shades = np.full(len(text), NEUTRAL, np.int8)
    levels = edges.searchsorted(np.nan_to_num(tokens["score"]))
    # The first token is not predicted, and a character's bytes may be spread over several tokens.
    token_of_character = tokens["end"].searchsorted(np.arange(len(text)), "right")
    scored = (token_of_character < len(tokens)) & (np.arange(len(text)) >= tokens["start"][0])
    shades[scored] = levels[token_of_character[scored]]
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


def html_excerpt(shown: Excerpt) -> str:
    """Return the excerpt as HTML with inline styles, since a notebook lacks our style sheet."""
    # A line ending's two characters may lie in different runs.
    text, spans = "".join(shown["runs"]).replace("\r\n", " \n"), []
    places = np.cumsum([0, *map(len, shown["runs"])])
    for (start, end), shade in zip(pairwise(places), shown["shades"], strict=True):
        markup = html.escape(printable_source(text[start:end]))
        spans.append(_highlight(markup, COLOURS[int(shade)]))
    source = f'<pre style="{_SOURCE_STYLE}">{"".join(spans)}</pre>'
    if shown["whole"]:
        return source
    part = f"Only the {len(text):,} characters with the most evidence, from line {shown['line']:,}."
    return html_note(part) + source


def html_legend(scale: str) -> str:
    """Return a legend of the shades, followed by `scale`, a sentence on how they were set."""
    swatches = "".join(_highlight("&emsp;&emsp;", colour) for colour in COLOURS)
    return f"<p><small>Against membership {swatches} for it. {html.escape(scale)}</small></p>"


def _highlight(markup: str, colour: str) -> str:
    return f'<span style="background-color:{colour}">{markup}</span>'
