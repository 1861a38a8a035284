"""What bfloat16 does to the ranking, and saves on a CPU: python -m benchmarks.precision"""

import time

import numpy as np
from scipy.stats import spearmanr

from aftertaste.attacks import loss
from aftertaste.attacks.formulas import label_free_1
from aftertaste.corpus import ReadSettings, read
from aftertaste.stats.metrics import auc, auc_gain
from aftertaste.tracing import Tracer
from aftertaste.tracing.options import PassSettings
from benchmarks.places import public_data, save_result
from benchmarks.targets import TOKENS, planted, tune_process

ROWS = 200
SCORES = {"label_free": label_free_1, "loss": loss}
BFLOAT16 = {"bfloat16": {"dtype": "bfloat16"}}


def sampled(rows, count=ROWS):
    files = list(rows)
    return [files[i] for i in np.random.default_rng(0).permutation(len(files))[:count]]


def mimir(count=ROWS):
    return sampled(read(public_data("mimir_github.jsonl.gz")), count)


def scored(files, model, **options):
    """Each score of the files' first `TOKENS`, and the CPU seconds of the pass."""
    settings = PassSettings(max_tokens=TOKENS, device="cpu", cache=False, **options)
    with Tracer(model, settings) as tracer:
        started = time.process_time()
        traces = [row.trace for row in tracer.traces(files)]
        seconds = time.process_time() - started
    return {name: np.array([score(t) for t in traces]) for name, score in SCORES.items()}, seconds


def compared(files, model, forms, *, labelled=True):
    """Each of `forms`, which are options by name, against float32 on the same rows."""
    labels, (exact, seconds) = np.array([file.label for file in files]), scored(files, model)
    result = {"rows": len(files)}
    if labelled:
        result["auc"] = {name: auc(exact[name], labels) for name in SCORES}
    for form, options in forms.items():
        found, taken = scored(files, model, **options)
        result[form] = {"times_faster": seconds / taken}
        for name, values in found.items():
            result[form][name] = {"rank_correlation": spearmanr(values, exact[name]).statistic}
            if labelled:
                result[form][name]["auc_change"] = auc_gain(values, exact[name], labels)
    return result


def on_pythia(forms):
    folder = planted("pythia")
    held_out = sampled(read(folder / "data", ReadSettings("validation")))
    return {
        "planted": compared(held_out, folder / "model", forms),
        "mimir": compared(mimir(), "EleutherAI/pythia-70m", forms),
    }


if __name__ == "__main__":
    tune_process()
    # It was trained in bfloat16, and not on the Pile, so MIMIR's labels don't hold for it.
    smollm2 = compared(mimir(50), "HuggingFaceTB/SmolLM2-135M", BFLOAT16, labelled=False)
    save_result("precision", **on_pythia(BFLOAT16), smollm2=smollm2)
