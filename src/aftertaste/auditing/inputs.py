"""Reading the suspects and the controls, so that they agree on how languages are named."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import NotRequired

from aftertaste.auditing.cutoff import parse_cutoff, split_at_cutoff
from aftertaste.auditing.samples import describe_controls_needed
from aftertaste.corpus import Inputs, ReadSettings, SourceFile, canonical_language, read, splits
from aftertaste.corpus.columns import NO_LABELS
from aftertaste.errors import AftertasteError, notice, notice_unused
from aftertaste.outputs import PathLike

_OWN_REPORT = '<meta name="generator" content="aftertaste">'


class CutoffRecord(TypedDict):
    """How `--cutoff` split the files. `commits` holds each repository's HEAD."""

    date: str
    commits: dict[str, str]
    edited_since: int
    uncommitted: int


class InputRecord(TypedDict):
    """Where the files came from, and the `ReadSettings` that they were read with."""

    inputs: list[str]
    reading: Mapping[str, Any]
    cutoff: NotRequired[CutoffRecord]
    control_inputs: NotRequired[list[str]]
    control_reading: NotRequired[Mapping[str, Any]]


@dataclass(frozen=True)
class LazyFiles:
    """Files that are read afresh on each pass, so that their text is never all in memory."""

    parts: Sequence[Iterable[SourceFile]]
    assumed_language: str | None = None
    ignore_languages: bool = False

    def __iter__(self) -> Iterator[SourceFile]:
        for part in self.parts:
            for file in part:
                # An earlier report often lies in the folder that is audited.
                if file.language == "HTML" and _OWN_REPORT in file.content[:200]:
                    continue
                language = None if self.ignore_languages else file.language or self.assumed_language
                yield replace(file, language=language)


def read_inputs(
    inputs: Inputs,
    controls: Inputs | None,
    cutoff: str | date | None,
    reading: ReadSettings,
    control_reading: ReadSettings,
    level: float,
) -> tuple[LazyFiles, LazyFiles, InputRecord]:
    """The suspects, the controls, and how they were read, for the record."""
    _notice_unused_flags(controls, cutoff, reading, control_reading)
    record: InputRecord = {"inputs": _names(inputs), "reading": asdict(reading)}
    parts: list[Iterable[SourceFile]] = []
    suspects: Iterable[SourceFile]
    if cutoff is not None:
        suspects, new, record["cutoff"] = _read_by_date(inputs, cutoff, reading)
        parts.append(new)
    else:
        suspects = read(inputs, replace(reading, label_column=reading.label_column or NO_LABELS))
        if controls is None:
            raise AftertasteError(
                "An audit compares the suspects with controls, and none were given. "
                + describe_controls_needed(level, len(suspects))
            )
    if controls is not None:
        controls = list(controls) if isinstance(controls, Iterator) else controls
        given, settings = _read_controls(controls, reading, control_reading)
        record["control_inputs"], record["control_reading"] = _names(controls), asdict(settings)
        parts.append(given)
    language = canonical_language(reading.language)
    return *_align_languages(LazyFiles([suspects]), LazyFiles(parts, language)), record


def _notice_unused_flags(
    controls: Inputs | None, cutoff: str | date | None, reading: ReadSettings, own: ReadSettings
) -> None:
    if reading.label_column != NO_LABELS:
        notice_unused("an audit uses no labels", label_column=reading.label_column)
    if cutoff is not None and controls is None:
        notice_unused(
            "--cutoff reads source files, and there is no --controls",
            split=reading.split,
            text_column=reading.text_columns,
            id_column=reading.id_column,
            control_split=own.split,
            control_text_column=own.text_columns,
            control_id_column=own.id_column,
            control_language=own.language,
        )


def _read_by_date(
    inputs: Inputs, cutoff: str | date, reading: ReadSettings
) -> tuple[Iterable[SourceFile], Iterable[SourceFile], CutoffRecord]:
    moment, paths = parse_cutoff(cutoff), _paths(inputs)
    if not paths or (isinstance(inputs, list | tuple) and len(paths) < len(inputs)):
        raise AftertasteError("--cutoff needs paths in a git repository. Else give --controls.")
    split = split_at_cutoff(paths, moment, reading.language)
    if not split.old.blobs:
        raise AftertasteError(
            f"No source file here was committed by {moment.date()}, so there are no suspects. "
            "Give a later --cutoff, or a folder of committed source files."
        )
    if split.uncommitted:
        notice(f"Left out, as they have no commit to date them: {split.uncommitted:,} file(s).")
    record: CutoffRecord = {
        "date": moment.isoformat(),
        "commits": split.commits,
        "edited_since": split.edited_since,
        "uncommitted": split.uncommitted,
    }
    return split.old, split.new, record


def _read_controls(
    controls: Inputs, inherited: ReadSettings, own: ReadSettings
) -> tuple[Iterable[SourceFile], ReadSettings]:
    """A setting that the controls lack is the suspects' if that fits, else found as usual."""
    paths = [Path(path).expanduser() for path in _paths(controls)]
    fits = inherited.split and any(not p.exists() or inherited.split in splits(p) for p in paths)
    split = own.split or (inherited.split if fits else None)

    def choices(mine: Any, borrowed: Any) -> list[Any]:
        return [mine] if mine else [borrowed, None] if borrowed else [None]

    for texts, sample_id, label in product(
        choices(own.text_columns, inherited.text_columns),
        choices(own.id_column, inherited.id_column),
        (None, NO_LABELS),
    ):
        settings = ReadSettings(split, texts, sample_id, label, own.language)
        try:
            return read(controls, settings), settings
        except AftertasteError as error:
            failure = error
    message = re.sub(r"--(split|text-column|id-column|language)\b", r"--control-\1", str(failure))
    raise AftertasteError(f"Controls: {message}") from failure


def _align_languages(suspects: LazyFiles, controls: LazyFiles) -> tuple[LazyFiles, LazyFiles]:
    """Benchmarks seldom name their language. A score may depend on it, so both must agree."""
    ours = {file.language for file in suspects if not file.problem}
    theirs, members = set(), 0
    for file in controls:
        members += bool(file.label)
        if not file.problem:
            theirs.add(file.language)
    if members:
        notice(
            f"{members:,} of the controls are labelled as members. An audit goes by no label, so "
            "they stay, and can hide suspects that were seen. Remove them if the labels are right."
        )
    if ours == theirs or not ours or not theirs or {None} not in (ours, theirs):
        return suspects, controls
    unnamed, flag = (
        ("suspects", "--language") if ours == {None} else ("controls", "--control-language")
    )
    named = (ours | theirs) - {None}
    if len(named) == 1:
        language = named.pop()
        notice(f"The {unnamed} name no language, so they are taken for {language}. See {flag}.")
        suspects = replace(suspects, assumed_language=language)
        return suspects, replace(controls, assumed_language=language)
    notice(f"The {unnamed} name no language, so nothing is adjusted for language. Set {flag}.")
    return replace(suspects, ignore_languages=True), replace(controls, ignore_languages=True)


def _paths(inputs: Inputs) -> list[PathLike]:
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [each for each in given if isinstance(each, str | os.PathLike)]


def _names(inputs: Inputs) -> list[str]:
    return [os.fspath(path) for path in _paths(inputs)]
