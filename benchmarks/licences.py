"""Permissive against copyleft code, on held-out projects: python -m benchmarks.licences

It measures telling two sources apart, not memory. Choices are made with `--judge design`.
"""

import argparse
import json

import numpy as np

from aftertaste.attacks import Context
from aftertaste.corpus import read
from aftertaste.detectors.parts.finetune import FINETUNE
from aftertaste.tracing import Tracer
from aftertaste.tracing.options import PassSettings
from benchmarks import comparing, licence_corpus
from benchmarks.places import CACHE, save_result
from benchmarks.targets import tune_process

MODEL, DEPTH, TOKENS = "EleutherAI/pythia-70m", 3, 128
BASELINES = ("joined_ridge", "memtrace")


def run(split):
    folder = licence_corpus.build()
    corpora = [read(folder / f"{name}.parquet") for name in ("train", split)]
    groups, projects = (corpus.column("project", "project") for corpus in corpora)
    training, judged = map(list, corpora)
    labels = np.array([file.label for file in judged])
    units = [projects[file.sample_id] for file in judged]

    def aucs(columns):
        return {name: comparing.auc_by_units(c, labels, units) for name, c in columns.items()}

    needs = comparing.everything_needed(DEPTH, head=False, rows=len(training))
    with Tracer(MODEL, PassSettings(max_tokens=TOKENS, cache=CACHE)) as tracer:
        rows = [list(tracer.traces(files, needs)) for files in (training, judged)]
        columns, reports = comparing.fitted_scores(
            *rows, DEPTH, groups=groups, context=Context(tracer), more=[FINETUNE]
        )
    columns["length"] = np.array([float(len(file.content)) for file in judged])
    methods = comparing.measured(columns, labels)
    best = max(BASELINES, key=lambda name: methods[name]["auc"])
    pairs = {
        "auc": [
            ("fitted", best),
            ("fitted_with_text", "text_only"),
            ("part:finetune", "part:pooling"),
        ],
        "tpr_at_1pct_fpr": [("fitted", best)],
        "score": [("aimed", "fitted"), ("aimed_with_text", "fitted_with_text")],
    }
    result = {
        "model": MODEL,
        "read": {"labels": len(training), "layers": DEPTH, "tokens": TOKENS},
        "judged": {"split": split, "rows": len(judged), "projects": len(set(units))},
        "corpus": json.loads((folder / "summary.json").read_text()),
        "reports": reports,
        "methods": methods,
        "auc_by_projects": aucs(columns),
        "gains": {
            f"{figure}: {a} over {b}": comparing.gain_by_units(columns, labels, units, a, b, figure)
            for figure, some in pairs.items()
            for a, b in some
        },
    }
    print(json.dumps({key: result[key] for key in ("auc_by_projects", "gains")}), flush=True)
    if split == "report":
        save_result("licences", **result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="report", choices=("report", "design"))
    arguments = parser.parse_args()
    tune_process()
    run(arguments.judge)
