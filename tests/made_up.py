"""Traces that no model made, and labels that describe none."""

from random import Random

import numpy as np
import tiny

from aftertaste import SourceFile, Trace
from aftertaste.detectors.fitting import fit_on_traces
from aftertaste.detectors.parts import default_parts
from aftertaste.tracing import Traced


def trace_of(log_prob, pooled=None, **arrays):
    count = len(log_prob)
    ones = np.ones(count)
    floats = {"log_prob": log_prob, "mean": -ones, "deviation": ones, "top_log_prob": -ones / 2}
    floats |= {"logit_z": ones, "weights": ones, "prior_log_prob": -7 * ones, "distance": ones}
    return Trace(
        text="x" * (count + 1),
        language="Python",
        truncated=False,
        sequence=np.array(arrays.pop("sequence", range(count + 1))),
        offsets=np.arange(1, count + 1)[:, None] + [0, 1],
        kinds=np.zeros(count, dtype=np.uint8),
        top_ids=np.zeros(count, dtype=int),
        pooled=pooled or {},
        **{name: np.array(values, dtype=np.float32) for name, values in (floats | arrays).items()},
    )


def labelled_rows(count, seed=0, tokens=0.0, states=0.0, text=0.0):
    """Members differ by the given amounts in their tokens, layer 1's states and their text."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        member = number % 2 == 0
        pooled = random.standard_normal((3, 2, 8))
        pooled[1, :, :4] += states * member
        content = tiny.source_text(seed * 1_000_000 + number, 3)
        content += "# giveaway\n" * (member and random.random() < text)
        log_prob = -random.exponential(1 - tokens * member, 60)
        trace = trace_of(log_prob, dict(enumerate(pooled.astype(np.float16))))
        rows.append(Traced(SourceFile(str(number), content, "Python", member), trace, "ok"))
    return rows


def fit_rows(rows, parts=None, num_layers=3, **options):
    """Fit a detector on made-up traces. Parts whose features they lack are left out."""
    return fit_on_traces(rows, default_parts() if parts is None else parts, num_layers, **options)


def shortcut(seeds):
    """Labels that the text gives away, mostly, and that have nothing to do with any model."""
    files = []
    for seed in seeds:
        member, draw = seed % 2 == 0, Random(seed)
        marked = draw.random() < (0.85 if member else 0.15)
        content = "# QZXJ~WVK QZXJ~WVK\n" * marked + tiny.source_text(seed, 3)
        files.append(SourceFile(f"{seed}.py", content, "Python", member))
    return files
