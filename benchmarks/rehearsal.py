"""Stage 2, rehearsed: the built notebook, unmodified and offline, on the held-out planted target.

It runs with labels, without them, and with a third of the time that the full read took. Run
`python -m benchmarks.planted` first, for the reference attacks that novelty is measured against.
"""

import argparse
import csv
import json
import os
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path

import nbformat
import numpy as np
import pyarrow.parquet as pq
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from aftertaste import entry_build
from aftertaste.corpus import ReadSettings, read_labels
from aftertaste.evaluation.result import REFERENCES
from aftertaste.stats.metrics import measure
from benchmarks import tables
from benchmarks.places import WORK, save_result
from benchmarks.targets import TARGETS, planted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="smollm2", choices=TARGETS)
    parser.add_argument("--python", default=sys.executable, help="It needs ipykernel and pip.")
    parser.add_argument("--budget-minutes", type=float, default=10, help="For the two full runs.")
    parser.add_argument("--name", default="rehearsal", help="The result file's name.")
    parser.add_argument("--no-download", action="store_true", help="As in `entry build`.")
    arguments = parser.parse_args()

    target, stage = planted(arguments.target), WORK / arguments.name
    labels = read_labels(target / "data", ReadSettings("validation"))
    references = reference_scores(target / "scores.parquet", labels)
    notebook = set_stage(stage, target, arguments.python, not arguments.no_download)
    runs = {}

    def rehearse(name, seconds, **settings):
        settings |= {"BUDGET_MINUTES": seconds / 60, "DTYPE": TARGETS[arguments.target].dtype}
        runs[name] = execute(notebook, stage, name, settings, labels, references)
        runs[name]["budget_seconds"] = seconds

    rehearse("with_labels", 60 * arguments.budget_minutes)
    full = runs["with_labels"]
    if full["record"].get("read") != {"whole": len(labels)}:
        raise SystemExit("The first run didn't read every row whole. Raise --budget-minutes.")
    rehearse("without_labels", 60 * arguments.budget_minutes, TRAIN="")
    # Extra passes only fill spare time, so they are no part of a full read.
    full_read = full["seconds"] - full["record"]["timings"].get("extra_passes", 0)
    rehearse("third_of_the_time", full_read / 3)

    save_result(
        arguments.name,
        target=arguments.target,
        references=list(references),
        full_read_seconds=full_read,
        runs=runs,
    )
    print(tables.markdown(tables.rehearsal(arguments.name)))
    print(f"Novelty is our reading of it, against {', '.join(references)}.")
    if late := [name for name, run in runs.items() if run["seconds"] > run["budget_seconds"]]:
        raise SystemExit(f"Over budget: {', '.join(late)}.")


def reference_scores(path, labels):
    if not path.exists():
        raise SystemExit(f"{path} is missing. Run `python -m benchmarks.planted` first.")
    columns = pq.read_table(path).to_pydict()
    place = {name: number for number, name in enumerate(columns["sample_id"])}
    order = [place[name] for name in labels]
    return {name: np.array(columns[name], float)[order] for name in REFERENCES if name in columns}


def set_stage(stage, target, python, download):
    """Lay out the inputs as Kaggle does, so that the notebook has to find them."""
    shutil.rmtree(stage, ignore_errors=True)
    notebook = entry_build(stage / "entry", download=download)
    shutil.copytree(stage / "entry" / "dataset", stage / "input" / "aftertaste-wheels")
    for place, part in (("models/o/m/transformers/v/1", "model"), ("competitions/c", "data")):
        link = stage / "input" / place
        link.parent.mkdir(parents=True)
        link.symlink_to((target / part).absolute())
    kernel = stage / "kernels" / "python3" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    command = [str(Path(shutil.which(python) or python).absolute()), "-m", "ipykernel_launcher"]
    about = {
        "argv": [*command, "-f", "{connection_file}"],
        "display_name": "",
        "language": "python",
    }
    kernel.write_text(json.dumps(about))
    return notebook


def execute(notebook, stage, name, settings, labels, references):
    """The time runs from before the kernel starts until after it has ended."""
    working = stage / name
    working.mkdir()
    settings = settings | {"INPUT": (stage / "input").absolute(), "CACHE": working / "cold-store"}
    environment = {k: v for k, v in os.environ.items() if not k.startswith("AFTERTASTE_")}
    environment |= {f"AFTERTASTE_{key}": str(value) for key, value in settings.items()}
    kernels = KernelSpecManager(kernel_dirs=[str(stage / "kernels")], ensure_native_kernel=False)
    cells = nbformat.read(notebook, 4)
    client = NotebookClient(cells, km=AsyncKernelManager(kernel_spec_manager=kernels))
    started = time.monotonic()
    client.execute(cwd=working, env=environment | {"HF_HUB_OFFLINE": "1"}, cleanup_kc=True)
    seconds = time.monotonic() - started
    nbformat.write(cells, working / "executed.ipynb")

    with (working / "submission.csv").open(newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    scores = np.array([row["membership_score"] for row in rows], float)
    if [row["sample_id"] for row in rows] != list(labels) or not np.isfinite(scores).all():
        raise SystemExit(f"{working / 'submission.csv'} lacks a finite score for some row.")
    truth = np.array([label for label, _ in labels.values()], bool)
    record = json.loads((working / "submission.csv.run.json").read_text(encoding="utf-8"))
    # Result files are published, and these name this machine's folders.
    del record["inputs"]
    (record["model"] or {}).pop("name", None)
    figures = asdict(measure(scores, truth, list(references.values())))
    return figures | {"seconds": seconds, "record": record}


if __name__ == "__main__":
    main()
