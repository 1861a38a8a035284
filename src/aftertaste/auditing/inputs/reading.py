"""Reading the suspects and the controls, and cutting both into the same kind of unit."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from itertools import chain
from typing import Any, NamedTuple, TypedDict

from typing_extensions import NotRequired

from aftertaste._util.errors import AftertasteError, notice, notice_unused
from aftertaste.auditing.inputs import background, provenance
from aftertaste.auditing.inputs.control_settings import inherit_settings
from aftertaste.auditing.inputs.cutoff import CutoffSplit, Dates, parse_cutoff, split_at_cutoff
from aftertaste.auditing.inputs.samples import Samples, SelectionRules, TooFewControls, select
from aftertaste.auditing.inputs.units import (
    Functions,
    NewUnits,
    Unit,
    has_functions,
    is_later_release,
)
from aftertaste.corpus import NO_LABELS, Inputs, ReadSettings, SourceFile, canonical_language
from aftertaste.corpus.tasks import Tasks, read_tasks

_REPORT_MARKER = '<meta name="generator" content="aftertaste">'


class CutoffRecord(TypedDict):
    """How `--cutoff` split the files. `commits` holds each repository's HEAD."""

    date: str
    commits: dict[str, str]
    edited_since: int
    uncommitted: int


class InputRecord(TypedDict):
    """The keys of `summary.json` that say where the inputs came from and how they were read."""

    inputs: list[str]
    subjects: list[provenance.Subject]
    reading: Mapping[str, Any]
    unit: str
    """One of "file", "function" and "task"."""
    prompt_column: NotRequired[str | None]
    background: NotRequired[str]
    """The name of the built-in background, if there were no controls."""
    later_release: NotRequired[bool]
    cutoff: NotRequired[CutoffRecord]
    control_inputs: NotRequired[list[str]]
    control_reading: NotRequired[Mapping[str, Any]]


@dataclass(frozen=True)
class AuditInputs:
    """Everything that an audit reads before a model is loaded."""

    suspects: Iterable[Unit]
    controls: Iterable[Unit]
    """The controls, or the built-in background if there are none."""
    samples: Samples
    suspect_files: Iterable[Unit]
    """The whole files that the suspects were cut from."""
    sources: Sequence[Iterable[SourceFile]]
    """The readers of the inputs, whose paths no output may overwrite."""
    dates: Mapping[str, Dates]
    """The commit dates of each `Unit.file` that git tracks."""
    record: InputRecord

    @property
    def has_controls(self) -> bool:
        return "background" not in self.record

    def units(self) -> Iterator[Unit]:
        """Yield the unit of each row of `samples`."""
        return chain(self.suspects, self.controls)


@dataclass(frozen=True)
class _LazyFiles:
    """Files that are read again on each iteration, so that their text is never all in memory."""

    parts: Sequence[Iterable[SourceFile]]
    assumed_language: str | None = None
    ignore_languages: bool = False

    def __iter__(self) -> Iterator[Unit]:
        for file in chain.from_iterable(self.parts):
            # The report of an earlier audit is often inside the folder that is audited.
            if file.language == "HTML" and _REPORT_MARKER in file.content[:200]:
                continue
            language = None if self.ignore_languages else file.language or self.assumed_language
            yield replace(Unit.from_file(file), language=language)


class _Units(NamedTuple):
    unit: str
    suspects: Iterable[Unit]
    controls: Iterable[Unit]
    samples: Samples


@dataclass(frozen=True)
class _WholeFiles:
    """The suspects and the controls, before they are cut into units."""

    suspects: _LazyFiles
    controls: _LazyFiles
    """Its parts are the files after the cutoff, if there is one, and then the `--controls`."""
    split: CutoffSplit | None
    is_later_release: bool

    def choose_units(self, unit: str | None, level: float) -> _Units:
        """Cut the files into the unit that was asked for, or else into the best one.

        That is the file, unless there are no controls or too few of them: then it is the function.
        """
        if unit is None and not self.controls.parts:
            unit = "function" if has_functions(self.suspects) else "file"
        try:
            return self._cut(unit or "file", level)
        except TooFewControls as too_few:
            if unit is not None or not has_functions(self.suspects):
                raise
            try:
                functions = self._cut("function", level)
            except AftertasteError:
                raise too_few from None
        notice("The controls are too few as files, so their functions are audited. See --unit.")
        return functions

    def _cut(self, unit: str, level: float) -> _Units:
        def cut(files: Iterable[Unit]) -> Iterable[Unit]:
            return Functions(files) if unit == "function" else files

        suspects, rules = cut(self.suspects), SelectionRules()
        same_project = SelectionRules(keep_shared_suspects=True)
        parts = [cut(replace(self.controls, parts=[part])) for part in self.controls.parts]
        if self.split is not None and unit == "function":
            later = replace(self.controls, parts=[self.split.new, self.split.edited])
            parts[0], rules = NewUnits(suspects, cut(later)), same_project
        if self.is_later_release:
            parts[-1], rules = NewUnits(suspects, parts[-1]), same_project
        if not parts:
            parts, rules = [background.functions()], background.RULES
        if next(iter(suspects), None) is None:
            raise AftertasteError(f"No suspect is left as a {unit}. Try another --unit.")
        controls = _LazyFiles(parts)
        samples = Samples.from_units(suspects, controls, rules)
        select(samples, level)  # Raises if too few samples are usable.
        return _Units(unit, suspects, controls, samples)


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
) -> AuditInputs:
    """Read the suspects and the controls, and raise if the controls are too few for `level`."""
    if unit not in (None, "file", "function"):
        raise AftertasteError(f"--unit is {unit!r}. Give file or function.")
    _notice_unused_flags(controls, cutoff, reading, control_reading)
    paths = _paths(inputs)
    record: InputRecord = {
        "inputs": paths,
        "subjects": provenance.describe_subjects(paths, from_git=cutoff is not None),
        "reading": asdict(reading),
        "unit": "file",
    }
    control_parts: list[Iterable[SourceFile]] = []
    files: Iterable[SourceFile]
    split, is_later = None, False
    if cutoff is not None:
        notice_unused("--cutoff reads source files", prompt_column=prompt_column)
        split, record["cutoff"] = _read_by_date(inputs, cutoff, reading)
        files, control_parts = split.old, [split.new]
    else:
        unlabelled = replace(reading, label_column=reading.label_column or NO_LABELS)
        files = _read(inputs, unlabelled, prompt_column)
    if isinstance(files, Tasks):
        if unit == "function":
            notice("Ignored --unit: a benchmark's tasks are audited whole.")
        unit, record["prompt_column"] = "task", files.layout.prompt
    if controls is not None:
        controls = list(controls) if isinstance(controls, Iterator) else controls
        given, settings = _read_controls(controls, control_reading, reading, prompt_column)
        record["control_inputs"], record["control_reading"] = _paths(controls), asdict(settings)
        control_parts.append(given)
        if unit != "task" and is_later_release(_LazyFiles([files]), _LazyFiles([given])):
            notice("The controls are another release of the suspects, so only what it adds counts.")
            is_later = record["later_release"] = True
    if not control_parts:
        record["background"] = background.NAME

    language = canonical_language(reading.language)
    sides = _align_languages(_LazyFiles([files]), _LazyFiles(control_parts, language))
    units = _WholeFiles(*sides, split, is_later).choose_units(unit, level)
    record["unit"] = units.unit
    dates = (
        split.dates if split else provenance.file_dates(paths + record.get("control_inputs", []))
    )
    sources = [files, *control_parts]
    return AuditInputs(
        units.suspects, units.controls, units.samples, sides[0], sources, dates, record
    )


def _read(
    inputs: Inputs, settings: ReadSettings, prompt_column: str | None
) -> Iterable[SourceFile]:
    """Read files or tasks. A list of `Unit`s, as our benchmarks sample them, is used as it is."""
    if isinstance(inputs, list) and inputs and all(isinstance(each, Unit) for each in inputs):
        return inputs
    return read_tasks(inputs, settings, prompt_column)


def _read_controls(
    controls: Inputs, own: ReadSettings, suspects: ReadSettings, prompt_column: str | None
) -> tuple[Iterable[SourceFile], ReadSettings]:
    """Return the controls and the settings that they were read with."""
    try:
        settings, prompt = inherit_settings(
            controls, _paths(controls), own, suspects, prompt_column
        )
        return _read(controls, settings, prompt), settings
    except AftertasteError as error:
        message = re.sub(r"--(split|text-column|id-column|language)\b", r"--control-\1", str(error))
        raise AftertasteError(f"Controls: {message}") from error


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
        "edited_since": len(split.edited.blobs),
        "uncommitted": split.uncommitted,
    }
    return split, record


def _notice_unused_flags(
    controls: Inputs | None,
    cutoff: str | date | None,
    reading: ReadSettings,
    control_reading: ReadSettings,
) -> None:
    if reading.label_column != NO_LABELS:
        notice_unused("an audit uses no labels", label_column=reading.label_column)
    if controls is not None:
        return
    flags = {
        "control_split": control_reading.split,
        "control_text_column": control_reading.text_columns,
        "control_id_column": control_reading.id_column,
        "control_language": control_reading.language,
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


def _align_languages(suspects: _LazyFiles, controls: _LazyFiles) -> tuple[_LazyFiles, _LazyFiles]:
    """Make the languages comparable if only one side names them, as benchmarks seldom do.

    The same iteration over the controls also warns about any that are labelled as members.
    """
    ours = {file.language for file in suspects if not file.problem}
    theirs, members = set(), 0
    for file in controls:
        members += bool(file.label)
        if not file.problem:
            theirs.add(file.language)
    if members:
        notice(
            f"{members:,} of the controls are labelled as members. An audit ignores labels, so "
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


def _paths(inputs: Inputs) -> list[str]:
    """Return the inputs that are paths or names on the Hub, rather than objects in memory."""
    each_input = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [os.fspath(each) for each in each_input if isinstance(each, str | os.PathLike)]
