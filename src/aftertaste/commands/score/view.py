"""The HTML that a notebook shows for a table of scores."""

from collections import Counter

import pyarrow as pa

from aftertaste.render import format_count, head_table, html_note, html_output
from aftertaste.render.charts import Histogram

_MAX_HISTOGRAMS, _MAX_STATUSES = 6, 6


def scores_html(table: pa.Table) -> str:
    """Return HTML with the table's first rows, a count of each status, and score histograms."""
    statuses = Counter(table["status"].to_pylist()).most_common()
    counts = [f"{status} ({count:,})" for status, count in statuses[:_MAX_STATUSES]]
    if len(statuses) > _MAX_STATUSES:
        counts.append("…")
    parts = [head_table(f"Scores of {format_count(len(table), 'file')}", table).html()]
    parts.append(html_note(f"Higher means member. Statuses: {'; '.join(counts)}."))
    scores = [
        field.name
        for field in table.schema
        if field.type == pa.float64() and table[field.name].null_count < len(table)
    ]
    for name in scores[:_MAX_HISTOGRAMS]:
        histogram = Histogram.from_values([table[name].drop_null().to_numpy()], name)
        parts.append(histogram.html_image())
    if len(scores) > _MAX_HISTOGRAMS:
        parts.append(
            html_note(f"The first {_MAX_HISTOGRAMS} of {len(scores)} score columns are drawn.")
        )
    return html_output(*parts)
