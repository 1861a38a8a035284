"""Reading the suspects and the controls, and cutting both into the same kind of unit."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import partial
from itertools import chain
from typing import Any, TypedDict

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
_Cut = tuple[str, Iterable[Unit], Samples]
"""The name of a kind of unit, the units of that kind, and their table."""


class InputRecord(TypedDict):
    """The keys of `summary.json` that say where the inputs came from and how they were read."""

    inputs: list[str]
    subjects: list[dict[str, Any]]
    """Each input's `name`, `commit`, `uncommitted_changes` and `sha256`."""
    reading: Mapping[str, Any]
    unit: str
    """One of "file", "function" and "task"."""
    prompt_column: NotRequired[str | None]
    background: NotRequired[str]
    """The name of the built-in background, if there were no controls."""
    later_release: NotRequired[bool]
    cutoff: NotRequired[dict[str, Any]]
    """The `date`, the HEAD `commits`, and the counts of `edited_since` and `uncommitted` files."""
    control_inputs: NotRequired[list[str]]
    control_reading: NotRequired[Mapping[str, Any]]


@dataclass(frozen=True)
class AuditInputs:
    """Everything that an audit reads before a model is loaded."""

    units: Iterable[Unit]
    """The unit of each row of `samples`: the suspects, then the controls or the background."""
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
    if reading.label_column != NO_LABELS:
        notice_unused("an audit uses no labels", label_column=reading.label_column)
    if controls is None:
        flags = _table_flags(control_reading, "control_")
        notice_unused("there is no --controls", **flags, control_language=control_reading.language)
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
        flags = _table_flags(reading) if controls is None else {}
        notice_unused("--cutoff reads source files", **flags, prompt_column=prompt_column)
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
    suspects, unseen = _align_languages(_LazyFiles([files]), _LazyFiles(control_parts, language))
    cut = partial(_cut_into_units, suspects, unseen, split, is_later, level)
    if unit is None and not control_parts:
        unit = "function" if has_functions(suspects) else "file"
    record["unit"], units, samples = cut(unit) if unit else _files_or_functions(cut, suspects)
    all_paths = paths + record.get("control_inputs", [])
    dates = split.dates if split else provenance.file_dates(all_paths)
    return AuditInputs(units, samples, suspects, [files, *control_parts], dates, record)


def _files_or_functions(cut: Callable[[str], _Cut], suspects: _LazyFiles) -> _Cut:
    """Keep the files whole, unless the controls are too few as files but enough as functions."""
    try:
        return cut("file")
    except TooFewControls as too_few:
        if not has_functions(suspects):
            raise
        try:
            functions = cut("function")
        except AftertasteError:
            raise too_few from None
    notice("The controls are too few as files, so their functions are audited. See --unit.")
    return functions


def _cut_into_units(
    files: _LazyFiles,
    controls: _LazyFiles,
    split: CutoffSplit | None,
    is_later: bool,
    level: float,
    unit: str,
) -> _Cut:
    """Cut the suspect `files` and the controls into units, and raise if too few are usable.

    The parts of `controls` are the files after the cutoff, if there is one, and then the
    `--controls`. `is_later` says whether the latter are a later release of the suspects.
    """

    def cut(files: Iterable[Unit]) -> Iterable[Unit]:
        return Functions(files) if unit == "function" else files

    suspects, rules = cut(files), SelectionRules()
    same_project = SelectionRules(keep_shared_suspects=True)
    parts = [cut(replace(controls, parts=[part])) for part in controls.parts]
    if split is not None and unit == "function":
        later = replace(controls, parts=[split.new, split.edited])
        parts[0], rules = NewUnits(suspects, cut(later)), same_project
    if is_later:
        parts[-1], rules = NewUnits(suspects, parts[-1]), same_project
    if not parts:
        parts, rules = [background.functions()], background.RULES
    if next(iter(suspects), None) is None:
        raise AftertasteError(f"No suspect is left as a {unit}. Try another --unit.")
    samples = Samples.from_units(suspects, chain(*parts), rules)
    select(samples, level)  # Raises if too few samples are usable.
    return unit, _LazyFiles([suspects, *parts]), samples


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
) -> tuple[CutoffSplit, dict[str, Any]]:
    moment, paths = parse_cutoff(cutoff), _paths(inputs)
    if not paths or (isinstance(inputs, list | tuple) and len(paths) < len(inputs)):
        raise AftertasteError("--cutoff needs paths in a git repository. Use --controls instead.")
    split = split_at_cutoff(paths, moment, reading.language)
    if not split.old.blobs:
        raise AftertasteError(
            f"No source file here was committed by {moment.date()}, so there are no suspects. "
            "Give a later --cutoff, or a folder of committed source files."
        )
    if split.uncommitted:
        notice(f"Skipped {split.uncommitted:,} uncommitted file(s), which --cutoff can't date.")
    record = {
        "date": moment.isoformat(),
        "commits": split.commits,
        "edited_since": len(split.edited.blobs),
        "uncommitted": split.uncommitted,
    }
    return split, record


def _table_flags(settings: ReadSettings, prefix: str = "") -> dict[str, object]:
    """Return the settings that only apply to tables, under the names of their flags."""
    return {
        f"{prefix}split": settings.split,
        f"{prefix}text_column": settings.text_columns,
        f"{prefix}id_column": settings.id_column,
    }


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
        notice(f"The {unnamed} name no language, so {language} is assumed. See {flag}.")
        suspects = replace(suspects, assumed_language=language)
        return suspects, replace(controls, assumed_language=language)
    notice(f"The {unnamed} name no language, so nothing is adjusted for language. Set {flag}.")
    return replace(suspects, ignore_languages=True), replace(controls, ignore_languages=True)


def _paths(inputs: Inputs) -> list[str]:
    """Return the inputs that are paths or names on the Hub, rather than objects in memory."""
    each_input = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [os.fspath(each) for each in each_input if isinstance(each, str | os.PathLike)]
