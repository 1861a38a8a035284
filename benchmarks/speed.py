"""Our pass beside the usual ways and the floor: python -m benchmarks.speed [DEVICE]

It needs the `benchmarks` extra, and a machine that is otherwise idle.
"""

import json
import sys
import time

import numpy as np
import torch

import aftertaste
from aftertaste.options import PassSettings
from aftertaste.tracing import Tracer
from aftertaste.tracing.kernels import fast_products
from benchmarks.debian_corpus import files_by_language
from benchmarks.places import WORK, save_result
from benchmarks.processes import measured, write_files
from benchmarks.speed_peers import WAYS

MODELS = ("EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M")
FILES_PER_LANGUAGE = {"cpu": 3, "gpu": 200}
# Whole files that fit one window, so that every way does the same arithmetic.
MOST_CHARACTERS = 3500


def matrix_speeds(device):
    """The best operations a second on a large product: PyTorch's default route, and ours."""
    size, dtype = (2048, torch.float32) if device.type == "cpu" else (8192, torch.float16)
    square = torch.randn(size, size, dtype=dtype, device=device)

    def best():
        times = []
        for _ in range(12):
            started = time.perf_counter()
            torch.nn.functional.linear(square, square)[0, 0].item()
            times.append(time.perf_counter() - started)
        return 2 * size**3 / min(times)

    default = best()
    with torch.no_grad(), fast_products(device):
        return {"default": default, "fastest": max(default, best())}


def arithmetic(model, texts):
    """Tokens, and the pass's operations: every weight once a token, and causal attention."""
    with Tracer(model, PassSettings(device="cpu", cache=False)) as tracer:
        lengths = np.array([len(tracer.encode(text, 10**6)) for text, _ in texts], dtype=float)
    info = tracer.info
    assert lengths.max() <= tracer.window
    weights = info.block_weights + info.width * info.vocabulary
    return lengths, 2 * weights * lengths.sum() + 2 * info.depth * info.width * (lengths**2).sum()


def run(device):
    count = FILES_PER_LANGUAGE["cpu" if device == "cpu" else "gpu"]
    texts = [
        (file.content, language)
        for language, files in files_by_language().items()
        for file in [file for file in files if len(file.content) <= MOST_CHARACTERS][:count]
    ]
    table, results = write_files(WORK / "speed.jsonl", texts), {}
    for model in MODELS:
        lengths, operations = arithmetic(model, texts)
        speeds, ways = matrix_speeds(torch.device(device)), {}
        for way in WAYS:
            usage = measured("-m", "benchmarks.speed_peers", way, model, table, device)
            inside = json.loads(usage.printed.splitlines()[-1])
            ways[way] = inside | {"process_seconds": usage.seconds, "peak_mb": usage.peak_mb}
        gap = np.abs(np.subtract(ways["ours"]["loss"], ways["starter"]["loss"])).max()
        kept = ("seconds", "process_seconds", "peak_mb", "model_busy")
        results[model] = {
            "files": len(texts),
            "tokens": int(lengths.sum()),
            "shortest_and_longest": [int(lengths.min()), int(lengths.max())],
            "gflops": {name: speed / 1e9 for name, speed in speeds.items()},
            "floor_seconds": {name: operations / speed for name, speed in speeds.items()},
            "largest_gap_to_starters_loss": float(gap),
            "ways": {w: {k: v for k, v in row.items() if k in kept} for w, row in ways.items()},
        }
        print(model, json.dumps(results[model], indent=1), flush=True)
    save_result(
        f"speed-{torch.device(device).type}", version=aftertaste.__version__, models=results
    )


if __name__ == "__main__":
    run(sys.argv[1] if len(sys.argv) > 1 else "cuda:0" if torch.cuda.is_available() else "cpu")
