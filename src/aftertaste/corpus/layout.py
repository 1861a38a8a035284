"""What a folder holds: source files, or the tables of a data set with its splits and languages."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from aftertaste.corpus.folders import walk
from aftertaste.corpus.languages import canonical_language, folder_language, language_of
from aftertaste.corpus.results import earlier_results
from aftertaste.corpus.table import table_name
from aftertaste.errors import AftertasteError, notice
from aftertaste.outputs import PathLike

_SPLITS = {"train", "training", "validation", "valid", "val", "dev", "test", "eval"}
_SHARD = re.compile(r"(.+?)-\d+-of-\d+(-\w+)?")
_NAMELESS = {"data", "dataset", "default", "part", "set", "split"}
_METADATA = {"state", "dataset_info", "dataset_infos", "dataset_dict", "dataset-metadata", "plant"}


@dataclass(frozen=True)
class Shard:
    """One table of a data set."""

    relative: str
    split: str | None
    language: str | None
    configuration: str
    """The folders that set it apart from the other tables of its split, such as "Go"."""


def splits(path: PathLike) -> list[str]:
    """The splits of the data set at `path`; none if it is anything else."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        return []
    return sorted({shard.split for shard in _contents(folder, None, quiet=True)[1] if shard.split})


def folder_contents(folder: Path, split: str | None) -> tuple[list[str], list[Shard]]:
    """The source files below `folder`, or else the tables of `split`."""
    sources, shards = _contents(folder, split, quiet=False)
    if not sources and not shards:
        raise AftertasteError(
            f"{folder} holds no source files and no tables, apart from any that .gitignore "
            "excludes. Give another folder, or name the files themselves."
        )
    names = sorted({shard.split for shard in shards if shard.split})
    if not names:
        return sources, shards
    if split is None:
        others = [s.relative for s in shards if not s.split and not s.relative.endswith(".json")]
        if others:
            notice(f"Tables in {folder} that belong to no split are left out, such as {others[0]}.")
        return [], [shard for shard in shards if shard.split]
    if chosen := [shard for shard in shards if (shard.split or "").lower() == split.lower()]:
        return [], chosen
    raise AftertasteError(
        f"{folder} has no split {split!r}. Give --split one of: {', '.join(names)}."
    )


def describe(root: Path, relative: str, saved_split: str | None = None) -> Shard:
    """What a table's name and the folders above it say about it."""
    *folders, name = relative.split("/")
    stem = table_name(name)[0]
    sharded = _SHARD.fullmatch(stem)
    words = [w for w in re.split(r"[-_. ]", sharded[1] if sharded else stem) if _tells(w)]
    languages = [word for word in words if folder_language(word)][:1]
    rest = [word for word in words if word not in languages]

    split = saved_split or next((f for f in reversed(folders) if f.lower() in _SPLITS), None)
    if len(rest) == 1 and rest[0].lower() in _SPLITS:
        split = saved_split or rest[0].lower()
    elif rest:
        languages = []
        split = split or (sharded[1] if sharded else None)
    apart = [f for f in folders if f != split and _is_configuration(f)] + languages

    language = next(filter(None, map(folder_language, reversed(apart))), None)
    if not apart and (split or sharded):
        # The user named one language's folder, or a table in it.
        above = [part for part in root.absolute().parts[-2:] if _is_configuration(part)]
        language = folder_language(above[-1]) if above else None
    elif apart and not language and sharded and rest and apart[-1][0].isupper():
        language = canonical_language(apart[-1])
    return Shard(relative, split, language, "/".join(apart))


def _tells(word: str) -> bool:
    return not word.isdigit() and word.lower() not in _NAMELESS


def _is_configuration(folder: str) -> bool:
    return folder.lower() not in _NAMELESS | _SPLITS


def _contents(folder: Path, split: str | None, quiet: bool) -> tuple[list[str], list[Shard]]:
    names = _without_results(folder, list(walk(folder, quiet=quiet)))
    sources = [name for name in names if language_of(name)]
    if not sources:
        # Data is what .gitignore most often lists.
        names = list(walk(folder, ignore=False, quiet=True))
        return [], _shards(folder, _without_results(folder, names)) or _shards(folder, names)
    # A data set may come with a script, and a repository with a fixture named test.csv.
    shards = [shard for shard in _shards(folder, names) if _is_plainly_data(shard)]
    if len(shards) <= len(sources) and not any(shard.split == split for shard in shards):
        return sources, []
    if not quiet:
        notice(f"{folder} is read as a data set. Its source files, such as {sources[0]}, are not.")
    return [], shards


def _without_results(folder: Path, names: list[str]) -> list[str]:
    results = earlier_results(folder, names)
    return [name for name in names if name not in results]


def _is_plainly_data(shard: Shard) -> bool:
    stem, kind = table_name(shard.relative.rpartition("/")[2])
    if not shard.split or kind == "json" or (shard.configuration and not shard.language):
        return False
    return kind in ("parquet", "arrow") or stem.lower() == shard.split


def _shards(root: Path, names: list[str]) -> list[Shard]:
    tables = [PurePosixPath(n) for n in names if table_name(n)[1] and "/." not in "/" + n]
    saved = {t.parent: _saved_files(root / t.parent) for t in tables if t.name == "state.json"}
    shards = []
    for table in tables:
        home, files = table.parent, saved.get(table.parent)
        if files is None:
            if table.suffix != ".json" or not (table.stem in _METADATA or ".run" in table.suffixes):
                shards.append(describe(root, str(table)))
        elif table.name == "state.json":
            in_dict = home.name and (root / home.parent / "dataset_dict.json").exists()
            shards += [describe(root, str(home / f), home.name if in_dict else None) for f in files]
    return shards


def _saved_files(folder: Path) -> list[str] | None:
    """The rows' files in a `save_to_disk` folder, which may also hold caches of other rows."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [PurePosixPath(entry["filename"]).name for entry in state["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
