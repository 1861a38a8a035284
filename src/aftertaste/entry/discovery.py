"""Finding the model and the tables among Kaggle's inputs, whose names and places aren't known."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from aftertaste.corpus import NO_LABELS, ReadSettings
from aftertaste.corpus.columns import choose_columns
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.table import as_id, is_missing, table_name
from aftertaste.entry.inputs import TEST_SPLITS, TRAIN_SPLITS
from aftertaste.errors import AftertasteError
from aftertaste.outputs import PathLike

_STAGE_1_MODEL = re.compile(r"starcoder.?2.*(?<!\d)3b")
_WEIGHTS = (".safetensors", ".bin")
_FORMATS = ("parquet", "arrow", "jsonl", "csv", "tsv", "json")
_SAMPLE = re.compile(r"(sample|example).?submission|submission.?(sample|example)", re.IGNORECASE)
# How many folders name an input: datasets/<owner>/<slug>, competitions/<slug>, or just <slug>.
_NAME_PARTS = {"datasets": 3, "competitions": 2, "notebooks": 3}
_ROWS_LOOKED_AT = 200
_DEEPEST_FOLDER = 12


@dataclass
class KaggleInputs:
    """The model and the tables that the notebook is to use."""

    model: str | None = None
    test: list[str] = field(default_factory=list)
    train: list[str] = field(default_factory=list)
    columns: tuple[str, ...] | None = None
    """The sample submission's, if there is one."""
    lines: list[str] = field(default_factory=list)
    """What was chosen, and what was passed over."""


@dataclass
class _Split:
    """The tables of one input that belong together, such as one for each language."""

    source: tuple[str, ...]
    name: str | None
    paths: list[Path] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    labelled: bool = False

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.paths[0]}{more}"


def find_inputs(
    root: PathLike,
    model: str | None = None,
    test: str | None = None,
    train: str | None = None,
    settings: ReadSettings | None = None,
) -> KaggleInputs:
    """Look under `root` for whatever is None. An empty `train` means that no labels are wanted."""
    root, found = Path(root), KaggleInputs()
    models, tables = _survey(root)
    models.sort(key=lambda folder: _model_rank(root, folder))
    found.model = model or (str(models[0]) if models else None)
    found.lines.append(_line("Model", model, models))

    sample = next(filter(None, map(_sample_submission, tables)), None)
    found.columns, expected = sample or (None, set())
    needed = not test or train is None
    settings = replace(settings or ReadSettings(), keep_bad_rows=True)
    splits = _splits(root, tables if needed else [], settings)
    tests = sorted(splits, key=lambda split: _test_rank(split, expected))
    if not test and not tests:
        raise AftertasteError(
            f"No table with a text column lies under {root}. Attach the competition's data, or "
            "set TEST and TEXT_COLUMN in the settings cell."
        )
    found.test = [test] if test else [str(path) for path in tests[0].paths]
    found.lines.append(_line("Test rows", test, tests))

    chosen = Path(found.test[0]).absolute()
    home = _source(root.absolute(), chosen) if chosen.is_relative_to(root.absolute()) else None
    trains = [s for s in splits if s.labelled and chosen not in map(Path.absolute, s.paths)]
    trains.sort(key=lambda split: (split.source != home, split.name not in TRAIN_SPLITS))
    if train is None:
        found.train = [str(path) for path in trains[0].paths] if trains else []
    elif train:
        found.train = [train]
    found.lines.append(_line("Labelled rows", "none" if train == "" else train, trains))
    return found


def _line(title: str, given: str | None, ranked: Sequence[object]) -> str:
    if given or not ranked:
        return f"{title}: {given} (as set)" if given else f"{title}: none found"
    others = f" (passed over: {'; '.join(map(str, ranked[1:6]))})" if ranked[1:] else ""
    return f"{title}: {ranked[0]}{others}"


def _survey(root: Path) -> tuple[list[Path], list[Path]]:
    models, tables, seen = [], [], set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or len(folder.relative_to(root).parts) > _DEEPEST_FOLDER:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        is_model = "config.json" in files and any(file.endswith(_WEIGHTS) for file in files)
        if is_model:
            models.append(folder)
        for file in sorted(files):
            kind = table_name(file)[1]
            if kind and not file.startswith((".", "cache-")) and not (is_model and kind == "json"):
                tables.append(folder / file)
    return models, tables


def _model_rank(root: Path, folder: Path) -> tuple[bool, bool, bool, int]:
    """Stage 1's model may still be attached in Stage 2, so any other causal model comes first."""
    classes = ""
    with suppress(OSError, ValueError, AttributeError):
        classes = str(json.loads((folder / "config.json").read_bytes()).get("architectures") or "")
    is_causal = not classes or "CausalLM" in classes or "LMHead" in classes
    place = folder.relative_to(root).as_posix().lower()
    size = sum(p.stat().st_size for p in folder.iterdir() if p.suffix in _WEIGHTS and p.exists())
    is_stage_1 = bool(_STAGE_1_MODEL.search(place))
    return not is_causal, is_stage_1, not place.startswith("competitions"), -size


def _sample_submission(path: Path) -> tuple[tuple[str, ...], set[str]] | None:
    if _SAMPLE.search(path.name):
        with suppress(AftertasteError, OSError):
            table = open_table(path, path.as_posix(), ReadSettings(keep_bad_rows=True))
            if len(table.columns) == 2:
                return tuple(table.columns), {as_id(cells[0]) for _, cells in table.rows([0])}
    return None


def _test_rank(split: _Split, expected: set[str]) -> tuple[bool, bool, bool, bool, bool]:
    return (
        split.name in TRAIN_SPLITS,
        not (split.ids and split.ids <= expected),
        split.labelled,
        split.name != "test",
        split.source[:1] != ("competitions",),
    )


def _source(root: Path, path: Path) -> tuple[str, ...]:
    folders = path.relative_to(root).parts[:-1]
    return folders[: _NAME_PARTS.get(folders[0], 1)] if folders else ()


def _splits(root: Path, tables: list[Path], settings: ReadSettings) -> list[_Split]:
    groups: dict[tuple[tuple[str, ...], str | None, str], list[Path]] = defaultdict(list)
    for path in tables:
        source = _source(root, path)
        inside = "/".join(path.relative_to(root).parts[len(source) :]).lower()
        words = reversed(re.findall(r"[a-z]+", inside))
        name = next((word for word in words if word in (*TEST_SPLITS, *TRAIN_SPLITS)), None)
        # Two stages may lie side by side, and tables of no known split needn't belong together.
        stage = re.findall(r"stage.?(\d)", inside)
        stem = "" if name else re.sub(r"[\d_-]+(of[\d_-]+)?$", "", table_name(path.name)[0].lower())
        groups[source, name, "".join(stage[-1:]) + "/" + stem].append(path)
    # A later stage comes first, and the sorting that follows is stable.
    keys = sorted(groups, key=lambda key: key[2].split("/")[0], reverse=True)
    return [
        split for key in keys for split in islice(_readable(*key[:2], groups[key], settings), 1)
    ]


def _readable(
    source: tuple[str, ...], name: str | None, paths: list[Path], settings: ReadSettings
) -> Iterator[_Split]:
    """The split in each format that has text. They are copies, so only the first is used."""
    for kind in _FORMATS:
        split = _Split(source, name)
        for path in (path for path in paths if table_name(path.name)[1] == kind):
            with suppress(AftertasteError, OSError):
                _look_into(path, split, settings)
        if split.paths:
            yield split


def _look_into(path: Path, split: _Split, settings: ReadSettings) -> None:
    """A test table needn't have the label column that the settings name."""
    table = open_table(path, path.as_posix(), settings)
    unlabelled = replace(settings, label_column=NO_LABELS)
    ids = choose_columns(table, unlabelled, text=True).sample_id
    split.paths.append(path)
    if ids is not None:
        split.ids.update(as_id(c[0]) for _, c in islice(table.rows([ids]), _ROWS_LOOKED_AT))
    if (labels := choose_columns(table, settings, text=True).label) is not None:
        split.labelled = split.labelled or any(
            not is_missing(c[0]) for _, c in table.rows([labels])
        )
