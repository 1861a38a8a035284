"""Finding near-duplicate files in linear time, by MinHash and locality-sensitive hashing."""

import re
import zlib
from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SHINGLE_WORDS = 5
CHARACTERS_COMPARED = 200_000
_BANDS, _ROWS = 32, 4  # A signature is split into 32 bands of 4 hashes each.
_MAX_BUCKET_SIZE = 16
_WORD = re.compile(r"\w+|[^\w\s]")
_MULTIPLIERS = np.random.RandomState(0).randint(2**63, size=_BANDS * _ROWS, dtype=np.uint64) * 2 + 1


def duplicate_groups(texts: Iterable[str], threshold: float = 0.7) -> np.ndarray:
    """Return a group number for each text. Texts linked by a chain of near-duplicates share one.

    Two texts are near-duplicates when the estimated Jaccard similarity of their sets of five
    consecutive words and symbols reaches `threshold`. Whitespace is ignored.
    """
    signatures = np.array([_minhash_signature(text) for text in texts]).reshape(-1, _BANDS * _ROWS)
    count = len(signatures)
    pairs = [(i, i) for i in range(count)]
    for band in range(_BANDS):
        buckets: dict[bytes, list[int]] = {}
        for i, key in enumerate(signatures[:, band * _ROWS : (band + 1) * _ROWS]):
            bucket = buckets.setdefault(key.tobytes(), [])
            similar = [j for j in bucket if (signatures[i] == signatures[j]).mean() >= threshold]
            pairs += [(i, j) for j in similar]
            # Shared boilerplate puts unrelated files in one bucket. The cap keeps the time linear.
            if not similar and len(bucket) < _MAX_BUCKET_SIZE:
                bucket.append(i)
    if not count:
        return np.zeros(0, dtype=int)
    links = coo_array((np.ones(len(pairs)), tuple(np.array(pairs).T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _minhash_signature(text: str) -> np.ndarray:
    words = _WORD.findall(text[:CHARACTERS_COMPARED]) or [""]
    codes = np.array([zlib.crc32(w.encode("utf-8", "replace")) for w in words], dtype=np.uint64)
    count = max(len(codes) - SHINGLE_WORDS + 1, 1)
    shingles = np.zeros(count, dtype=np.uint64)
    for start in range(min(SHINGLE_WORDS, len(codes))):
        shingles = (shingles + codes[start : start + count]) * _MULTIPLIERS[start]
        shingles ^= shingles >> np.uint64(29)
    # Hash in chunks, because all the hashes of one large file would take 200 MB at once.
    chunks = np.array_split(np.unique(shingles), count // 4096 + 1)
    minima = np.min([(b[:, None] * _MULTIPLIERS).min(axis=0) for b in chunks if len(b)], axis=0)
    return (minima >> np.uint64(32)).astype(np.uint32)
