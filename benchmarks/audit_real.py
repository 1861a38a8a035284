"""Audit real packages and benchmarks: `python -m benchmarks.audit_real [PART...]`.

Each is audited with a model that never saw it, and with one that it was planted in. Every figure
comes from `aftertaste.audit`. The allowances for distribution shift were tuned on the part
`design`.
"""

import sys
import warnings

import numpy as np
import pyarrow as pa

from aftertaste import Notice, audit, score
from aftertaste.auditing.inputs import background
from benchmarks import audit_data as data
from benchmarks.places import CACHE, save_result
from benchmarks.targets import tune_process

LARGEST_MODEL = "EleutherAI/pythia-410m"
OTHER_MODELS = "EleutherAI/pythia-70m", LARGEST_MODEL, "HuggingFaceTB/SmolLM2-135M"
FUNCTIONS = {"unit": "function", "max_tokens": data.FUNCTION_TOKENS}
_KEPT = "verdict", "p_value", "set_p_value", "detectable_auc", "effect_auc", "text_only_auc"


def figures(suspects, model, controls=None, **options):
    result = audit(suspects, model, controls=controls, cache=CACHE, **options)
    summary, p_values = result.summary, result.table["p_value"].drop_null().to_numpy()
    own = [passage for passage in summary["passages"] if not passage["boilerplate"]]
    return {name: summary[name] for name in _KEPT} | {
        "lead": summary["lines"][0]["lead"],
        "p_at_most_level": float(np.mean(p_values <= summary["level"])),
        "longest_passage": max((passage["tokens"] for passage in own), default=0),
    }


def three_audits(first, second, model, **options):
    """Audit `first` with and without controls, and `second` without.

    The planted model was trained on `first`. No model was trained on `second`.
    """
    return {
        "controls": figures(first, model, second, **options),
        "alone": figures(first, model, **options),
        "second_alone": figures(second, model, **options),
    }


def fill_cache(sets, model):
    """Trace all the sets in one run, so that no audit has to load the model."""
    files = [file for each in sets for file in each] + background.functions()
    score(files, model, attacks="loss", max_tokens=data.FUNCTION_TOKENS, cache=CACHE)


def package_audits(part, model):
    fill_cache((side for p in data.packages(part) for side in data.sides(p)), model)
    return {p.name: three_audits(*data.sides(p), model, **FUNCTIONS) for p in data.packages(part)}


def audits_without_controls(sets, model):
    fill_cache(sets.values(), model)
    return {name: {"alone": figures(files, model, **FUNCTIONS)} for name, files in sets.items()}


def old_releases(part):
    return {package.name: data.sides(package)[0] for package in data.packages(part)}


def design():
    return {
        "unseen": package_audits("design", data.MODEL) | package_audits("spare", data.MODEL),
        "planted": package_audits("design", data.planted_packages()),
        "spare": audits_without_controls(old_releases("spare"), data.planted_packages()),
    }


def report():
    models = {"unseen": data.MODEL, "planted": data.planted_packages()}
    found = {state: package_audits("report", model) for state, model in models.items()}
    names, olds = zip(*old_releases("report").items(), strict=True)
    for name, suspects, others in zip(names, olds, olds[1:] + olds[:1], strict=True):
        found["unseen"][name]["unrelated"] = figures(suspects, data.MODEL, others, **FUNCTIONS)
    return found


def tasks():
    def audits(name, model):
        halves = map(pa.Table.from_pylist, data.task_halves(name))
        return three_audits(*halves, model, max_tokens=data.TASK_TOKENS)

    def whole(name):
        rows = pa.Table.from_pylist(data.task_rows(name))
        return {"alone": figures(rows, data.MODEL, max_tokens=data.TASK_TOKENS)}

    models, names = {"unseen": data.MODEL, "planted": data.planted_tasks()}, data.BENCHMARKS
    found = {state: {n: audits(n, model) for n in names} for state, model in models.items()}
    return found | {"whole": {name: whole(name) for name in names}}


def elsewhere():
    """Check the background's allowance on models and languages that it was not tuned on."""
    found = {
        model: audits_without_controls(old_releases("design"), model) for model in OTHER_MODELS
    }
    return found | {"languages": audits_without_controls(data.debian_functions(), data.MODEL)}


def copied():
    return {
        m: audits_without_controls(old_releases("copied"), m) for m in (data.MODEL, LARGEST_MODEL)
    }


if __name__ == "__main__":
    tune_process()
    warnings.simplefilter("ignore", Notice)
    parts = {part.__name__: part for part in (design, report, tasks, elsewhere, copied)}
    for name in sys.argv[1:] or parts:
        save_result(f"audit-{name}", results=parts[name]())
