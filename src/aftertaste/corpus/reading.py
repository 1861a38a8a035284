"""`read` and `read_labels`: inputs checked at once, then streamed as often as needed."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.columns import ROW_NUMBERS, has_text, listed
from aftertaste.corpus.description import describe
from aftertaste.corpus.readers import IndexEntry, MemoryReader, Reader, ResolvedInputs, TableReader
from aftertaste.corpus.source import ReadSettings, SourceFile
from aftertaste.corpus.writing import unguarded

_log = logging.getLogger(__name__)


class Corpus:
    """Files in a fixed order. Each pass reads them afresh, so their text is never all in memory."""

    def __init__(self, resolved: ResolvedInputs) -> None:
        self._readers, self.named_paths = resolved.readers, resolved.named
        if resolved.settings.keep_bad_rows:
            counts = [sum(1 for _ in reader.index()) for reader in self._readers]
        else:
            counts = self._check_ids()
        self._count = sum(counts)
        self.description = describe(resolved, counts)
        """What was read, from which columns, and what was passed over."""

    def log_description(self, prompt_column: str | None = None) -> None:
        if not all(isinstance(reader, MemoryReader) for reader in self._readers):
            for line in self.description.lines(prompt_column):
                _log.info("%s", line)

    def __iter__(self) -> Iterator[SourceFile]:
        for reader in self._readers:
            yield from reader.files()

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Corpus of {self._count} files>"

    def column(self, name: str, flag: str) -> dict[str, str]:
        """Each id's cell in the column that the user named with `flag`."""
        cells: dict[str, str] = {}
        for reader in self._readers:
            if not isinstance(reader, TableReader):
                raise AftertasteError(f"{flag} needs tables, and some input is none. Drop it.")
            cells |= reader.column(name, flag)
        return cells

    def _check_ids(self) -> list[int]:
        """Each reader's number of files. Languages that share ids get their name as a prefix."""
        owners: dict[str, Reader] = {}
        counts = []
        for reader in self._readers:
            before = len(owners)
            for entry in reader.index():
                if (owner := owners.get(entry.sample_id)) is None:
                    owners[entry.sample_id] = reader
                elif isinstance(reader, TableReader) and _are_siblings(owner, reader):
                    notice(
                        f"Ids such as {entry.sample_id!r} repeat across the data set's languages, "
                        f"so each gets a prefix, such as '{reader.shard.configuration}/'."
                    )
                    self._readers = [_prefixed(r, reader.shard.split) for r in self._readers]
                    return self._check_ids()
                else:
                    raise _duplicate(entry, owner, reader)
            counts.append(len(owners) - before)
        if not owners:
            names = [reader.name for reader in self._readers if isinstance(reader, TableReader)]
            found = f"{names[0]} has no rows" if names else "The input has no files or rows"
            raise AftertasteError(f"{found}. Give source files, or a table that holds some.")
        return counts


class _Frame(Protocol):
    """A pyarrow Table, a pandas DataFrame or a datasets.Dataset."""

    @property
    def shape(self) -> Any: ...


Inputs: TypeAlias = (
    str | os.PathLike[str] | Iterable[str | os.PathLike[str] | SourceFile] | Corpus | _Frame
)


def read(inputs: Inputs, settings: ReadSettings | None = None, *, quiet: bool = False) -> Corpus:
    """Find the files and check their ids and labels, so that mistakes show before a model loads."""
    return _corpus(inputs, settings, text=True, quiet=quiet)


def read_labels(
    inputs: Inputs, settings: ReadSettings | None = None
) -> dict[str, tuple[bool | None, str | None]]:
    """Each id's label and language. Tables need no text column."""
    readers = _corpus(inputs, settings, text=False)._readers
    if not any(map(_has_labels, readers)):
        for table in (reader.table for reader in readers if isinstance(reader, TableReader)):
            raise AftertasteError(
                f"{table.name} has no label column that we know: it has {listed(table.columns)}. "
                "Name it with --label-column."
            )
        raise AftertasteError(
            "These files carry no labels. Give a table with sample_id and membership columns."
        )
    labels = {}
    for reader in readers:
        # One of our own tables, with labels added, still has its ids guarded.
        guarded = (
            isinstance(reader, TableReader)
            and reader.table.separator
            and not has_text(reader.table)
        )
        for sample_id, label, language, _ in reader.index():
            labels[unguarded(sample_id) if guarded else sample_id] = label, language
    return labels


def _corpus(
    inputs: Inputs, settings: ReadSettings | None, text: bool, quiet: bool = False
) -> Corpus:
    if isinstance(inputs, Corpus):
        return inputs
    corpus = Corpus(ResolvedInputs(inputs, settings or ReadSettings(), text=text))
    if not quiet:
        corpus.log_description()
    return corpus


def _has_labels(reader: Reader) -> bool:
    if isinstance(reader, TableReader):
        return reader.columns.label is not None or reader.label is not None
    return any(entry.label is not None for entry in reader.index())


def _are_siblings(first: Reader, second: TableReader) -> bool:
    return (
        isinstance(first, TableReader)
        and first.shard.split == second.shard.split
        and "" != first.shard.configuration != second.shard.configuration != ""
        and not second.id_prefix
    )


def _prefixed(reader: Reader, split: str | None) -> Reader:
    """Splits are settled one by one, so that a split's ids are the same when it is read alone."""
    if (
        isinstance(reader, TableReader)
        and reader.shard.split == split
        and reader.shard.configuration
    ):
        return replace(reader, id_prefix=f"{reader.shard.configuration}/")
    return reader


def _duplicate(entry: IndexEntry, owner: Reader, reader: Reader) -> AftertasteError:
    earlier = next(other for other in owner.index() if other.sample_id == entry.sample_id)
    remedy = f"Name another --id-column, or number the rows with --id-column {ROW_NUMBERS}."
    if not isinstance(owner, TableReader) and not isinstance(reader, TableReader):
        remedy = "Give each file its own id."
    elif isinstance(owner, TableReader) and isinstance(reader, TableReader) and owner is not reader:
        if owner.name == reader.name:
            remedy = "Name that table once."
        elif owner.shard.split and reader.shard.split not in (None, owner.shard.split):
            remedy = f"Choose one --split, or number the rows with --id-column {ROW_NUMBERS}."
    places = dict.fromkeys(
        each.table.place(at.number) if isinstance(each, TableReader) else each.name
        for each, at in ((owner, earlier), (reader, entry))
    )
    return AftertasteError(
        f"Duplicate id {entry.sample_id[:100]!r} in {' and in '.join(places)}. {remedy}"
    )
