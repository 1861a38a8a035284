"""What a file looks like to a reader who has no model: its words and its layout.

Saved classifiers hold one weight for each column, so everything that decides a column or a value
is a stored format, the wording of the layout traits included. It is all defined on UTF-8 bytes and
CRC-32, which no version of Python, Unicode or a library changes.
"""

import re
import string
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

COLUMNS = 1 << 20
CHARACTERS_READ = 100_000
_TRAIT_VALUE = 0.1

_SYMBOLS = string.punctuation.replace("_", "").encode()
_SEPARATORS = _SYMBOLS + bytes(range(32))
_TO_WORDS = bytes.maketrans(
    _SEPARATORS + string.ascii_uppercase.encode(),
    b" " * len(_SEPARATORS) + string.ascii_lowercase.encode(),
)
_INDENT = re.compile(rb"\n( +)[^\s*]")
_SEQUENCES = {
    b"\r\n": "has CRLF line ends",
    b"\n\t": "indents with tabs",
    b"\n\n\n": "has two blank lines in a row",
    b" \n": "has a line that ends in a space",
    b" \r": "has a line that ends in a space",
    b"\t\n": "has a line that ends in a tab",
    b"\n{": "has a line that starts with {",
    **{
        text.encode(): f"contains {text}"
        for text in ('"""', "'''", "//", "/*", "/**", "///", "->", "=>", "::", "){")
    },
    **{bytes([symbol]): f"contains {chr(symbol)}" for symbol in _SYMBOLS},
}


@dataclass(frozen=True)
class Cue:
    """A word or a trait of layout that is commoner on one side than on the other."""

    description: str
    """What is true of a file, such as "starts with whitespace"."""
    member: bool
    """The label of the side where it is commoner."""
    member_share: float
    non_member_share: float


def text_features(texts: Iterable[str]) -> sparse.csr_matrix:
    """A row for each text: its word counts, scaled to length 1, and its layout traits.

    The words are those of an ordinary bag of words, in lower case and with identifiers whole. A
    data set that keeps only such a classifier's mistakes can then be separated again.
    """
    columns, values, ends = array("i"), array("f"), [0]
    for text in texts:
        words, traits = _read(text)
        counts = np.fromiter(words.values(), np.float64, len(words))
        # No word holds a space and every trait does, so the two never share a name.
        names = [*words, *map(str.encode, traits)]
        hashes = np.fromiter(map(zlib.crc32, names), np.uint32, len(names))
        columns.frombytes((hashes % COLUMNS).astype(np.int32).tobytes())
        values.frombytes((counts / (np.linalg.norm(counts) or 1)).astype(np.float32).tobytes())
        values.extend([_TRAIT_VALUE] * len(traits))
        ends.append(len(values))
    arrays = np.frombuffer(values, np.float32), np.frombuffer(columns, np.int32), ends
    features = sparse.csr_matrix(arrays, shape=(len(ends) - 1, COLUMNS))
    features.sum_duplicates()
    return features


def cues(texts: Iterable[str], labels: Sequence[bool] | np.ndarray, count: int = 10) -> list[Cue]:
    """The words and traits whose shares of the files differ most between the two sides.

    They describe a difference and don't prove one: the best of thousands always differ a little.
    """
    sides = np.asarray(labels, bool).tolist()
    files: dict[bool, Counter[str | bytes]] = {True: Counter(), False: Counter()}
    for text, side in zip(texts, sides, strict=True):
        words, traits = _read(text)
        files[side].update([*traits, *words])
    sizes = {side: sides.count(side) for side in files}
    if not all(sizes.values()):
        return []

    def share(name: str | bytes, side: bool) -> float:
        return files[side][name] / sizes[side]

    gaps = {
        name: abs(share(name, True) - share(name, False)) for name in files[True] | files[False]
    }
    best: dict[str | bytes, Cue] = {}
    for name in sorted(gaps, key=gaps.__getitem__, reverse=True):
        if len(best) >= count or gaps[name] == 0:
            break
        ours, theirs = share(name, True), share(name, False)
        if isinstance(name, bytes):
            word = name.decode(errors="replace")
            word = word if len(word) <= 40 else word[:39] + "…"
            best[name] = Cue(f'contains the word "{word}"', ours > theirs, ours, theirs)
        else:
            # Of the steps on one scale, such as length, only the most telling is worth showing.
            best.setdefault(re.sub(r"\d+", "", name), Cue(name, ours > theirs, ours, theirs))
    return list(best.values())


def _read(text: str) -> tuple[Counter[bytes], list[str]]:
    head = text[:CHARACTERS_READ].encode("utf-8", "replace")
    tail = text[-4:].encode("utf-8", "replace").replace(b"\r", b"")
    words = Counter(head.translate(_TO_WORDS).split())
    lines = head.split(b"\n")
    blank_percent = 100 * (lines.count(b"") + lines.count(b"\r")) // len(lines)
    indents = set(map(len, _INDENT.findall(head)))
    opening = head.lstrip()[:1]
    checks = {
        "starts with whitespace": head[:1].isspace(),
        "starts with a blank line": head.startswith((b"\n", b"\r")),
        "starts with a byte-order mark": text.startswith("\ufeff"),
        f"opens with {opening.decode('latin-1')}": opening and opening in _SYMBOLS,
        "ends with a line end": tail.endswith(b"\n"),
        "ends with a blank line": tail.endswith(b"\n\n"),
        "ends with a space or a tab": tail.endswith((b" ", b"\t")),
        "has characters outside ASCII": not head.isascii(),
        f"has a smallest indent of {min(indents, default=0)} spaces": indents,
        "indents by an odd number of spaces": any(width % 2 for width in indents),
    }
    traits = [name for name, holds in checks.items() if holds]
    traits += dict.fromkeys(name for sequence, name in _SEQUENCES.items() if sequence in head)
    traits += _steps("is over {} characters long", len(text), _LENGTHS)
    traits += _steps("has over {} lines", len(lines), _LINES)
    traits += _steps("has a line of over {} bytes", max(map(len, lines)), _WIDTHS)
    traits += _steps("has over {}% blank lines", blank_percent, (5, 10, 15, 20, 30))
    return words, traits


_LENGTHS = (100, 200, 350, 500, 750, 1000, 1500, 2000, 3000, 5000, 8000, 15_000, 30_000, 100_000)
_LINES = (3, 6, 12, 25, 50, 100, 200, 400, 1000)
_WIDTHS = (40, 60, 80, 100, 120, 200, 1000)


def _steps(wording: str, value: int, steps: Sequence[int]) -> list[str]:
    """A trait for each step passed, so that a linear model can learn any curve over the scale."""
    return [wording.format(step) for step in steps if value > step]
