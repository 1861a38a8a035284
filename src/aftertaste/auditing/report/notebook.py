"""The HTML that a notebook shows for an audit: a short version of the report."""

from dataclasses import dataclass

import pyarrow as pa

from aftertaste.auditing.evidence.scoring import TokenFile
from aftertaste.auditing.evidence.verdict import AuditResult
from aftertaste.auditing.report.charts import p_value_histogram, score_histogram
from aftertaste.auditing.report.explanation import cues_table, models_table, pass_rate_table
from aftertaste.auditing.report.page import shading_edges, strongest_first
from aftertaste.auditing.report.summary import Summary
from aftertaste.render import head_table, html_note, html_output, html_text
from aftertaste.render.charts import Histogram
from aftertaste.render.shading import Excerpt, excerpt, html_excerpt, html_legend

_SOURCES_SHOWN, _MAX_SOURCE_CHARACTERS = 3, 3000
_COLUMNS = ["sample_id", "verdict", "status", "q_value", "p_value", "adjusted_score", "tokens"]


@dataclass(frozen=True)
class Pictures:
    """The data that a notebook needs beyond an audit's table and summary."""

    histograms: tuple[Histogram, ...] = ()
    sources: tuple[tuple[str, Excerpt], ...] = ()
    """The id and an excerpt of each of the strongest flagged suspects."""

    @classmethod
    def from_result(cls, result: AuditResult, token_file: TokenFile) -> "Pictures":
        inference = result.comparison.inference
        flagged = [row for row in strongest_first(inference) if row in result.flagged]
        edges = shading_edges(inference, token_file)
        sources = tuple(
            (
                inference.samples.ids[row],
                excerpt(
                    token_file.text(row), token_file.tokens(row), edges, _MAX_SOURCE_CHARACTERS
                ),
            )
            for row in flagged[:_SOURCES_SHOWN]
        )
        return cls((score_histogram(inference), p_value_histogram(inference)), sources)


def audit_html(table: pa.Table, summary: Summary, pictures: Pictures) -> str:
    parts = [html_text(summary["headline"], "h3"), html_text(" ".join(summary["explanation"]))]
    parts += map(html_note, summary["notes"])
    if "models" in summary:
        parts.append(models_table(summary["models"]).html())
    if "pass_at_1" in summary:
        parts.append(pass_rate_table(summary["pass_at_1"]).html())
    if summary["cues"]:
        parts.append(cues_table(summary["cues"], summary["unit"]).html())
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
