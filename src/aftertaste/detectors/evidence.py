"""A trace's token-level evidence as one row of numbers.

Stored detectors hold a weight for each number, so any change here needs a new detector format.
"""

import numpy as np

from aftertaste.attacks.statistics import RARE_IDS, ends_new_ngram
from aftertaste.detectors.label_free import RARE_PRIOR_SURPRISE, prior_surprise
from aftertaste.syntax import Kind
from aftertaste.tracing import Trace

LANGUAGES = ("Go", "Java", "Python", "Ruby", "Rust")
# Hinges let a linear model learn any curve. Training mostly removes the deepest surprises.
_SURPRISES = np.array([0, 0.5, 1, 2, 4, 7, 10, 13])[:, None]
_ENTROPIES = np.array([0, 0.5, 1, 2, 4, 6])[:, None]
_PRIOR_SURPRISES = (8, RARE_PRIOR_SURPRISE)
_FURTHEST = 2.0
_RUNS = (4, 16)
_HALF_TRUSTED_LENGTH = 256


def evidence(trace: Trace) -> np.ndarray:
    surprise, entropy, count = -trace.log_prob, -trace.mean, len(trace.ids)
    core = core_terms(trace.log_prob, trace.mean)
    new = [ends_new_ngram(trace.sequence, n) for n in (1, 2, 3)]
    first_use = new[0] & (trace.kinds != Kind.WHITESPACE)
    groups = np.stack(
        [new[0], new[1] & ~new[0], new[2] & ~new[1], ~new[2]]
        + [first_use & (trace.ids > least) for least in RARE_IDS]
        + [new[1] & (entropy > 4)]
    )
    syntax = np.stack([trace.kinds == kind for kind in Kind])
    run = _verbatim_run(trace)
    others = np.stack(
        [
            trace.deviation,
            trace.deviation**2,
            trace.top_log_prob,
            trace.logit_z,
            np.log1p(trace.ids),
            np.diff(trace.offsets)[:, 0].clip(0, 20),
            *[new[2] & (run >= least) for least in _RUNS],
        ]
    )
    sums = [
        (groups @ core.T).ravel(),
        (_baseline_weights(trace, new[0], new[2]) @ core[:3].T).ravel(),
        syntax.sum(axis=1),
        syntax @ (entropy - surprise),
        (surprise - _SURPRISES).clip(min=0).sum(axis=1),
        (entropy - _ENTROPIES).clip(min=0).sum(axis=1),
        others.sum(axis=1),
        np.outer([trace.language == name for name in LANGUAGES], core[:3].sum(axis=1)).ravel(),
    ]
    return np.append(shrunk(np.concatenate(sums), count), np.float32(np.log(count)))


def core_terms(log_prob: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """What is summed over each group of tokens: a count, entropy, and surprise in four forms."""
    deep = [(-log_prob - least).clip(min=0) for least in (7, 11)]
    return np.stack([np.ones(len(mean)), -log_prob, -mean, np.exp(log_prob), *deep])


def shrunk(sums: np.ndarray, count: int) -> np.ndarray:
    """Sums as means, made smaller for short files, whose noise would crowd the 1% tail."""
    return (sums * np.sqrt(count / (count + _HALF_TRUSTED_LENGTH)) / count).astype(np.float32)


def _baseline_weights(trace: Trace, new_token: np.ndarray, new_trigram: np.ndarray) -> np.ndarray:
    """Ways to weigh tokens by how rare they are, and how unusual the state before them is."""
    prior, distance = prior_surprise(trace), trace.distance.clip(max=_FURTHEST)
    rare, rarest = ((prior - least).clip(min=0) for least in _PRIOR_SURPRISES)
    either = [prior, distance, rarest]
    return np.vstack([either * new_token, [*either, rare, prior * distance] * new_trigram])


def _verbatim_run(trace: Trace) -> np.ndarray:
    """For each token, how many in a row up to it were the model's own first choice."""
    places = np.arange(1, len(trace.ids) + 1)
    return places - np.maximum.accumulate(places * (trace.top_ids != trace.ids))
