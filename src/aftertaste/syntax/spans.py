"""Syntax classes, and the character ranges in which the parser and the lexer report them."""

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
    """A text's classified character ranges. What no range covers is punctuation or whitespace."""

    lexemes: np.ndarray
    """Rows of start, end and kind. A string with code inside it is several lexemes."""
    literals: np.ndarray
    """Rows of start and end: each string as a whole, quotes and interpolated code included."""

    def of(self, kind: Kind) -> np.ndarray:
        return self.lexemes[self.lexemes[:, 2] == kind, :2]

    def kinds(self, length: int) -> np.ndarray:
        """The kind of each of the text's characters."""
        starts, ends, kinds = self.lexemes.T
        sizes = ends - starts
        shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        painted = np.zeros(length, np.uint8)
        painted[np.arange(len(shifts)) + shifts] = np.repeat(kinds, sizes)
        return painted


def rows(flat: list[int], width: int) -> np.ndarray:
    return np.array(flat, np.int64).reshape(-1, width)


def covered(ranges: np.ndarray, length: int) -> np.ndarray:
    """Which positions lie in any of the ranges, in linear time however they nest."""
    starts, ends = ranges.clip(0, length).T
    steps = np.bincount(starts, minlength=length + 1) - np.bincount(ends, minlength=length + 1)
    return np.cumsum(steps[:length]) > 0
