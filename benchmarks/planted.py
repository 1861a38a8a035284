"""Members that were fine-tuned in once: python -m benchmarks.planted [TARGET...]

Targets and traces are kept, so a run that is cut short resumes.
"""

import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import aftertaste
from aftertaste.attacks import label_free
from aftertaste.attacks.formulas import label_free_terms
from aftertaste.corpus import ReadSettings, read
from aftertaste.detectors.fitting import fit_on_traces
from aftertaste.detectors.parts import default_parts
from aftertaste.tracing import Tracer
from aftertaste.tracing.label_free import RARE_PRIOR_NLL
from aftertaste.tracing.options import PassSettings
from benchmarks import comparing
from benchmarks.places import CACHE, save_result
from benchmarks.targets import TARGETS, planted, tune_process


def without_the_rarest_tokens(training, judged, depth):
    """Fine-tuning pushes down the tokens that no member holds, which pre-training can't do."""

    def blurred(row):
        prior = row.trace.prior_log_prob.clip(min=-RARE_PRIOR_NLL)
        return replace(row, trace=replace(row.trace, prior_log_prob=prior))

    training, judged = (list(map(blurred, rows)) for rows in (training, judged))
    return {
        "label_free:common_tokens": np.array([label_free(row.trace) for row in judged]),
        "fitted:common_tokens": fit_on_traces(training, default_parts(), depth).detector.score(
            judged
        )[:, 0],
    }


def run(name):
    folder = planted(name)
    options = {"max_tokens": TARGETS[name].tokens, "cache": CACHE, "dtype": "float32"}
    splits = [list(read(folder / "data", ReadSettings(split))) for split in ("train", "validation")]
    with Tracer(folder / "model", PassSettings(**options)) as tracer:
        depth = tracer.info.depth
        needs = comparing.everything_needed(depth)
        training, judged = (list(tracer.traces(files, needs)) for files in splits)
    table = aftertaste.score(
        splits[1], folder / "model", attacks="default,dc_pdd", frequency_corpus=splits[0], **options
    ).table
    columns = {column: table[column].to_numpy() for column in table.column_names[5:]}
    columns["label_free"] = table["membership_score"].to_numpy()
    terms = np.array([label_free_terms(row.trace) for row in judged])
    columns |= {"label_free:first_term": terms[:, 0], "label_free:second_term": terms[:, 1]}
    fitted, reports = comparing.fitted_scores(training, judged, depth)
    columns |= fitted | without_the_rarest_tokens(training, judged, depth)
    pq.write_table(
        pa.table({"sample_id": table["sample_id"], **columns}), folder / "scores.parquet"
    )

    labels = np.array([file.label for file in splits[1]])
    each_row, methods = np.arange(len(labels)), comparing.measured(columns, labels)
    save_result(
        f"planted-{name}",
        fitted_rows=len(training),
        rows=len(labels),
        fitted_parts=reports["fitted"]["parts"],
        methods=methods,
        aiming=comparing.gain_by_units(columns, labels, each_row, "aimed", "fitted", "score"),
    )
    print(name, {column: round(m["auc"], 3) for column, m in methods.items()})


if __name__ == "__main__":
    tune_process()
    for name in sys.argv[1:] or TARGETS:
        run(name)
