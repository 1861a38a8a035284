"""What every table format offers: column names, and rows that can be read again and again."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

Row = tuple[int, Sequence[Any]]
"""Where a row stands, for messages, and its cells."""

DAMAGED = "unreadable: a malformed row"


class Damaged(list[Any]):
    """The cells that could be made out in a row that can't be parsed."""


_FORMATS = {
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "feather": "arrow",
}


class Table(Protocol):
    name: str
    columns: list[str]
    unit: str
    """What a row's number counts: "line" or "row"."""

    def rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        """The cells of the `wanted` columns, given by position."""


class Stacked:
    """Tables with the same columns, one below the other."""

    unit = "row"

    def __init__(self, tables: Sequence[Table], name: str) -> None:
        self.tables, self.name, self.columns = tables, name, tables[0].columns

    def rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        return enumerate((cells for t in self.tables for _, cells in t.rows(wanted)), 1)


def table_name(name: str) -> tuple[str, str | None]:
    """A file name's stem and its table format, which is None for other files."""
    for ending in (".gz", ".gzip"):
        if name.lower().endswith(ending):
            name = name[: -len(ending)]
    stem, dot, extension = name.rpartition(".")
    return stem, _FORMATS.get(extension.lower()) if dot else None
