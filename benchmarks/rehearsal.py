"""Both stages, rehearsed: python -m benchmarks.rehearsal [RUN...] --kaggle-python PYTHON

The built notebook runs offline and finds its own inputs. Stage 1 has Pythia-70m, and Stage 2
SmolLM2-135M and files of other projects. Finished runs are kept, so only the others take time.

Budgets are counted in CPU time, so that a busy machine matters less. Only
the run with Kaggle's package versions keeps the wall clock, and an unedited notebook.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import nbformat
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from pyarrow import csv

import aftertaste
from aftertaste.corpus import ReadSettings, read
from aftertaste.entry import budget
from aftertaste.stats.metrics import auc
from benchmarks import comparing, licence_corpus
from benchmarks.places import HERE, WORK, save_result
from benchmarks.targets import planted, tune_process

HOME = WORK / "rehearsal"
FIRST, SECOND = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"
FIRST_ON_KAGGLE = "eleutherai/pythia/transformers/70m/1"
TEST_ROWS = 1000
AMPLE_LABELS, AMPLE_TOKENS = 1000, 24
_START = (
    "import runpy, time; time.monotonic = time.time = time.process_time; "
    "runpy.run_module('aftertaste', run_name='__main__')"
)
ON_CPU_TIME = {
    '"-m", "aftertaste"': f'"-c", {_START!r}',
    '("--started-at", STARTED)': '("--started-at", -sum(os.times()[:4]))',
    "last_resort.start()": "",
}


@dataclass(frozen=True)
class Run:
    data: str
    minutes: float
    labels: bool = True
    carried: bool = False
    """Whether it brings Stage 1's detector along."""
    kaggle_versions: bool = False


RUNS = {
    "stage_1": Run("stage_1", 4),
    "labels": Run("stage_2", 2),
    "carried": Run("stage_2", 2, labels=False, carried=True),
    "labels_and_carried": Run("stage_2", 2, carried=True),
    "ample": Run("ample", 2.5),
    "planted": Run("planted", 2.5),
    "kaggle": Run("stage_2", 4, carried=True, kaggle_versions=True),
}
PAIRS = [("carried", "labels_and_carried"), ("ample", "unhurried_fit")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join(RUNS))
    parser.add_argument(
        "--kaggle-python", help="One with Kaggle's packages, pip and ipykernel, and not ours."
    )
    arguments = parser.parse_args()
    for name in arguments.runs or RUNS:
        if not (HOME / name / "seconds").exists():
            shutil.rmtree(HOME / name, ignore_errors=True)
            (HOME / name).mkdir(parents=True)
            seconds = ample(RUNS[name]) if name == "ample" else rehearse(name, arguments)
            (HOME / name / "seconds").write_text(str(seconds))
        found = summary(name)
        print(name, {key: found[key] for key in ("auc", "apart", "seconds")}, flush=True)
    if all((HOME / name / "seconds").exists() for name in RUNS):
        report()


def tables(data):
    """The labelled rows, and the test rows with their labels and projects. No id tells either."""
    if data == "planted":
        splits = (
            read(planted("smollm2") / "data", ReadSettings(s)) for s in ("train", "validation")
        )
        train, test = (
            pa.Table.from_pylist(
                [
                    {"content": f.content, "language": f.language, "project": f.sample_id}
                    | {"membership": "member" if f.label else "non-member"}
                    for f in files
                ]
            )
            for files in splits
        )
    else:
        folder, split = licence_corpus.build(), "design" if data == "stage_1" else "report"
        train, test = (pq.read_table(folder / f"{name}.parquet") for name in ("train", split))
        train, test = (
            drawn(train, AMPLE_LABELS if data == "ample" else None),
            drawn(test, TEST_ROWS),
        )
    kept = ["content", "language", "membership"]
    ids = pa.array([f"r{number}" for number in range(len(test))])
    return train.select(kept), test.select([*kept, "project"]).append_column("sample_id", ids)


def drawn(table, count):
    return table.take(np.random.default_rng(0).permutation(len(table))[:count])


def lay_out(inputs, run):
    """As Kaggle does. Stage 1's model stays attached in Stage 2."""
    competition = inputs / "competitions" / "chalice"
    competition.mkdir(parents=True)
    train, test = tables(run.data)
    if run.labels:
        pq.write_table(train, competition / "train.parquet")
    if run.data == "stage_1":
        pq.write_table(test.drop(["project"]), competition / "validation.parquet")
    else:
        pq.write_table(test.drop(["project", "membership"]), competition / "test.parquet")
        second = planted("smollm2") / "model" if run.data == "planted" else snapshot(SECOND)
        (competition / "model").symlink_to(second.absolute())
    first = inputs / "models" / FIRST_ON_KAGGLE
    first.parent.mkdir(parents=True)
    first.symlink_to(snapshot(FIRST))


def snapshot(model):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        path = Path(hf_hub_download(model, name))
    return path.parent


def rehearse(name, arguments):
    """The seconds from before the kernel starts until after it has ended."""
    run, folder = RUNS[name], (HOME / name).absolute()
    if run.kaggle_versions and not arguments.kaggle_python:
        raise SystemExit(f"The run {name} needs --kaggle-python.")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("AFTERTASTE_")}
    environment["PYTHONPATH"] = str(HERE.parent / "src")
    build = [sys.executable, "-m", "aftertaste", "entry", "build", "-o", folder / "entry"]
    build += ["--attach", FIRST_ON_KAGGLE, *["--no-download"] * (not run.kaggle_versions)]
    if run.carried:
        build += ["--detector", HOME / "stage_1" / "detector", "--detector-model", FIRST_ON_KAGGLE]
    subprocess.run(build, env=environment, check=True, stdout=subprocess.DEVNULL)
    lay_out(folder / "input", run)
    shutil.copytree(folder / "entry" / "dataset", folder / "input" / "aftertaste-wheels")

    edits = {} if run.kaggle_versions else ON_CPU_TIME
    cells = edited(nbformat.read(folder / "entry" / "submission.ipynb", 4), edits)
    if run.kaggle_versions:
        del environment["PYTHONPATH"]
    environment |= {
        "AFTERTASTE_INPUT": str(folder / "input"),
        "AFTERTASTE_BUDGET_MINUTES": str(run.minutes),
        "HF_HUB_OFFLINE": "1",
    }
    python = arguments.kaggle_python if run.kaggle_versions else sys.executable
    client = NotebookClient(cells, km=kernel_manager(folder, python))
    clock = time.monotonic if run.kaggle_versions else lambda: sum(os.times()[2:4])
    started = clock()
    client.execute(cwd=folder, env=environment, cleanup_kc=True)
    seconds = clock() - started
    nbformat.write(cells, folder / "executed.ipynb")
    return seconds


def edited(notebook, edits):
    for old, new in edits.items():
        (cell,) = (cell for cell in notebook.cells if old in cell.source)
        cell.source = cell.source.replace(old, new)
    return notebook


def kernel_manager(folder, python):
    kernel = folder / "kernels" / "python3" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    command = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.write_text(json.dumps({"argv": command, "display_name": "", "language": "python"}))
    kernels = KernelSpecManager(kernel_dirs=[str(folder / "kernels")], ensure_native_kernel=False)
    return AsyncKernelManager(kernel_spec_manager=kernels)


def ample(run):
    """The entry with time to read all that it may, then `fit` on the same labels and tokens."""
    tune_process()
    folder = HOME / "ample"
    train, test = tables("ample")
    pq.write_table(train, labelled := folder / "train.parquet")
    pq.write_table(test.drop(["project", "membership"]), rows := folder / "test.parquet")
    options = {"max_tokens": AMPLE_TOKENS, "cache": folder / "traces"}
    started = time.process_time()
    with patch.object(budget, "now", time.process_time):
        aftertaste.entry_run(
            rows,
            FIRST,
            folder / "submission.csv",
            train=labelled,
            budget_minutes=run.minutes,
            signals=folder / "signals.parquet",
            **options,
        )
    seconds = time.process_time() - started
    detector = aftertaste.fit(labelled, FIRST, with_text=True, **options)
    scores = aftertaste.score(rows, FIRST, detector=detector, attacks=[], **options).table
    pq.write_table(scores.select(["sample_id", "fitted"]), folder / "unhurried_fit.parquet")
    return seconds


def truth(name):
    test = tables(RUNS[name].data)[1].to_pydict()
    return test["sample_id"], np.array(test["membership"]) == "member", test["project"]


def scores_of(name):
    if name == "unhurried_fit":
        return filled(pq.read_table(HOME / "ample" / "unhurried_fit.parquet")["fitted"])
    table = csv.read_csv(HOME / name / "submission.csv")
    scores = table["membership_score"].to_numpy()
    if table["sample_id"].to_pylist() != truth(name)[0] or not np.isfinite(scores).all():
        raise SystemExit(f"The run {name} lacks a finite score for some row.")
    return scores


def filled(column):
    """A row that a signal didn't reach gets a neutral rank."""
    values = np.array(column.to_pylist(), float)
    return np.where(np.isfinite(values), values, np.nanmedian(values))


def summary(name):
    folder, (_, labels, projects) = HOME / name, truth(name)
    record = json.loads((folder / "submission.csv.run.json").read_text(encoding="utf-8"))
    apart = {}
    if (folder / "signals.parquet").exists():
        signals = pq.read_table(folder / "signals.parquet")
        apart = {kind: auc(filled(signals[kind]), labels) for kind in signals.column_names[1:]}
    # The other keys name this machine's folders.
    kept = ("outcome", "versions", "checks", "plan", "passes", "signals", "validation", "timings")
    return vars(RUNS[name]) | {
        "family": record["model"]["family"],
        "rows": len(labels),
        "auc": comparing.auc_by_units(scores_of(name), labels, projects),
        "apart": apart,
        "seconds": float((folder / "seconds").read_text()),
        "text_rows": ((record["labels"] or {}).get("text_classifier") or {}).get("rows", 0),
        "record": {key: record.get(key) for key in kept},
    }


def report():
    runs, gains = {name: summary(name) for name in RUNS}, {}
    for ours, theirs in PAIRS:
        _, labels, projects = truth(ours)
        columns = {name: scores_of(name) for name in (ours, theirs)}
        gains[f"{ours} over {theirs}"] = comparing.gain_by_units(
            columns, labels, projects, ours, theirs, "auc"
        )
    unhurried = comparing.auc_by_units(scores_of("unhurried_fit"), *truth("ample")[1:])
    save_result("rehearsal", runs=runs, gains=gains, unhurried_fit=unhurried)
    print(json.dumps(gains, indent=1))
    if late := [name for name, run in runs.items() if run["seconds"] > 60 * run["minutes"]]:
        raise SystemExit(f"Over budget: {', '.join(late)}.")


if __name__ == "__main__":
    main()
