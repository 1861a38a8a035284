"""What a folder or a Hub id holds: source files, or tables with their splits and languages."""

import json
import re
import threading
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, first_line, notice
from aftertaste._util.outputs import PathLike
from aftertaste.corpus.columns import LABELS, has_text, matching
from aftertaste.corpus.folders import walk
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.languages import (
    canonical_language,
    folder_language,
    is_notebook,
    is_source,
    known_language,
)
from aftertaste.corpus.results import earlier_results
from aftertaste.corpus.source import ReadSettings
from aftertaste.corpus.table import table_name

SECONDS_TO_ANSWER = 30
_MOST_SCRIPTS = 3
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


class Contents(NamedTuple):
    """A folder's source files or else its tables, and the rest of its files by reason."""

    sources: list[str]
    shards: list[Shard]
    passed_over: dict[str, list[str]]


def splits(path: PathLike) -> list[str]:
    """The splits of what may be a data set at `path`; none if it is anything else."""
    folder = Path(path).expanduser()
    shards = _contents(folder, None).shards if folder.is_dir() else []
    return sorted({shard.split for shard in shards if shard.split})


def folder_contents(folder: Path, settings: ReadSettings, *, text: bool = True) -> Contents:
    """The source files below `folder`, or else the tables of the split that was asked for."""
    sources, shards, passed_over = _contents(folder, settings, text)
    if not sources and not shards:
        raise AftertasteError(
            f"{folder} holds no source files and no tables, apart from any that .gitignore "
            "excludes. Give another folder, or name the files themselves."
        )
    if names := sorted({shard.split for shard in shards if shard.split}):
        wanted = {name.lower() for name in ([settings.split] if settings.split else names)}
        others = [s.relative for s in shards if (s.split or "").lower() not in wanted]
        shards = [s for s in shards if (s.split or "").lower() in wanted]
        if not shards:
            raise AftertasteError(
                f"{folder} has no split {settings.split!r}. "
                f"Give --split one of: {', '.join(names)}."
            )
        passed_over["in another split" if settings.split else "in no split"] = others
        if not settings.split and (odd := [name for name in others if not name.endswith(".json")]):
            notice(f"Tables in {folder} that belong to no split are left out, such as {odd[0]}.")
    return Contents(sources, shards, passed_over)


def shard_at(root: Path, relative: str, saved_split: str | None = None) -> Shard:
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


def _contents(folder: Path, settings: ReadSettings | None, text: bool = True) -> Contents:
    """Without `settings`, names alone decide and nothing is said."""
    ignored: list[str] = []
    names, results = _apart(folder, list(walk(folder, ignored, quiet=settings is None)))
    sources = list(filter(is_source, names))
    scripts = sum(not is_notebook(name) for name in sources)
    if scripts:
        tables = _shards(folder, names)
        shards = list(filter(_is_plainly_data, tables))
        is_data = _outweigh(folder, shards, scripts, settings, text)
    else:
        # Data is what .gitignore most often lists.
        unfiltered, skipped = _apart(folder, list(walk(folder, None, quiet=True)))
        tables = shards = _shards(folder, unfiltered)
        is_data = not sources or any(_usable(folder, s, settings, text) for s in shards[:10])
        if is_data and not shards:
            shards, skipped = _shards(folder, unfiltered + skipped), []
        if is_data:
            names, results, ignored = unfiltered, skipped, []
    others = [s.relative for s in tables if table_name(s.relative)[1] != "json"]
    if settings and sources and is_data:
        notice(f"{folder} is read as a data set. Its source files, such as {sources[0]}, are not.")
    elif settings and others and 0 < len(sources) <= _MOST_SCRIPTS:
        notice(f"{folder} is read as source files. To read a table, such as {others[0]}, name it.")
    sources, shards = ([], shards) if is_data else (sources, [])
    read = {*sources, *(shard.relative for shard in shards)}
    passed_over = {
        "not the data set's tables" if is_data else "not source code": [
            n for n in names if n not in read
        ],
        "earlier results": results,
        "excluded by .gitignore": ignored,
    }
    return Contents(sources, shards, passed_over)


def _apart(folder: Path, names: list[str]) -> tuple[list[str], list[str]]:
    """The user's files, and our own earlier results."""
    results = earlier_results(folder, names)
    return [name for name in names if name not in results], sorted(results)


def _outweigh(
    folder: Path, shards: list[Shard], scripts: int, settings: ReadSettings | None, text: bool
) -> bool:
    """A data set may come with a script, and a program with a table named test.csv."""
    if settings and settings.split and any(shard.split == settings.split for shard in shards):
        return True
    if len(shards) > scripts:
        return any(_usable(folder, shard, settings, text) for shard in shards[:10])
    few = bool(shards) and scripts <= _MOST_SCRIPTS
    return few and _usable(folder, shards[0], settings, text, more_rows_than=scripts)


def _usable(
    folder: Path, shard: Shard, settings: ReadSettings | None, text: bool, more_rows_than: int = 0
) -> bool:
    """Whether a table has what is to be read. A damaged one counts, so that its error shows."""
    if settings is None or settings.text_columns:
        return True
    path = folder / shard.relative
    try:
        table = open_table(path, path.as_posix(), replace(settings, keep_bad_rows=True))
        labelled = not text and bool(settings.label_column or matching(table, LABELS[0]))
        return (has_text(table) or labelled) and any(islice(table.rows([]), more_rows_than, None))
    except AftertasteError:
        return bool(shard.split)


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
                shards.append(shard_at(root, str(table)))
        elif table.name == "state.json":
            in_dict = home.name and (root / home.parent / "dataset_dict.json").exists()
            shards += [shard_at(root, str(home / f), home.name if in_dict else None) for f in files]
    return shards


def _saved_files(folder: Path) -> list[str] | None:
    """The rows' files in a `save_to_disk` folder, which may also hold caches of other rows."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [PurePosixPath(entry["filename"]).name for entry in state["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def could_be_hub_id(name: str) -> bool:
    """Whether a path that does not exist is more likely a Hub id than a typing mistake."""
    shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)
    is_file_name = is_source(name) or table_name(name)[1]
    return bool(shaped) and not is_file_name and not Path(name).parent.exists()


def load_from_hub(name: str, split: str) -> dict[str, Any]:
    """`split` of every configuration that is a language, or else of the default one."""
    try:
        import datasets
    except ImportError as error:
        raise AftertasteError(
            f"No such file or folder: {name}. To read it from the Hub, run: pip install datasets"
        ) from error
    offered = _configurations(datasets, name)
    chosen = sorted(filter(known_language, offered))
    if not chosen and len(offered) > 1 and "default" not in offered:
        raise AftertasteError(
            f"{name} has several configurations, and none is a language: {', '.join(offered[:8])}. "
            "Save one with save_to_disk, and give that folder."
        )
    loaded = {}
    for configuration in chosen or (offered if len(offered) == 1 else ["default"]):
        try:
            loaded[configuration] = datasets.load_dataset(name, configuration, split=split)
        except Exception as error:
            raise AftertasteError(
                f"Can't load the split {split!r} of {name} ({configuration}): "
                f"{first_line(error)}. Check --split and the connection."
            ) from error
    return loaded


def _configurations(datasets: Any, name: str) -> list[str]:
    """Ask in a thread: with no network, `datasets` retries for minutes."""
    answers: list[Any] = []

    def ask() -> None:
        try:
            answers.append(list(datasets.get_dataset_config_names(name)))
        except Exception as error:
            answers.append(first_line(error))

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(SECONDS_TO_ANSWER)
    answer = answers[0] if answers else f"no answer in {SECONDS_TO_ANSWER} seconds"
    if isinstance(answer, str):
        raise AftertasteError(
            f"No such file or folder: {name}, and the Hub gave no such data set ({answer}). "
            "Check the name and the connection; a gated data set needs `hf auth login`."
        )
    return list(answer)
