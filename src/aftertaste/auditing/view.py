"""An audit in a notebook: the first screen of its report."""

from dataclasses import dataclass

import pyarrow as pa

from aftertaste.auditing import report
from aftertaste.auditing.explanation import models_table, pass_rate_table
from aftertaste.auditing.judgement import Judgement
from aftertaste.auditing.samples import TokenFile
from aftertaste.auditing.summary import Summary
from aftertaste.render.display import TextTable, head_table, html_note, html_output, html_text
from aftertaste.render.histogram import Histogram
from aftertaste.render.shading import Excerpt, excerpt, html_excerpt, html_legend

_SOURCES, _LONGEST_SOURCE = 3, 3000
_COLUMNS = ["sample_id", "verdict", "status", "q_value", "p_value", "adjusted_score", "tokens"]


@dataclass(frozen=True)
class Pictures:
    """What an audit shows that its table and summary don't hold."""

    histograms: tuple[Histogram, ...] = ()
    sources: tuple[tuple[str, Excerpt], ...] = ()
    """The ids and passages of the strongest flagged files."""

    @classmethod
    def of(cls, ids: list[str], judgement: Judgement, token_file: TokenFile) -> "Pictures":
        result, is_flagged = judgement.result, judgement.flagged
        flagged = [row for row in report.strongest_first(result, len(ids)) if is_flagged[row]]
        edges = report.edges_from_controls(result, token_file)
        sources = tuple(
            (
                ids[row],
                excerpt(token_file.text(row), token_file.tokens(row), edges, _LONGEST_SOURCE),
            )
            for row in flagged[:_SOURCES]
        )
        return cls((report.score_histogram(result), report.p_value_histogram(result)), sources)


def audit_html(table: pa.Table, summary: Summary, pictures: Pictures) -> str:
    parts = [html_text(summary["headline"], "h3"), html_text(" ".join(summary["explanation"]))]
    parts += map(html_note, summary["notes"])
    if "models" in summary:
        parts.append(models_table(summary["models"]).html())
    if "pass_at_1" in summary:
        parts.append(pass_rate_table(summary["pass_at_1"]).html())
    if summary["cues"]:
        rows = [(c["cue"], f"{c['suspects']:.0%}", f"{c['controls']:.0%}") for c in summary["cues"]]
        title = "What gives the two sides away"
        parts.append(TextTable(title, ("A file…", "suspects", "controls"), rows).html())
    if pictures.histograms:
        parts += [histogram.html_image() for histogram in pictures.histograms]
        parts.append(html_note("Suspects are orange. Blue is what unseen files give."))
    ranked = table.sort_by([("p_value", "ascending"), ("adjusted_score", "descending")])
    parts.append(head_table("Suspects, strongest first", ranked.select(_COLUMNS)).html())
    if pictures.sources:
        shown = f"The strongest {len(pictures.sources)} of the {summary['flagged']:,} flagged"
        parts += [html_text(shown, "h4"), html_legend("The controls set the scale.")]
    for name, source in pictures.sources:
        parts += [html_text(name, "b"), html_excerpt(source)]
    return html_output(*parts)
