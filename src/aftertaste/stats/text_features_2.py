"""The second version of the text features, which adds to the first and is the one that `fit` uses.

It adds words with sublinear counts, character n-grams, and the marks that data pipelines leave.
Like the first version, it is a stored format, so no column or value may ever change.
"""

import re
import string
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from aftertaste.stats.text_features import (
    CHARACTERS_READ,
    TRAIT_VALUE,
    count_words,
    text_features,
    threshold_traits,
)

_COLUMN_BITS = 21
_NGRAM_LENGTH, _NGRAM_CHARACTERS = 5, 8000
# Only the n-grams with one hash value in four are kept. Neighbours overlap, so little is lost.
_NGRAM_SAMPLING_BITS = 2
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# UTF-8 that was decoded as Latin-1, Windows-1252 or Mac Roman, as `chardet` sometimes does.
_MOJIBAKE = re.compile("[ÂÃ][\x80-\xbf]|â€|ï»¿|√[^\x00-\x7f]|‚Ä")
_GENERATED = re.compile(rb"auto-?generated|automatically generated")
_HEADER_LINES = 5
_MEAN_LINE_LENGTHS = (15, 20, 25, 30, 40, 50, 70, 100)
_LETTER_PERCENTS = (25, 40, 50, 55, 60, 65, 70)
_WORD_COUNTS = (9, 20)


def text_features_2(texts: Iterable[str]) -> sparse.csr_matrix:
    """Return a sparse row for each text. Its first columns are those of `text_features`."""
    texts = list(texts)
    rows = list(map(_added_features, texts))
    columns, values = (np.concatenate(each) for each in zip(*rows, strict=True))
    ends = np.cumsum([0, *(len(row[0]) for row in rows)])
    added = sparse.csr_matrix((values, columns, ends), shape=(len(texts), 1 << _COLUMN_BITS))
    added.sum_duplicates()
    return sparse.hstack([text_features(texts), added], "csr")


def pipeline_traits(text: str, words: Counter[bytes]) -> list[str]:
    """Return what the filters and decoders of The Stack v2 and The Heap would notice in a text."""
    data = text.encode("utf-8", "replace")
    lines = data.split(b"\n")
    letters = len(data) - len(data.translate(None, string.ascii_letters.encode()))
    checks = {
        "has mojibake": _MOJIBAKE.search(text),
        "has a replacement character": "\ufffd" in text,
        "has a generated-file header": _GENERATED.search(b"\n".join(lines[:_HEADER_LINES]).lower()),
    }
    mean_line, letter_percent = len(data) // len(lines), 100 * letters // max(len(data), 1)
    return [
        *(name for name, holds in checks.items() if holds),
        *threshold_traits("has a mean line of over {} bytes", mean_line, _MEAN_LINE_LENGTHS),
        *threshold_traits("has over {}% letters", letter_percent, _LETTER_PERCENTS),
        *threshold_traits("has over {} words", words.total(), _WORD_COUNTS),
    ]


def _added_features(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values of one text."""
    head = text[:CHARACTERS_READ]
    words = count_words(head.encode("utf-8", "replace"))
    traits = pipeline_traits(head, words)
    ngrams, ngram_counts = _hashed_ngrams(head[:_NGRAM_CHARACTERS].encode("utf-8", "replace"))
    names = [*words, *map(str.encode, traits)]
    hashes = np.fromiter(map(zlib.crc32, names), np.uint32, len(names)) % (1 << _COLUMN_BITS)
    values = _sublinear(list(words.values())), [TRAIT_VALUE] * len(traits), _sublinear(ngram_counts)
    return np.append(hashes, ngrams).astype(np.int32), np.concatenate(values).astype(np.float32)


def _hashed_ngrams(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of a fixed sample of all byte n-grams, and how often each occurs."""
    codes = np.frombuffer(data, np.uint8).astype(np.uint64)
    packed = np.zeros(max(len(codes) - _NGRAM_LENGTH + 1, 0), np.uint64)
    for offset in range(_NGRAM_LENGTH):
        packed = packed << np.uint64(8) | codes[offset : offset + len(packed)]
    hashes = packed * _FIBONACCI_MULTIPLIER >> np.uint64(64 - _COLUMN_BITS - _NGRAM_SAMPLING_BITS)
    return np.unique(hashes[hashes < 1 << _COLUMN_BITS], return_counts=True)


def _sublinear(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return 1 + log(count), scaled to unit length."""
    values = 1 + np.log(np.asarray(counts, float))
    return values / (np.linalg.norm(values) or 1)
