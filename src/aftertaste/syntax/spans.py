"""The syntax classes, and the character ranges that the parser and the lexer return."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Kind(IntEnum):
    """A token's syntax class. Traces store these numbers, so they never change."""

    OTHER = 0
    WHITESPACE = 1
    KEYWORD = 2
    IDENTIFIER = 3
    NUMBER = 4
    STRING = 5
    COMMENT = 6


@dataclass(frozen=True)
class Spans:
    """A text's classified character ranges. Text outside them is punctuation or whitespace."""

    lexemes: np.ndarray
    """Rows of start, end and kind. A string with code inside it is several lexemes."""
    literals: np.ndarray
    """Rows of start and end: each string as a whole, quotes and interpolated code included."""

    def ranges_of(self, kind: Kind) -> np.ndarray:
        return self.lexemes[self.lexemes[:, 2] == kind, :2]

    def kinds(self, length: int) -> np.ndarray:
        """Return the kind of each of the text's `length` characters."""
        starts, ends, kinds = self.lexemes.T
        sizes = ends - starts
        shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        character_kinds = np.zeros(length, np.uint8)
        character_kinds[np.arange(len(shifts)) + shifts] = np.repeat(kinds, sizes)
        return character_kinds


def as_rows(flat: list[int], width: int) -> np.ndarray:
    return np.array(flat, np.int64).reshape(-1, width)


def coverage_mask(ranges: np.ndarray, length: int) -> np.ndarray:
    """Return a mask of the positions inside any range, in linear time even if the ranges nest."""
    starts, ends = ranges.clip(0, length).T
    steps = np.bincount(starts, minlength=length + 1) - np.bincount(ends, minlength=length + 1)
    return np.cumsum(steps[:length]) > 0
