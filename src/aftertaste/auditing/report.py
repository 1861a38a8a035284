"""`report.html`: one file, with nothing to fetch.

Names and source text reach the page as JSON and are shown through `textContent` alone. The page's
content security policy lets only its own script and style run, should that ever go wrong.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from aftertaste.auditing.inference import Inference
from aftertaste.auditing.samples import TokenFile
from aftertaste.auditing.summary import Summary, VerdictRow, percent, percent_down
from aftertaste.display import counted
from aftertaste.histogram import Histogram, binned
from aftertaste.outputs import whole_file
from aftertaste.shading import COLOURS, Excerpt, excerpt, shade_edges

SHOWN_IN_FULL = 50
"""The strongest files get `LONGEST_SOURCE` characters; the others share `SOURCE_BUDGET`."""
LONGEST_SOURCE = 50_000
SOURCE_BUDGET = 4_000_000
SHORTEST_SOURCE = 400
_CONTROLS_FOR_THE_SCALE = 200


def write_report(
    path: Path,
    summary: Summary,
    rows: list[VerdictRow],
    result: Inference,
    token_file: TokenFile,
) -> None:
    script, style = _asset("report.js"), _asset("report.css")
    style += "".join(f".s{n} {{ background: {colour}; }}\n" for n, colour in enumerate(COLOURS))
    strongest = strongest_first(result, len(rows))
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
        scores=score_histogram(result),
        p_values=p_value_histogram(result),
        script=Markup(script),
        style=Markup(style),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
    )
    with (
        whole_file(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream,
    ):
        stream.writelines(page)


def strongest_first(result: Inference, suspects: int) -> list[int]:
    """The suspects' rows, by p-value and then by score."""
    return np.lexsort((-result.adjusted[:suspects], result.p[:suspects])).tolist()


def score_histogram(result: Inference) -> Histogram:
    series = {"controls": result.calibrating, "suspects": result.tested}
    scores = {name: result.adjusted[mask] for name, mask in series.items()}
    return Histogram.of(scores, "score, adjusted for language and length")


def p_value_histogram(result: Inference) -> Histogram:
    edges = np.linspace(0, 1, 21)
    # A p-value on an edge belongs to the bin below it.
    suspects = binned(result.p[result.tested] - 1e-9, edges)
    return Histogram({"controls": np.full(20, 0.05), "suspects": suspects}, edges, "p-value")


def edges_from_controls(result: Inference, token_file: TokenFile) -> np.ndarray:
    controls = np.flatnonzero(result.calibrating)
    sample = controls[:: len(controls) // _CONTROLS_FOR_THE_SCALE + 1]
    return shade_edges(token_file.tokens(row)["score"] for row in sample)


def _sources(flagged: list[int], result: Inference, token_file: TokenFile) -> Iterator[Excerpt]:
    edges = edges_from_controls(result, token_file)
    share = min(max(SOURCE_BUDGET // max(len(flagged), 1), SHORTEST_SOURCE), LONGEST_SOURCE)
    for place, row in enumerate(flagged):
        most = LONGEST_SOURCE if place < SHOWN_IN_FULL else share
        yield excerpt(token_file.text(row), token_file.tokens(row), edges, most)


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
