"""A table of scores in a notebook."""

from collections import Counter

import pyarrow as pa

from aftertaste.render.display import counted, head_table, html_note, html_output
from aftertaste.render.histogram import Histogram

_HISTOGRAMS, _STATUSES = 6, 6


def scores_html(table: pa.Table) -> str:
    """The head of a table of scores, what became of its files, and its columns' histograms."""
    statuses = Counter(table["status"].to_pylist()).most_common()
    counts = [f"{status} ({count:,})" for status, count in statuses[:_STATUSES]]
    if len(statuses) > _STATUSES:
        counts.append("…")
    parts = [head_table(f"Scores of {counted(len(table), 'file')}", table).html()]
    parts.append(html_note(f"Higher means member. Statuses: {'; '.join(counts)}."))
    scores = [
        field.name
        for field in table.schema
        if field.type == pa.float64() and table[field.name].null_count < len(table)
    ]
    for name in scores[:_HISTOGRAMS]:
        parts.append(Histogram.of({"files": table[name].drop_null().to_numpy()}, name).html_image())
    if len(scores) > _HISTOGRAMS:
        parts.append(
            html_note(f"The first {_HISTOGRAMS} of {len(scores)} score columns are drawn.")
        )
    return html_output(*parts)
