"""Reading the suspects and the controls, in the same units and with languages named alike."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import NotRequired

from aftertaste._util.errors import AftertasteError, notice, notice_unused
from aftertaste._util.outputs import PathLike
from aftertaste.auditing import background, provenance
from aftertaste.auditing.cutoff import CutoffSplit, Dates, parse_cutoff, split_at_cutoff
from aftertaste.auditing.samples import Controls, Samples, TooFewControls, select
from aftertaste.auditing.units import UNITS, Added, Functions, has_functions, is_later_release
from aftertaste.corpus import Inputs, ReadSettings, SourceFile, canonical_language, splits
from aftertaste.corpus.columns import NO_LABELS
from aftertaste.corpus.tasks import Tasks, read_tasks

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
    subjects: list[provenance.Subject]
    reading: Mapping[str, Any]
    unit: str
    """One of file, function and task."""
    prompt_column: NotRequired[str | None]
    background: NotRequired[str]
    """The name of what stood in for controls."""
    later_release: NotRequired[bool]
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


@dataclass(frozen=True)
class Material:
    """All that an audit reads, before any model does."""

    suspects: Iterable[SourceFile]
    controls: Iterable[SourceFile]
    samples: Samples
    whole_suspects: Iterable[SourceFile]
    """The files that the suspects were cut from."""
    sources: Sequence[Iterable[SourceFile]]
    """What no output may overwrite."""
    dates: Mapping[str, Dates]
    record: InputRecord


@dataclass(frozen=True)
class _Sides:
    """Whole files. The controls are those after the cutoff, if any, then those that were given."""

    suspects: LazyFiles
    controls: LazyFiles
    split: CutoffSplit | None
    is_later_release: bool

    def in_units(self, unit: str) -> tuple[Iterable[SourceFile], Iterable[SourceFile], Samples]:
        def cut(files: Iterable[SourceFile]) -> Iterable[SourceFile]:
            return Functions(files) if unit == "function" else files

        suspects, origin = cut(self.suspects), Controls.SEPARATE
        parts = [cut(replace(self.controls, parts=[part])) for part in self.controls.parts]
        if self.split is not None and unit == "function":
            later = replace(self.controls, parts=[self.split.new, self.split.edited])
            parts[0], origin = Added.since(suspects, cut(later)), Controls.LATER
        if self.is_later_release:
            parts[-1], origin = Added.since(suspects, parts[-1]), Controls.LATER
        if not parts:
            parts, origin = [background.functions()], Controls.BACKGROUND
        if next(iter(suspects), None) is None:
            raise AftertasteError(f"No suspect is left as a {unit}. Try another --unit.")
        controls = LazyFiles(parts)
        return suspects, controls, Samples.from_files(suspects, controls, origin)


def read_inputs(
    inputs: Inputs,
    controls: Inputs | None,
    cutoff: str | date | None,
    reading: ReadSettings,
    control_reading: ReadSettings,
    *,
    unit: str | None,
    prompt_column: str | None,
    level: float,
) -> Material:
    """Raises if the controls are too few, which should be known before a model is loaded."""
    if unit not in (None, *UNITS):
        raise AftertasteError(f"--unit is {unit!r}. Give {' or '.join(UNITS)}.")
    _notice_unused_flags(controls, cutoff, reading, control_reading)
    names = _names(inputs)
    subjects = provenance.subjects(names, from_git=cutoff is not None)
    record: InputRecord = {
        "inputs": names,
        "subjects": subjects,
        "reading": asdict(reading),
        "unit": "file",
    }
    parts: list[Iterable[SourceFile]] = []
    files: Iterable[SourceFile]
    split, is_later = None, False
    if cutoff is not None:
        notice_unused("--cutoff reads source files", prompt_column=prompt_column)
        split, record["cutoff"] = _read_by_date(inputs, cutoff, reading)
        files, parts = split.old, [split.new]
    else:
        unlabelled = replace(reading, label_column=reading.label_column or NO_LABELS)
        files = read_tasks(inputs, unlabelled, prompt_column)
    if isinstance(files, Tasks):
        if unit == "function":
            notice("Ignored --unit: a benchmark's tasks are audited whole.")
        unit, record["prompt_column"] = "task", files.layout.prompt
    if controls is not None:
        controls = list(controls) if isinstance(controls, Iterator) else controls
        given, settings = _read_controls(controls, reading, control_reading, prompt_column)
        record["control_inputs"], record["control_reading"] = _names(controls), asdict(settings)
        parts.append(given)
        if is_later := unit != "task" and is_later_release(files, given):
            notice("The controls are another release of the suspects, so only what it adds counts.")
            record["later_release"] = True
    if not parts:
        record["background"] = background.NAME
    language = canonical_language(reading.language)
    sides = _Sides(
        *_align_languages(LazyFiles([files]), LazyFiles(parts, language)), split, is_later
    )
    record["unit"], suspects, others, samples = _in_fitting_units(sides, unit, level)
    dates = (
        split.dates if split else provenance.file_dates(names + record.get("control_inputs", []))
    )
    return Material(suspects, others, samples, sides.suspects, [files, *parts], dates, record)


def _in_fitting_units(
    sides: _Sides, unit: str | None, level: float
) -> tuple[str, Iterable[SourceFile], Iterable[SourceFile], Samples]:
    """By default files, but functions against the background or where files are too few."""
    if unit is None and not sides.controls.parts:
        unit = "function" if has_functions(sides.suspects) else "file"
    *units, samples = sides.in_units(unit or "file")
    try:
        select(samples, level)
    except TooFewControls as too_few:
        if unit is not None or not has_functions(sides.suspects):
            raise
        try:
            functions = _in_fitting_units(sides, "function", level)
        except AftertasteError:
            raise too_few from None
        notice("The controls are too few as files, so their functions are audited. See --unit.")
        return functions
    return unit or "file", units[0], units[1], samples


def _notice_unused_flags(
    controls: Inputs | None, cutoff: str | date | None, reading: ReadSettings, own: ReadSettings
) -> None:
    if reading.label_column != NO_LABELS:
        notice_unused("an audit uses no labels", label_column=reading.label_column)
    if controls is not None:
        return
    flags = {
        "control_split": own.split,
        "control_text_column": own.text_columns,
        "control_id_column": own.id_column,
        "control_language": own.language,
    }
    if cutoff is None:
        notice_unused("there is no --controls", **flags)
    else:
        notice_unused(
            "--cutoff reads source files, and there is no --controls",
            split=reading.split,
            text_column=reading.text_columns,
            id_column=reading.id_column,
            **flags,
        )


def _read_by_date(
    inputs: Inputs, cutoff: str | date, reading: ReadSettings
) -> tuple[CutoffSplit, CutoffRecord]:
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
    return split, record


def _read_controls(
    controls: Inputs, inherited: ReadSettings, own: ReadSettings, prompt_column: str | None
) -> tuple[Iterable[SourceFile], ReadSettings]:
    """A setting that the controls lack is the suspects' if that fits, else found as usual."""
    paths = [Path(path).expanduser() for path in _paths(controls)]
    fits = inherited.split and any(not p.exists() or inherited.split in splits(p) for p in paths)
    split = own.split or (inherited.split if fits else None)

    def choices(mine: Any, borrowed: Any) -> list[Any]:
        return [mine] if mine else [borrowed, None] if borrowed else [None]

    for prompt, texts, sample_id, label in product(
        choices(None, prompt_column),
        choices(own.text_columns, inherited.text_columns),
        choices(own.id_column, inherited.id_column),
        (None, NO_LABELS),
    ):
        settings = ReadSettings(split, texts, sample_id, label, own.language)
        try:
            return read_tasks(controls, settings, prompt), settings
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
