"""SERSEM's character weights (arXiv 2604.01147), which favour text specific to a file's author."""

import functools
import gzip
import json
import re
import threading
from importlib import resources

import numpy as np

from aftertaste.syntax.spans import Kind, Spans, coverage_mask

BOILERPLATE = 0.1
STANDARD = 1.0
LONG_IDENTIFIER = 3.0
LONG_STRING = 5.0
FORMATTING = 5.0
PERSONAL = 10.0
"""Comments, developer markers and identifiers that are not English."""

# Developer markers match as whole words in any case, so `toDouble` and `shack` contain none.
_MARKER = re.compile(
    r"[TtFfHhNn](?<![A-Za-z].)(?i:(?<=t)odo|(?<=f)ixme|(?<=h)ack|(?<=n)ote to self)(?![a-z])"
)

# Each pattern starts with a literal, which makes the search fast. Its group is the violation.
_LINT_PATTERNS = (
    r"\n(\t+ | +\t)",
    r"(  (?<=\S  ) *)(?=[^\s#])(?!//|/\*)",
)
_PYTHON_LINT_PATTERNS = (
    r"\n(\t)",
    r"\n[^\r\n]{79}([^\r\n])",
    r"( (?<![ \t] )[ \t]*)(?=[\r\n])",
    r"(,)(?=[^\s)\]])",
    r"[(\[{]( )(?=[^\s#])",
    r"( (?<=[^\s,] ))[)\]},;]",
)
_CHECKS = tuple(map(re.compile, _LINT_PATTERNS))
_PYTHON_CHECKS = tuple(map(re.compile, _LINT_PATTERNS + _PYTHON_LINT_PATTERNS))

SHORTEST_CHECKED = 4
"""Shorter words may be abbreviations, so they count as English, as in SERSEM."""

# An acronym, or a word of any script that runs until the next capital.
_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+")
_DICTIONARY_LOCK = threading.Lock()


def character_weights(text: str, language: str, spans: Spans, kinds: np.ndarray) -> np.ndarray:
    """Return a weight for each character. A token's weight is the maximum over its characters.

    SERSEM gives plain characters 1, then lowers a plain token to 0.1 unless it starts an identifier
    of four characters or more. Equivalently, this gives plain characters 0.1, and 1 to the first
    character of each such identifier. Weights are assigned in increasing order, so the highest
    wins.
    """
    length = len(text)
    weights = np.full(length, BOILERPLATE, np.float32)
    names = spans.ranges_of(Kind.IDENTIFIER)
    sizes = names[:, 1] - names[:, 0]
    weights[names[sizes >= 4, 0]] = STANDARD
    weights[coverage_mask(names[sizes > 10], length)] = LONG_IDENTIFIER

    long_strings = spans.literals[spans.literals[:, 1] - spans.literals[:, 0] > 15]
    weights[coverage_mask(long_strings, length) & (kinds == Kind.STRING)] = LONG_STRING
    around = _lint_positions(text, language, kinds)[:, None] + np.arange(-2, 3)
    weights[around.clip(0, length - 1)] = FORMATTING

    foreign = np.array([_is_non_english(text[start:end]) for start, end in names.tolist()], bool)
    weights[coverage_mask(names[foreign], length) | (kinds == Kind.COMMENT)] = PERSONAL
    for marker in _MARKER.finditer(text):
        weights[marker.start() : marker.end()] = PERSONAL
    return weights


def _lint_positions(text: str, language: str, kinds: np.ndarray) -> np.ndarray:
    """Return the positions of formatting violations, outside strings and comments.

    As in SERSEM's released code, every language is checked for indentation that mixes tabs and
    spaces, and for runs of spaces inside a line. For Python, SERSEM calls flake8; this reimplements
    its most common checks.
    """
    lines = "\n" + text
    checks = _PYTHON_CHECKS if language == "python" else _CHECKS
    positions = np.array(
        [m.start(1) - 1 for check in checks for m in check.finditer(lines)], np.int64
    )
    return positions[kinds[positions] < Kind.STRING]


@functools.cache
def _load_english_words() -> frozenset[str]:
    # Load only the word list. A SpellChecker would also build an index for corrections.
    packed = resources.files("spellchecker").joinpath("resources/en.json.gz").read_bytes()
    return frozenset(json.loads(gzip.decompress(packed)))


@functools.lru_cache(maxsize=1 << 16)
def _is_non_english(identifier: str) -> bool:
    """Return whether at least half of the identifier's words are not English."""
    with _DICTIONARY_LOCK:
        english = _load_english_words()
    words = _WORD.findall(identifier)
    unknown = sum(
        (len(word) >= SHORTEST_CHECKED or not word.isascii()) and word.lower() not in english
        for word in words
    )
    return 2 * unknown >= len(words) > 0
