"""Real pre-training, on MIMIR's GitHub split: python -m benchmarks.mimir [SIZE...]

Fitted methods are cross-fitted in five folds. Choices are made with `--part design`.
"""

import argparse
import csv
import gzip
import json
from collections import defaultdict

import numpy as np
from scipy.stats import spearmanr

import aftertaste
from aftertaste.attacks import select
from aftertaste.corpus import read
from aftertaste.stats.folds import assign_folds
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.options import PassSettings
from benchmarks import comparing
from benchmarks.places import CACHE, public_data, save_result
from benchmarks.targets import tune_process

ONE_PASS = "default,dc_pdd,acmia:variant=norm:temperature=1,2,acmia:temperature=1,2"
SECOND_MODEL = "reference,reference_ratio,with_second_model"
REFERENCE_SIZES = {"70m": "160m", "160m": "70m", "410m": "70m"}
VARIANTS = {name: comparing.VARIANTS[name] for name in ("fitted", "fitted_with_text", "aimed")}


def rows_of(part):
    """The files, whether each is among the matched rows, and whether among the `report` ones."""
    path = public_data("mimir_github.jsonl.gz")
    with gzip.open(path) as lines:
        facts = {row["sample_id"]: row for row in map(json.loads, lines)}
    files = [file for file in read(path) if part in ("all", facts[file.sample_id]["part"])]
    matched = np.array([facts[file.sample_id]["matched"] for file in files])
    return files, matched, np.array([facts[file.sample_id]["part"] == "report" for file in files])


def cross_fitted(rows, labels, depth):
    columns, parts = defaultdict(lambda: np.zeros(len(rows))), []
    folds = assign_folds(labels, groups=[row.file.content for row in rows], seed=1)
    for fold in np.unique(folds):
        training, judged = (
            [rows[i] for i in np.flatnonzero(s)] for s in (folds != fold, folds == fold)
        )
        scores, reports = comparing.fitted_scores(training, judged, depth, VARIANTS)
        parts.append(reports["fitted"]["parts"])
        for name, values in scores.items():
            columns[name][folds == fold] = values
    return dict(columns), parts


def parity(columns, files, size):
    """Our scores against those of MIMIR's own code, which are negated, file by file."""
    with gzip.open(public_data("mimir_github_scores.csv.gz"), "rt") as lines:
        rows = {row["sample_id"]: row for row in csv.DictReader(lines)}
    found = {}
    for name in ("loss", "min_k", "zlib"):
        theirs = -np.array([float(rows[f.sample_id][f"pythia-{size}:{name}"]) for f in files])
        gaps = abs(columns[name] / theirs - 1)
        found[name] = {
            "rank_correlation": spearmanr(columns[name], theirs).statistic,
            "median_gap": np.median(gaps),
            "within_1pct": np.mean(gaps < 0.01),
            "their_auc": comparing.auc(theirs, np.array([file.label for file in files])),
        }
    return found


def run(size, part):
    files, matched, reported = rows_of(part)
    model, labels = f"EleutherAI/pythia-{size}", np.array([file.label for file in files])
    with Tracer(model, PassSettings(cache=CACHE)) as tracer:
        depth, own = tracer.info.depth, [each.needs for each in select(ONE_PASS).values()]
        rows = list(tracer.traces(files, Needs.of([comparing.everything_needed(depth), *own])))
    table = aftertaste.score(
        files,
        model,
        attacks=[ONE_PASS, SECOND_MODEL],
        reference_model=f"EleutherAI/pythia-{REFERENCE_SIZES[size]}",
        cache=CACHE,
    ).table
    columns = {name: table[name].to_numpy() for name in table.column_names[5:]}
    columns["label_free"] = table["membership_score"].to_numpy()
    fitted, parts = cross_fitted(rows, labels, depth)
    columns |= fitted
    published = list(select(ONE_PASS))

    subsets = {"all": np.ones(len(files), bool), "matched": matched}
    if reported.any():
        subsets |= {"report": reported, "report_matched": reported & matched}
    results = {}
    for name, chosen in subsets.items():
        methods = comparing.measured(columns, labels, chosen)
        best = max(published, key=lambda attack, m=methods: m[attack]["auc"])
        baseline = max(("joined_ridge", "memtrace"), key=lambda b, m=methods: m[b]["auc"])
        pairs = ("label_free", best), ("fitted", baseline), ("fitted_with_text", "text_only")
        some = {column: values[chosen] for column, values in columns.items()}
        each_row = np.arange(chosen.sum())
        results[name] = {
            "rows": int(chosen.sum()),
            "methods": methods,
            "best_published": best,
            "best_baseline": baseline,
            "gains": comparing.auc_gains(columns, labels, pairs, chosen),
            "second_model": comparing.auc_gains(
                columns, labels, [("with_second_model", o) for o in ("label_free", best)], chosen
            ),
            "aiming": comparing.gain_by_units(
                some, labels[chosen], each_row, "aimed", "fitted", "score"
            ),
        }
        print(size, name, {n: round(m["auc"], 3) for n, m in methods.items()}, flush=True)
    print(parts)
    if part != "design":
        figures = {"fitted_parts": parts, "parity": parity(columns, files, size), **results}
        save_result(f"mimir-{size}", model=model, part=part, **figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["70m", "160m"])
    parser.add_argument("--part", default="all", choices=("all", "design", "report"))
    arguments = parser.parse_args()
    tune_process()
    for size in arguments.sizes:
        run(size, arguments.part)
