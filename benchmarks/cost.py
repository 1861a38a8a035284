"""What cheaper passes lose: python -m benchmarks.cost

SERSEM on the shifted setting, over layers probed and tokens read; then reduced precision.
"""

import json
import time

import numpy as np
from scipy.stats import spearmanr

import aftertaste
from aftertaste.fitting import pass_cost
from aftertaste.options import split_options
from aftertaste.stats.metrics import auc, auc_gain
from aftertaste.tracing import Needs, Tracer
from benchmarks.accuracy import interval
from benchmarks.places import save_result
from benchmarks.settings import setting
from benchmarks.targets import TOKENS, tune_process

TOKENS_READ = (64, TOKENS)
TARGET_COST = 1 / 3
TIMED_FILES = 24
PRECISION_ROWS = 64


def fitted_and_scored(place, **choices):
    training, held_out = place.folds[0]
    detector = aftertaste.fit(training, place.model, **place.options | choices)
    options = place.options | {"max_tokens": detector.origin.max_tokens}
    table = aftertaste.score(held_out, place.model, detector=detector, **options).table
    return detector, table["membership_score"].to_numpy(), sum(table["tokens"].to_pylist())


def cpu_seconds(place, wanted):
    with Tracer(place.model, split_options(place.options | {"cache": False})[1]) as tracer:
        list(tracer.traces(place.judged[:8], wanted))
        started = time.process_time()
        list(tracer.traces(place.judged[:TIMED_FILES], wanted))
        return time.process_time() - started


def fewer_layers():
    place = setting("shifted")
    whole, full, all_tokens = fitted_and_scored(place, method="sersem")
    with Tracer(place.model, split_options(place.options)[1]) as tracer:
        costs = [pass_cost(tracer.info, Needs((n,), head=False)) for n in range(tracer.info.depth)]

    def point(method, cost, tokens):
        detector, scores, read = fitted_and_scored(
            place, method=method, cost=cost, max_tokens=tokens
        )
        return detector, interval(scores, place.labels) | {
            "method": method,
            "tokens": tokens,
            "layers_run": max(detector.wanted.layers, default=len(costs) - 1) + 1,
            "head": detector.wanted.head,
            "cost": detector.report["cost"] * read / all_tokens,
            "auc_over_full_sersem": auc_gain(scores, full, place.labels),
        }

    # Deepest first: its traces serve all the shallower ones.
    curve = [point("sersem", c, tokens)[1] for tokens in TOKENS_READ for c in reversed(costs)]
    cheap, chosen = point("sersem", TARGET_COST, TOKENS)
    chosen["times_cheaper"] = cpu_seconds(place, whole.wanted) / cpu_seconds(place, cheap.wanted)
    ours = [point("aftertaste", cost, TOKENS)[1] for cost in (TARGET_COST, 1.0)]
    return {"full": interval(full, place.labels), "curve": curve, "chosen": chosen, "ours": ours}


def precision(name):
    """The same rows in float32 and bfloat16."""
    place = setting(name)
    rows = np.random.default_rng(0).permutation(len(place.judged))[:PRECISION_ROWS]
    files, labels, scores, result = [place.judged[i] for i in rows], place.labels[rows], {}, {}
    for dtype in ("float32", "bfloat16"):
        options = place.options | {"dtype": dtype, "cache": False}
        started = time.process_time()
        table = aftertaste.score(files, place.model, **options).table
        scores[dtype] = table["membership_score"].to_numpy()
        result[dtype] = {"auc": auc(scores[dtype], labels), "cpu": time.process_time() - started}
    return result | {
        "rows": len(rows),
        "rank_correlation": spearmanr(*scores.values()).statistic,
        "auc_change": auc_gain(scores["bfloat16"], scores["float32"], labels),
    }


if __name__ == "__main__":
    tune_process()
    results = fewer_layers() | {"precision": {n: precision(n) for n in ("pythia", "smollm2")}}
    save_result("cost", **results)
    print(json.dumps(results, indent=1))
