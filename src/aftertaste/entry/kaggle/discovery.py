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

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike
from aftertaste.corpus import NO_LABELS, ReadSettings
from aftertaste.corpus.columns import choose_columns
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.table import as_id, is_missing, table_name
from aftertaste.entry.inputs import TEST_SPLITS, TRAIN_SPLITS
from aftertaste.entry.sample import Sample, read_sample

_STAGE_1_MODEL = re.compile(r"starcoder.?2.*(?<!\d)3b")
_STAGE_1_SHAPE = {"model_type": "starcoder2", "hidden_size": 3072, "num_hidden_layers": 30}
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
    sample: str | None = None
    """The sample submission, if it is for these test rows."""
    detector_model: str | None = None
    reference_model: str | None = None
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
    *,
    attached: Sequence[str] = (),
    detector_model: str | None = None,
    reference_model: str | None = None,
) -> KaggleInputs:
    """Look under `root` for whatever is None. An empty `train` means that no labels are wanted.

    The other arguments are Kaggle's names for inputs that the competitor attached.
    """
    root, found = Path(root), KaggleInputs()
    models, tables = _survey(root)

    def folders_of(name: str | None) -> list[Path]:
        return [folder for folder in models if name and _is_input(name, root, folder)]

    own = {f for name in (*attached, detector_model) for f in folders_of(name)}
    targets = [folder for folder in models if folder not in folders_of(reference_model)]
    targets.sort(key=lambda folder: _model_rank(root, folder, folder in own))
    found.model = model or (str(targets[0]) if targets else None)
    found.lines.append(_line("Model", model, targets))
    for role, name in (("detector_model", detector_model), ("reference_model", reference_model)):
        if name:
            setattr(found, role, next(map(str, folders_of(name)), None))
            found.lines.append(_line(role.replace("_", " ").capitalize(), None, folders_of(name)))

    samples = list(_sample_submissions(root, tables))
    expected = set(samples[0].ids) if samples else set()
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
    # Another stage's sample still names the columns, but its ids are not these rows'.
    seen = next((s.ids for s in tests if chosen in map(Path.absolute, s.paths)), set())
    for sample in reversed(samples):
        found.columns = sample.columns
        if _source(root, sample.path) == home or seen & set(sample.ids):
            found.sample = str(sample.path)
    found.lines.append(f"Sample submission: {found.sample or 'none found for these rows'}")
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


def _is_input(name: str, root: Path, folder: Path) -> bool:
    """Whether `folder` lies in the input that Kaggle calls `name`. Older layouts lack the owner."""
    place = folder.relative_to(root).as_posix().lower() + "/"
    owner, _, rest = name.lower().partition("/")
    homes = (f"{rest}/", f"datasets/{owner}/{rest}/", f"models/{owner}/{rest}/")
    return place.startswith(homes)


def _model_rank(root: Path, folder: Path, is_own: bool) -> tuple[bool, int, bool, int]:
    """A model that the organisers added comes first, then Stage 1's, and ours last."""
    config = {}
    with suppress(OSError, ValueError, TypeError):
        config = dict(json.loads((folder / "config.json").read_bytes()))
    place = folder.relative_to(root).as_posix().lower()
    is_theirs = place.startswith("competitions/")
    classes = str(config.get("architectures") or "CausalLM")
    # A decoder may come wrapped with a vision tower, or under a class of its own.
    is_causal = is_theirs or "text_config" in config or "CausalLM" in classes or "LMHead" in classes
    has_shape = all(config.get(key) == value for key, value in _STAGE_1_SHAPE.items())
    turn = 1 if has_shape or _STAGE_1_MODEL.search(place) else 2 if is_own else 0
    size = sum(p.stat().st_size for p in folder.iterdir() if p.suffix in _WEIGHTS and p.exists())
    return not is_causal, turn, not is_theirs, -size


def _sample_submissions(root: Path, tables: Sequence[Path]) -> Iterator[Sample]:
    """The competition's come first, and among them a later stage's."""
    named = sorted((path for path in tables if _SAMPLE.search(path.name)), reverse=True)
    for path in sorted(named, key=lambda path: _source(root, path)[:1] != ("competitions",)):
        with suppress(AftertasteError, OSError):
            yield read_sample(path)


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
