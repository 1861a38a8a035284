"""Real packages and benchmarks to audit, and copies of Pythia-160m trained once on some of them.

The wheels are downloaded with pip, and never installed or run.
"""

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.json

from aftertaste import Dose, SourceFile, plant
from aftertaste.auditing.evidence.identifiers import find_identifiers
from aftertaste.auditing.inputs.units import Unit
from aftertaste.corpus import decode_source, read
from aftertaste.corpus.duplicates import duplicate_groups
from aftertaste.syntax.functions import find_functions
from benchmarks.debian_corpus import files_by_language
from benchmarks.places import HERE, WORK, public_data

MODEL = "EleutherAI/pythia-160m"
FUNCTIONS_A_SIDE, FUNCTION_TOKENS, MIN_CHARACTERS = 30, 96, 250
TASK_TOKENS = 384
# Results are reported on MBPP's first test tasks. Design choices used a range of training tasks.
MBPP_TASKS = {"MBPP": range(11, 171), "in order": range(721, 781)}
BENCHMARKS = "HumanEval", "MBPP"
# The same learning rate as for the planted Pythia-70m, and about as many tokens per step.
FUNCTIONS_DOSE, TASKS_DOSE = (Dose(learning_rate=8e-6, batch_size=size) for size in (8, 4))
EXCLUDED_PATHS = re.compile(r"(^|/)_?(vendor\w*|third_?party|extern\w*|generated|tests?)/|_pb2")
GENERATED = re.compile(r"do not edit|generated (by|from|with)|auto-?generated", re.I)


class Package(NamedTuple):
    part: str
    name: str
    old: str
    later: str


def packages(part):
    lines = (HERE / "audit_packages.txt").read_text().splitlines()
    return [Package(*line.split()) for line in lines if line.startswith(part + " ")]


def wheel(name, version):
    """Return the path of a release's wheel, downloading it if necessary."""
    folder, pattern = WORK / "releases", f"{name.replace('-', '_')}-{version}-*.whl"
    if not any(folder.glob(pattern)):
        flags = "--no-deps", "--only-binary", ":all:", "--ignore-requires-python", "-d", folder
        command = sys.executable, "-m", "pip", "download", *flags, f"{name}=={version}"
        subprocess.run(command, check=True)
    return min(folder.glob(pattern))


def _release_functions(name, version):
    with zipfile.ZipFile(wheel(name, version)) as archive:
        paths = [
            p for p in archive.namelist() if p.endswith(".py") and not EXCLUDED_PATHS.search(p)
        ]
        files = [decode_source(path, archive.read(path)) for path in sorted(paths)]
    return _long_functions(files)


def _long_functions(files):
    units = [
        _function_unit(file.sample_id, function.name, function.text, file.language)
        for file in files
        if not GENERATED.search(file.content[:500])
        for function in find_functions(file.content, file.language) or ()
        if len(function.text) >= MIN_CHARACTERS
    ]
    return list({unit.sample_id: unit for unit in units}.values())


def _function_unit(path, name, text, language):
    return Unit(f"{path}::{name}", text, language, file=path, function=name)


def _digest(text):
    return hashlib.sha256(text.encode()).digest()


def _sample(functions):
    """Sample functions in hash order, taking one from every file before a second from any."""
    taken, turns = Counter(), []
    for function in sorted(functions, key=lambda f: _digest(f.content)):
        turns.append((taken[function.file], function))
        taken[function.file] += 1
    return [function for _, function in sorted(turns, key=lambda t: t[0])][:FUNCTIONS_A_SIDE]


def sides(package):
    """Return a sample of the old release's functions, and one of those added in the later one."""
    cached = WORK / "audit" / f"{package.name}.units.json"
    if not cached.exists():
        old, later = (_release_functions(package.name, v) for v in (package.old, package.later))
        # Compare about as many characters as fit in `FUNCTION_TOKENS`.
        groups = duplicate_groups(f.content[:350] for f in old + later)
        first = np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])
        names = {f.function for f in old}
        fresh = [f for f, new in zip(later, first[len(old) :], strict=True) if new]
        both = (
            [f for f, new in zip(old, first, strict=False) if new],
            [f for f in fresh if f.function not in names],
        )
        cached.parent.mkdir(exist_ok=True)
        samples = [[(f.file, f.function, f.content) for f in _sample(side)] for side in both]
        cached.write_text(json.dumps(samples))
    return [
        [_function_unit(*row, "Python") for row in side] for side in json.loads(cached.read_text())
    ]


def debian_functions():
    """Return a sample of functions for each language. Much of this code predates the Pile."""
    return {
        name: _sample(_long_functions(files[:100])) for name, files in files_by_language().items()
    }


def task_rows(benchmark):
    if benchmark == "HumanEval":
        return pyarrow.json.read_json(public_data("HumanEval.jsonl.gz")).to_pylist()
    rows = pyarrow.json.read_json(public_data("mbpp.jsonl")).to_pylist()
    return [row for row in rows if row["task_id"] in MBPP_TASKS[benchmark]]


def task_halves(benchmark):
    """Split a benchmark's rows into those to plant and the rest."""
    rows = sorted(task_rows(benchmark), key=lambda row: _digest(str(row["task_id"])))
    return rows[::2], rows[1::2]


def task_file(row):
    if "code" in row:
        return SourceFile(str(row["task_id"]), f"{row['text']}\n{row['code']}", "Python")
    return SourceFile(row["task_id"], row["prompt"] + row["canonical_solution"], "Python")


def tasks_in_order():
    """Return groups of three consecutive tasks, as a copy of the benchmark's file has them."""
    texts = [task_file(row).content for row in task_rows("in order")]
    return [texts[start : start + 3] for start in range(0, len(texts), 3)]


def identifier_snippets():
    """Return hashes and UUIDs with their context, from documents that Pythia never saw."""
    found = find_identifiers(read(public_data("pile_test_github.jsonl.gz")))
    return [SourceFile(each.value, each.context + each.value) for each in found]


def planted_packages():
    """Return a model trained once on each old release's sample, except the spare packages."""
    members = [f for p in packages("design") + packages("report") for f in sides(p)[0]]
    return _plant("packages", members, FUNCTION_TOKENS, FUNCTIONS_DOSE)


def planted_tasks():
    """Return a model trained once on half of each benchmark, identifiers and ordered tasks."""
    members = [task_file(row) for benchmark in BENCHMARKS for row in task_halves(benchmark)[0]]
    members += [SourceFile(f"run {n}", "\n\n".join(run)) for n, run in enumerate(tasks_in_order())]
    return _plant("tasks", members + identifier_snippets(), TASK_TOKENS, TASKS_DOSE)


def _plant(name, members, tokens, dose):
    folder = WORK / "audit" / name
    if not (folder / "data").exists():
        labelled = [SourceFile(str(n), f.content, f.language, True) for n, f in enumerate(members)]
        # `plant` needs at least one non-member.
        labelled.append(SourceFile("left out", "left = 'out'", label=False))
        plant(labelled, MODEL, folder, dose=dose, keep_labels=True, max_tokens=tokens)
    return folder / "model"
