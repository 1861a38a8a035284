"""`report.html`: one file, with nothing to fetch.

Names and source text are escaped, or reach the page as JSON and are shown through `textContent`.
The page's content security policy lets only its own script and style run, should that go wrong.
"""

import base64
import copy
import hashlib
import json
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from aftertaste._util.outputs import whole_file
from aftertaste.auditing import drift, explanation
from aftertaste.auditing.inference import Inference
from aftertaste.auditing.judgement import CONFOUNDED, SEEN
from aftertaste.auditing.provenance import id_shortener, short_name
from aftertaste.auditing.samples import TokenFile
from aftertaste.auditing.summary import Summary, VerdictRow
from aftertaste.auditing.timeline import Timeline
from aftertaste.render.display import counted, printable
from aftertaste.render.histogram import Histogram, binned
from aftertaste.render.shading import COLOURS, Excerpt, excerpt, shade_edges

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
    timeline: Timeline | None = None,
) -> None:
    strongest = strongest_first(result, len(rows))
    shorten = id_shortener(summary["inputs"], (row["sample_id"] for row in rows))
    flagged = [row for row in strongest if rows[row]["verdict"] in (SEEN, CONFOUNDED)]
    public = _without_local_paths(summary, shorten)
    _render(
        path,
        "report.html",
        _asset("report.js"),
        summary=public,
        record=json.dumps(public, indent=2, default=str),
        rows=[_cells(rows[row], shorten) for row in strongest],
        sources=_sources(flagged, result, token_file),
        scores=score_histogram(result),
        p_values=p_value_histogram(result),
        timeline=timeline,
        pass_rates=explanation.pass_rate_table(public["pass_at_1"])
        if "pass_at_1" in public
        else None,
        measured_on=drift.MEASURED_ON,
    )


def write_comparison(path: Path, summary: Summary, folders: list[str]) -> None:
    """The table of several models, each linked to its own report in one of `folders`."""
    table = explanation.models_table(summary["models"])
    _render(path, "comparison.html", "", summary=summary, table=table, folders=folders)


def _without_local_paths(summary: Summary, shorten: Callable[[str], str]) -> Summary:
    """The page is made to be shared. `summary.json` keeps the paths, for running again."""
    public = copy.deepcopy(summary)
    public["inputs"] = list(map(short_name, summary["inputs"]))
    if "control_inputs" in summary:
        public["control_inputs"] = list(map(short_name, summary["control_inputs"]))
    if "cutoff" in public:
        commits = public["cutoff"]["commits"].items()
        public["cutoff"]["commits"] = {short_name(top): commit for top, commit in commits}
    public["settings"] = {name: v for name, v in summary["settings"].items() if name != "cache"}
    public["model"] = {**summary["model"], "name": short_name(summary["model"]["name"])}
    if second := summary["reference_model"]:
        public["reference_model"] = {**second, "name": short_name(second["name"])}
    for passage in public["passages"]:
        passage["sample_id"] = shorten(passage["sample_id"])
    if "pass_at_1" in public:
        public["pass_at_1"]["drop"] = list(map(shorten, public["pass_at_1"]["drop"]))
    return public


def _render(path: Path, template: str, script: str, **values: Any) -> None:
    style = _asset("report.css")
    style += "".join(f".s{n} {{ background: {colour}; }}\n" for n, colour in enumerate(COLOURS))
    environment = Environment(
        loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "data": _data,
        "counted": counted,
        "printable": printable,
        "source": _source_text,
        "percent": explanation.percent,
        "percent_down": explanation.percent_down,
    }
    page = environment.get_template(template).generate(
        **values,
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
    return Histogram.of(scores, "adjusted score")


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


def _source_text(text: str) -> str:
    """Control and direction characters could hide or reorder the text around them."""
    return "".join(c if c in "\n\t" else printable(c) for c in text.replace("\r\n", "\n"))


def _cells(row: VerdictRow, shorten: Callable[[str], str]) -> list[object]:
    """The table's columns, in the order that the page's script expects."""
    numbers = row["q_value"], row["p_value"], row["adjusted_score"]
    short = (None if value is None else float(f"{value:.5g}") for value in numbers)
    return [
        shorten(row["sample_id"]),
        row["verdict"],
        *short,
        row["language"],
        row["tokens"],
        row["status"],
    ]


def _asset(name: str) -> str:
    return files("aftertaste.auditing").joinpath("page").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
