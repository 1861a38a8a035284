"""The report's map of the input: a row for each folder, with a square for each file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from aftertaste.auditing.evidence.interface import ALL_VERDICTS
from aftertaste.corpus.exclusion import NOT_SOURCE

MAX_FOLDERS, MAX_SQUARES = 25, 60


class Folder(NamedTuple):
    name: str
    squares: list[tuple[str, str]]
    """The name and the verdict of its first files, strongest verdict first."""
    counts: dict[str, int]
    """How many of all its files have each verdict."""


def folders(files: Iterable[Mapping[str, Any]], shorten_id: Callable[[str], str]) -> list[Folder]:
    """Group the source files of `files.csv` by folder. Those with most evidence come first."""
    grouped = defaultdict(list)
    for file in files:
        if file["status"] != NOT_SOURCE:
            folder, _, name = shorten_id(file["sample_id"]).rpartition("/")
            grouped[folder].append((name, file["verdict"]))
    result = []
    for name, squares in grouped.items():
        squares.sort(key=lambda square: ALL_VERDICTS.index(square[1]))
        counts = dict(Counter(verdict for _, verdict in squares))
        result.append(Folder(name, squares[:MAX_SQUARES], counts))
    return sorted(result, key=lambda each: [-each.counts.get(v, 0) for v in ALL_VERDICTS])
