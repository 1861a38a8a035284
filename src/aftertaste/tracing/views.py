"""Scores and traces in a notebook, and a trace as a table of tokens."""

from typing import Any

import numpy as np

from aftertaste.attacks import label_free, token_evidence
from aftertaste.render.display import counted, html_note, html_output, html_text
from aftertaste.render.shading import excerpt, html_excerpt, html_legend, scored_tokens, shade_edges
from aftertaste.syntax import Kind
from aftertaste.tracing import Trace, Traced
from aftertaste.tracing.statistics import STANDARD_STATISTICS

_LONGEST_SOURCE = 20_000
_LABELS = {True: ["member"], False: ["non-member"], None: []}


def trace_html(trace: Trace) -> str:
    """The text that was read, shaded by evidence if the pass went through the head."""
    has_head = len(trace.log_prob) > 0
    evidence = token_evidence(trace) if has_head else np.zeros(len(trace.ids))
    tokens = scored_tokens(trace.offsets, evidence)
    source = html_excerpt(excerpt(trace.text, tokens, shade_edges([evidence]), _LONGEST_SOURCE))
    read = counted(len(trace.sequence), "token")
    if trace.truncated:
        read = f"The file's first {read}"
    if not has_head:
        return html_output(html_note(f"{read}. Unshaded: the pass skipped the head."), source)
    figures = (
        f"{read}. Mean ℓ {trace.log_prob.mean():.3f}, label-free score {label_free(trace):.3f}."
    )
    legend = html_legend("The scale is this file's own, so don't compare files by their shades.")
    return html_output(html_note(figures), source, legend)


def traced_html(traced: Traced) -> str:
    file = traced.file
    facts = [*filter(None, [file.language]), *_LABELS[file.label], traced.status]
    title = html_text(f"{file.sample_id} ({', '.join(facts)})", "b")
    return html_output(title, trace_html(traced.trace) if traced.trace else "")


def token_columns(trace: Trace) -> dict[str, Any]:
    """A row for each scored token. A statistic with several numbers a token has a column each."""
    # pandas can't hold half of a surrogate pair.
    text = trace.text.encode("utf-8", "replace").decode()
    columns = {
        "position": np.arange(1, len(trace.sequence)),
        "token": [text[start:end] for start, end in trace.offsets.tolist()],
        "id": trace.ids,
        "start": trace.offsets[:, 0],
        "end": trace.offsets[:, 1],
        "kind": [Kind(kind).name.lower() for kind in trace.kinds.tolist()],
        "weight": trace.weights,
    }
    if len(trace.log_prob):
        columns["evidence"] = token_evidence(trace)
        columns |= {name: getattr(trace, name) for name in STANDARD_STATISTICS}
    for stored, values in trace.extra.items():
        kind, _, name = stored.split(".", 2)
        if kind == "token" and values.ndim == 1:
            columns[name] = values
        elif kind == "token":
            flat = values.reshape(len(values), -1)
            columns |= {f"{name}[{i}]": column for i, column in enumerate(flat.T)}
    return columns
