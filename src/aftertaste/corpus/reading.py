"""`read` and `read_labels`: inputs checked at once, then streamed as often as needed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from aftertaste.corpus.columns import ROW_NUMBERS, listed
from aftertaste.corpus.gathering import gather
from aftertaste.corpus.parts import Entry, InMemory, InTable, Part
from aftertaste.corpus.results import paths_of
from aftertaste.corpus.source import ReadSettings, SourceFile
from aftertaste.errors import AftertasteError, notice


class Corpus:
    """Files in a fixed order. Each pass reads them afresh, so their text is never all in memory."""

    def __init__(self, parts: Sequence[Part], count: int, named_paths: list[Any]) -> None:
        self.named_paths = named_paths
        self._parts, self._count = parts, count

    def __iter__(self) -> Iterator[SourceFile]:
        for part in self._parts:
            yield from part.files()

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Corpus of {self._count} files>"


class _Frame(Protocol):
    """A pyarrow Table, a pandas DataFrame or a datasets.Dataset."""

    @property
    def shape(self) -> Any: ...


Inputs: TypeAlias = (
    str | os.PathLike[str] | Iterable[str | os.PathLike[str] | SourceFile] | Corpus | _Frame
)


def read(inputs: Inputs, settings: ReadSettings | None = None) -> Corpus:
    """Find the files and check their ids and labels, so that mistakes show before a model loads."""
    if isinstance(inputs, Corpus):
        return inputs
    settings = settings or ReadSettings()
    given = list(inputs) if isinstance(inputs, Iterator) else inputs
    parts = gather(given, settings, text=True)
    if settings.keep_bad_rows:
        return Corpus(parts, sum(1 for part in parts for _ in part.entries()), paths_of(given))
    return Corpus(*_with_distinct_ids(parts), paths_of(given))


def read_labels(
    inputs: Inputs, settings: ReadSettings | None = None
) -> dict[str, tuple[bool | None, str | None]]:
    """Each id's label and language. Tables need no text column."""
    if isinstance(inputs, Corpus):
        parts = inputs._parts
    else:
        parts = _with_distinct_ids(gather(inputs, settings or ReadSettings(), text=False))[0]
    if not any(map(_has_labels, parts)):
        for part in parts:
            if isinstance(part, InTable):
                raise AftertasteError(
                    f"{part.table.name} has no label column that we know: it has "
                    f"{listed(part.table.columns)}. Name it with --label-column."
                )
        raise AftertasteError(
            "These files carry no labels. Give a table with sample_id and membership columns."
        )
    return {e.sample_id: (e.label, e.language) for part in parts for e in part.entries()}


def _has_labels(part: Part) -> bool:
    if isinstance(part, InTable):
        return part.columns.label is not None
    return isinstance(part, InMemory) and any(file.label is not None for file in part.given)


def _with_distinct_ids(parts: list[Part]) -> tuple[list[Part], int]:
    """The parts and their number of files. Languages that share ids get them as a prefix."""
    owners: dict[str, Part] = {}
    for part in parts:
        for entry in part.entries():
            owner = owners.get(entry.sample_id)
            if owner is None:
                owners[entry.sample_id] = part
            elif isinstance(part, InTable) and _are_siblings(owner, part):
                notice(
                    f"Ids such as {entry.sample_id!r} repeat across the data set's languages, so "
                    f"each gets a prefix, as in '{part.configuration}/{entry.sample_id}'."
                )
                return _with_distinct_ids([_qualified(other, part.split) for other in parts])
            else:
                raise _duplicate(entry, owner, part)
    if not owners:
        names = [part.table.name for part in parts if isinstance(part, InTable)]
        found = f"{names[0]} has no rows" if names else "The input has no files or rows"
        raise AftertasteError(f"{found}. Give source files, or a table that holds some.")
    return parts, len(owners)


def _are_siblings(first: Part, second: InTable) -> bool:
    return (
        isinstance(first, InTable)
        and first.split == second.split
        and "" != first.configuration != second.configuration != ""
        and not second.qualified
    )


def _qualified(part: Part, split: str | None) -> Part:
    """Splits are settled one by one, so that a split's ids are the same when it is read alone."""
    if isinstance(part, InTable) and part.split == split and part.configuration:
        return replace(part, qualified=True)
    return part


def _duplicate(entry: Entry, owner: Part, part: Part) -> AftertasteError:
    earlier = next(other for other in owner.entries() if other.sample_id == entry.sample_id)
    remedy = f"Name another --id-column, or number the rows with --id-column {ROW_NUMBERS}."
    if not isinstance(owner, InTable) and not isinstance(part, InTable):
        remedy = "Give each file its own id."
    elif isinstance(owner, InTable) and isinstance(part, InTable) and owner is not part:
        if owner.table.name == part.table.name:
            remedy = "Name that table once."
        elif owner.split and part.split and owner.split != part.split:
            remedy = f"Choose one --split, or number the rows with --id-column {ROW_NUMBERS}."
    places = dict.fromkeys([_place(owner, earlier), _place(part, entry)])
    return AftertasteError(
        f"Duplicate id {entry.sample_id[:100]!r} in {' and in '.join(places)}. {remedy}"
    )


def _place(part: Part, entry: Entry) -> str:
    if isinstance(part, InTable):
        return f"{part.table.name}, {part.table.unit} {entry.number}"
    return "the files given"
