"""Recognising old code by its lines, wherever it has moved since the cutoff.

Git follows a file only while half of it stays together. It loses a module that is split into many
files, and a file that is deleted in one commit and comes back, edited, in another.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

_MIN_LINE_CHARACTERS = 12
_BOILERPLATE_FILES = 3
"""A line that this many later files have, such as a licence's, says nothing of a file's age."""
# Lower limits would also remove new code that merely resembles the old. Such controls score high,
# so removing them would make the suspects look seen.
_MIN_OLD_SHARE, _MIN_OLD_RUN = 0.5, 8


@dataclass(frozen=True)
class OldCode:
    """The hashes of the lines of some later files that are old, and of their boilerplate."""

    old: frozenset[int] = frozenset()
    boilerplate: frozenset[int] = frozenset()

    @classmethod
    def find(cls, later_texts: Iterable[str], old_texts: Iterable[str]) -> "OldCode":
        counts = Counter(line for text in later_texts for line in set(_line_hashes(text)))
        old = (line for text in old_texts for line in _line_hashes(text) if line in counts)
        boilerplate = (line for line, count in counts.items() if count >= _BOILERPLATE_FILES)
        return cls(frozenset(old), frozenset(boilerplate))

    def __or__(self, other: "OldCode") -> "OldCode":
        return OldCode(self.old | other.old, self.boilerplate | other.boilerplate)

    def is_most_of(self, text: str) -> bool:
        """Return whether at least half of the lines of a later file or function are old."""
        is_old = self._is_old(text)
        return bool(is_old) and sum(is_old) >= _MIN_OLD_SHARE * len(is_old)

    def is_in(self, text: str) -> bool:
        """Return whether a later file or function is mostly old, or has a passage that is."""
        runs = (sum(run) for _, run in groupby(self._is_old(text)))
        return max(runs, default=0) >= _MIN_OLD_RUN or self.is_most_of(text)

    def _is_old(self, text: str) -> list[bool]:
        return [line in self.old for line in _line_hashes(text) if line not in self.boilerplate]


def _line_hashes(text: str) -> list[int]:
    """Return a hash of each line that isn't short. Spaces don't count, since code is reindented."""
    lines = ("".join(line.split()) for line in text.splitlines())
    return [hash(line) for line in lines if len(line) >= _MIN_LINE_CHARACTERS]
