"""The stage that reports the competition's own score, against the first edition's five methods.

It runs once the submission is final, and nothing that it reads reaches a score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from aftertaste.attacks import built_in
from aftertaste.corpus import SourceFile
from aftertaste.detectors import Detector, fit_sersem
from aftertaste.entry.budget import USABLE_SHARE
from aftertaste.entry.inputs import read_test_labels
from aftertaste.entry.passes import scratch_bytes
from aftertaste.entry.signals import enough_of_each_class
from aftertaste.entry.state import RunState
from aftertaste.entry.text import hashes_of, labels_of
from aftertaste.stats.metrics import REFERENCES, measure
from aftertaste.tracing import Needs, Traced

MOST_JUDGED, MOST_FOR_SERSEM, FEWEST_JUDGED = 5000, 10_000, 100
TOKENS = 512
"""As the starter kit reads."""

_ROWS_AT_ONCE = 32
_SERSEM_FLOPS_A_WEIGHT, _CPU_FLOPS, _GPU_FLOPS = 128 * 60, 3.5e10, 3e11


def report_baselines(run: RunState) -> None:
    """Judge on the test rows if they have labels, and else on labelled rows, out of fold."""
    if not (run.settings.baselines and run.labelled):
        return
    (files, ours), others, split = _labelled_test_rows(run), run.labelled, "test"
    if not enough_of_each_class(labels_of(files)):
        count = min(len(run.labelled_traces), len(run.labelled) // 2)
        files = [row.file for row in run.labelled_traces[:count]]
        others, split = others[count:], "labelled"
        ours = {"submitted": run.blend.held_out.at(hashes_of(files))}
    judged, fitted = _affordable(run, files[:MOST_JUDGED], others[:MOST_FOR_SERSEM])
    if not all(enough_of_each_class(labels_of(rows)) for rows in (judged, fitted)):
        run.writer.log("No time is left for the baselines. A longer budget would report them.")
        return
    with run.timed("baselines"):
        needs = Needs(tuple(range(run.model.tracer.info.depth)))
        rows = (row for some in _slices(run, fitted, needs) for row in some)
        sersem = fit_sersem(rows, depth=len(needs.layers), context=run.model.context).detector
        theirs = np.vstack([_scores(run, some, sersem) for some in _slices(run, judged, needs)])
    count = len(theirs)
    labels, references = labels_of(judged[:count]), list(theirs.T)
    columns = {name: values[:count] for name, values in ours.items()}
    columns |= dict(zip(REFERENCES, references, strict=True))
    methods = {name: asdict(measure(c, labels, references)) for name, c in columns.items()}
    run.record["baselines"] = {
        "of": split,
        "rows": count,
        "depth": min(TOKENS, run.model.cap),
        "sersem_rows": len(sersem.origin.seen),
        "methods": methods,
    }


def _labelled_test_rows(run: RunState) -> tuple[list[SourceFile], dict[str, np.ndarray]]:
    known = read_test_labels(run.settings.test, run.settings.test_reading)
    order = np.array([i for i in run.test.order if run.test.files[i].content in known], int)
    files = [replace(file, label=known[file.content]) for file in run.test.at(order)]
    scores = {"submitted": run.writer.scores} | run.kinds_apart()
    return files, {name: values[order] for name, values in scores.items()}


def _affordable(
    run: RunState, judged: Sequence[SourceFile], fitted: Sequence[SourceFile]
) -> tuple[Sequence[SourceFile], Sequence[SourceFile]]:
    """The same share of each, as large as time allows. SERSEM's rows lie on the scratch disk."""
    model, info = run.model, run.model.tracer.info
    flops = _GPU_FLOPS if info.device == "cuda" else _CPU_FLOPS
    weights = 2 * info.width * info.depth
    fitted = fitted[: int(scratch_bytes() / (2 * weights))]
    seconds = len(fitted) * weights * _SERSEM_FLOPS_A_WEIGHT / flops
    seconds += model.seconds(model.lengths(fitted), TOKENS).sum()
    seconds += built_in()["pac"].cost.passes * model.seconds(model.lengths(judged), TOKENS).sum()
    share = min(USABLE_SHARE * run.budget.left() / seconds, 1.0)
    if share < 1 and share * len(judged) < FEWEST_JUDGED:
        return (), ()
    return judged[: int(share * len(judged))], fitted[: int(share * len(fitted))]


def _slices(run: RunState, files: Sequence[SourceFile], needs: Needs) -> Iterator[list[Traced]]:
    """Straight from the tracer: PAC's passes would pass for a slow model in a timed read."""
    tracer = run.model.tracer
    for start in range(0, len(files), _ROWS_AT_ONCE):
        if not run.budget.left():
            return
        some = files[start : start + _ROWS_AT_ONCE]
        yield list(tracer.traces(some, needs, max_tokens=min(TOKENS, run.model.cap)))


def _scores(run: RunState, rows: list[Traced], sersem: Detector) -> np.ndarray:
    """A column for each of `REFERENCES`; NaN for a row without a trace."""
    table, context = np.full((len(rows), len(REFERENCES)), np.nan), run.model.context
    if read := [place for place, row in enumerate(rows) if row.trace]:
        traces = [row.trace for row in rows if row.trace]
        for column, name in enumerate(REFERENCES):
            if name == "sersem":
                table[read, column] = sersem.score([rows[i] for i in read], context)[:, 0]
            else:
                table[read, column] = built_in()[name].scores(traces, context)
    return table
