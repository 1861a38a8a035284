"""Fitting 250,000 rows of a 3,072-wide, 30-layer model: python -m benchmarks.large_fit [ROWS]

The traces are synthetic, with a faint signal in both the token statistics and the states, so the
AUCs show only that the fit found it. The texts are 2 kB of real code, unrelated to the labels.
"""

import json
import resource
import sys
import time

import numpy as np

from aftertaste import SourceFile, Trace
from aftertaste.detectors.features import TEXT
from aftertaste.detectors.fitting import fit_on_traces, fit_text_detector
from aftertaste.detectors.parts import default_parts
from aftertaste.detectors.parts.base import probed_layers
from aftertaste.detectors.parts.dynamics import dynamics
from aftertaste.detectors.training import TrainingSet
from aftertaste.tracing import Traced
from benchmarks.debian_corpus import files_by_language
from benchmarks.places import save_result

WIDTH, DEPTH, TOKENS, CHARACTERS = 3072, 30, 256, 2000


def synthetic(count, files, traced):
    random = np.random.default_rng(0)
    layers = probed_layers(DEPTH)
    moves = [dynamics.stored_name(layer) for layer in range(DEPTH)]
    # Drawing every state anew would take longer than the fit: rows are windows on this noise.
    noise = random.standard_normal(50_000_000, dtype=np.float32).astype(np.float16)
    ends = np.arange(1, TOKENS) * 4
    for number in range(count):
        base, member = files[number % len(files)], bool(random.integers(2))
        file = SourceFile(str(number), f"{number}\n{base.content}", base.language, member)
        if not traced:
            yield Traced(file, None, "ok")
            continue
        entropy, luck = random.standard_exponential((2, TOKENS - 1), dtype=np.float32)
        sequence = (50_000 ** random.random(TOKENS)).astype(np.int32)
        start = random.integers(len(noise) - len(layers) * 2 * WIDTH)
        states = noise[start : start + len(layers) * 2 * WIDTH].reshape(-1, 2, WIDTH).copy()
        states[:, :, :16] += 0.1 * member
        trace = Trace(
            text=file.content,
            language=file.language,
            truncated=False,
            sequence=sequence,
            offsets=np.column_stack([ends - 4, ends]),
            kinds=sequence[1:] % 7,
            weights=luck,
            log_prob=-entropy * luck * (1.94 if member else 2),
            mean=-2 * entropy,
            deviation=entropy,
            top_log_prob=-entropy,
            top_ids=sequence[:-1],
            logit_z=entropy,
            prior_log_prob=-np.log1p(sequence[1:], dtype=np.float32),
            distance=np.sqrt(entropy),
            pooled=dict(zip(layers, states, strict=True)),
            extra=dict(zip(moves, random.random((DEPTH, 6), dtype=np.float32), strict=True)),
        )
        yield Traced(file, trace, "ok")


def fit_text(rows):
    with TrainingSet(rows, [TEXT]) as data:
        return fit_text_detector(data)


def fit_default(rows):
    return fit_on_traces(rows, default_parts(), DEPTH)


def run(count):
    files = [
        SourceFile("", file.content[:CHARACTERS], language)
        for language, files in files_by_language().items()
        for file in files
    ]
    results = {"rows": count, "width": WIDTH, "depth": DEPTH}
    # The smaller goes first, since a process's peak never falls.
    for name, fit in (("text", fit_text), ("aftertaste", fit_default)):
        started = time.process_time()
        report = fit(synthetic(count, files, traced=name != "text")).detector.report
        results[name] = {
            "cpu_seconds": time.process_time() - started,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
            "auc": report["detector"]["auc"],
            "parts": report.get("parts"),
        }
        print(name, json.dumps(results[name]), flush=True)
    save_result("large-fit", **results)


if __name__ == "__main__":
    run(int(sys.argv[1]) if len(sys.argv) > 1 else 250_000)
