"""Small functions of token arrays that several attacks share. Stored detectors rest on them."""

import zlib

import numpy as np

# A token that the model is all but sure of has σ near 0; dividing by it amplifies rounding.
LEAST_DEVIATION = 1e-4
# Tokenizers number their tokens roughly from common to rare.
RARE_IDS = (1_000, 5_000, 20_000)


def lowest(values: np.ndarray, fraction: float) -> np.ndarray:
    """The lowest `fraction` of the values, and always at least one."""
    count = max(int(len(values) * fraction), 1)
    return np.partition(values, count - 1)[:count]


def moving_average(values: np.ndarray, width: int) -> np.ndarray:
    width = min(width, len(values))
    return np.convolve(values, np.full(width, 1 / width), mode="valid")


def ends_new_ngram(sequence: np.ndarray, n: int) -> np.ndarray:
    """For each token after the first: has the file not yet spelled out the n-gram that it ends?"""
    tokens = sequence.astype(np.uint64) + np.uint64(1)
    codes = tokens.copy()
    for back in range(1, min(n, len(tokens))):
        codes[back:] = codes[back:] * np.uint64(0x9E3779B97F4A7C15) + tokens[:-back]
    new = np.zeros(len(sequence) - 1, dtype=bool)
    new[np.unique(codes[1:], return_index=True)[1]] = True
    return new


def loss_ratio(other: float, own: float) -> float:
    """One mean log-probability over another, which may be 0 for a file that is known by heart."""
    return other / min(own, -1e-6)


def seeded_by(sequence: np.ndarray) -> np.random.RandomState:
    """Random numbers that depend on the tokens alone, so that a score never depends on the run."""
    return np.random.RandomState(zlib.crc32(sequence.astype("<i4").tobytes()))
