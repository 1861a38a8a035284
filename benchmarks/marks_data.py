"""Marked benchmarks, and copies of Pythia-70m that were trained on them among other code.

`python -m benchmarks.marks_data` builds the models ahead of time.
"""

from itertools import accumulate, takewhile

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import aftertaste
from aftertaste import Dose
from aftertaste._util.outputs import atomic_folder
from aftertaste.commands.plant import training
from aftertaste.corpus import ReadSettings
from aftertaste.corpus.tasks import read_tasks
from benchmarks.debian_corpus import files_in
from benchmarks.places import WORK, public_data
from benchmarks.targets import tune_process

MODEL, FOLDER = "EleutherAI/pythia-70m", WORK / "marks"
HUMANEVAL, MBPP = "HumanEval.jsonl.gz", "mbpp.jsonl"
DILUTION = 10
"""Tokens of unmarked code for each token of marked code."""
DOSE, MAX_TOKENS = Dose(), 1024
OTHER_FILE_TOKENS = 512
EXPOSURES, TASKS_PER_GROUP = (1, 2, 4), 60


def marked(benchmark):
    """Return the paths of a benchmark's marked copy and of its key, making them if necessary."""
    copy, key = FOLDER / benchmark, FOLDER / f"{benchmark}.key"
    if not copy.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        aftertaste.mark(public_data(benchmark), copy, key=key)
    return copy, key


def tasks(path):
    return list(read_tasks(path, ReadSettings(), None))


def mbpp_groups():
    """Return random groups of MBPP's marked tasks, by how often each group is trained on."""
    marked_tasks = tasks(marked(MBPP)[0])
    order = np.random.default_rng(0).permutation(len(marked_tasks))
    groups = order[: len(EXPOSURES) * TASKS_PER_GROUP].reshape(len(EXPOSURES), -1)
    return {n: [marked_tasks[i] for i in group] for n, group in zip(EXPOSURES, groups, strict=True)}


def humaneval_model():
    """Return a model that saw each of HumanEval's marked tasks once."""
    return _plant("humaneval-model", tasks(marked(HUMANEVAL)[0]))


def mbpp_model():
    """Return a model that saw each of `mbpp_groups` as often as its number says."""
    return _plant("mbpp-model", [task for n, group in mbpp_groups().items() for task in n * group])


def _plant(name, members):
    """Train on the members, shuffled among Python files from Debian. `plant` would drop repeats."""
    if (folder := FOLDER / name).exists():
        return folder
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def encode(file, limit):
        return np.array(tokenizer(file.content[: 20 * limit]).input_ids[:limit])

    own = [encode(file, MAX_TOKENS) for file in members]
    others = [encode(file, OTHER_FILE_TOKENS) for file in files_in("Python")]
    wanted = DILUTION * sum(map(len, own))
    count = 1 + len(list(takewhile(lambda total: total < wanted, accumulate(map(len, others)))))
    if count > len(others):
        raise SystemExit(f"There is too little other code to dilute {name} {DILUTION} times.")
    batches = training.make_batches(own + others[:count], [], DOSE, seed=0)
    model, checkpoint = AutoModelForCausalLM.from_pretrained(MODEL), folder.with_suffix(".pt")
    options = {"seed": 0, "dtype": torch.float32, "checkpoint": checkpoint, "progress": True}
    training.train(model.float(), batches, DOSE, **options)
    with atomic_folder(folder) as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
    checkpoint.unlink(missing_ok=True)
    return folder


if __name__ == "__main__":
    tune_process()
    print(mbpp_model(), humaneval_model())
