"""The trace store: one checksummed safetensors file for each entry, named by what made it.

An entry holds an array for each named statistic, and gains more as they are asked for. It appears
by an atomic rename, so any number of runs can share a store without locks, on a network file system
too, and a run that is killed leaves no half entry.
"""

import functools
import hashlib
import json
import logging
import os
import re
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike, whole_file

STORE_VERSION = 2
_MARKER = "aftertaste-store.json"
_OUR_FILE = re.compile(
    r"[0-9a-f]{38}\.safetensors|\.[0-9a-f]{38}\.safetensors\.[0-9a-f]{8}\.partial"
)
_PRIVATE = 0o700
_to_json = json.JSONEncoder(sort_keys=True).encode
# Format 1 kept these statistics as the unnamed rows of two matrices.
_FORMAT_1_ROWS = {
    "statistics": ("log_prob", "mean", "deviation", "top_log_prob", "logit_z"),
    "baseline": ("prior_log_prob", "distance"),
}

logger = logging.getLogger(__name__)


def key_of(*parts: Any) -> str:
    """A hash of JSON values and bytes. Stored entries are found by it, so it must not change."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else _to_json(part).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:40]


def store_folder(chosen: PathLike | bool | None = None) -> Path:
    """The folder that was chosen, or else the default one."""
    if isinstance(chosen, bool) or chosen is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        chosen = os.environ.get("AFTERTASTE_CACHE") or caches / "aftertaste"
    folder = Path(chosen).expanduser()
    if os.path.exists(folder) and not folder.is_dir():  # noqa: PTH110 (this one never raises)
        raise AftertasteError(f"The trace store {folder} is a file. Give --cache a folder.")
    return folder


@dataclass
class Survey:
    """How much a store holds."""

    entries: int = 0
    size: int = 0
    """In bytes, with what killed runs left half written."""


def survey(folder: Path, *, delete: bool = False) -> Survey:
    """Count a store's files, and `delete` them if asked. Other files, and links, are left alone."""
    found = Survey()
    if not (folder / _MARKER).is_file():
        if folder.is_dir() and any(folder.iterdir()):
            raise AftertasteError(f"{folder} is not a trace store. Check --cache.")
        return found
    _stated_version(folder / _MARKER)
    for shard in folder.glob("[0-9a-f][0-9a-f]"):
        for path in shard.iterdir() if shard.is_dir() and not shard.is_symlink() else ():
            with suppress(FileNotFoundError):  # A run may be writing to the store.
                if _OUR_FILE.fullmatch(path.name) and stat.S_ISREG(
                    (status := path.lstat()).st_mode
                ):
                    found.entries += path.suffix == ".safetensors"
                    found.size += status.st_size
                    if delete:
                        path.unlink()
    return found


class Store:
    """Named arrays by key. With `folder` False, nothing is kept and nothing is found.

    A store that can't be written, or fills up, gives one notice and still serves what it holds.
    """

    def __init__(self, folder: PathLike | bool | None) -> None:
        self.folder: Path | None = None
        self._version, self._writable, self._shard_mode = STORE_VERSION, True, _PRIVATE
        if folder is not False:
            self.folder = store_folder(folder)
            with self._writing():
                self._open(self.folder)

    def get(self, key: str, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """Those of `names` that the entry holds, or all. An absent or damaged one holds none."""
        if self.folder is None:
            return {}
        path = self._path(key)
        try:
            with safe_open(path, "numpy") as entry:
                held, checksums = entry.keys(), entry.metadata()
                asked = None if names is None else set(names)
                chosen = (n for n in held if asked is None or n in asked or n in _FORMAT_1_ROWS)
                arrays = {name: entry.get_tensor(name) for name in chosen}
            if all(checksums[name] == _checksum(key, array) for name, array in arrays.items()):
                return _with_rows_named(arrays, asked)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return {}
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            pass
        notice(f"Damaged entries in the trace store at {self.folder} are being computed again.")
        self.forget(key)
        return {}

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add `arrays` to the entry; what it already holds under other names stays."""
        if self.folder is None or not self._writable:
            return
        merged = self.get(key) | {n: np.ascontiguousarray(a) for n, a in arrays.items()}
        checksums = {name: _checksum(key, array) for name, array in merged.items()}
        path = Path(self._path(key))
        with self._writing():
            if not self.folder.is_dir():  # It was deleted during the run.
                self._open(self.folder)
            if self._version < STORE_VERSION:
                logger.info("The trace store at %s moves to format %d.", self.folder, STORE_VERSION)
                _write_marker(self.folder / _MARKER)
                self._version = STORE_VERSION
            path.parent.mkdir(self._shard_mode, exist_ok=True)
            with whole_file(path, durable=False) as scratch:
                scratch.write_bytes(save(merged, checksums))

    def forget(self, key: str) -> None:
        if self.folder is not None:
            with suppress(OSError):
                Path(self._path(key)).unlink()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Within the block nothing is kept and nothing is found, so the model can be timed."""
        folder, self.folder = self.folder, None
        try:
            yield
        finally:
            self.folder = folder

    def stop_below(self, free_bytes: int) -> None:
        """Stop adding to the store, with a notice, if its disk has less than this free."""
        if self.folder and self._writable and shutil.disk_usage(self.folder).free < free_bytes:
            notice(f"The disk under {self.folder} is nearly full, so no more traces are stored.")
            self._writable = False

    def get_json(self, key: str) -> Any:
        found = self.get(key, ["json"])
        return json.loads(found["json"].tobytes()) if found else None

    def put_json(self, key: str, value: Any) -> None:
        self.put(key, {"json": np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)})

    def _open(self, folder: Path) -> None:
        """Token ids give back the source, so a new store is private, and so is its marker.

        A store whose marker others may read is meant to be shared, and its folders follow suit.
        """
        folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
        marker = folder / _MARKER
        is_new, version = not marker.exists(), _stated_version(marker)
        if version is None and is_new:
            _write_marker(marker, 0o600)
        elif version is None:
            _write_marker(marker)
            notice(f"{marker} was damaged and has been written again.")
        self._version = version or STORE_VERSION
        self._shard_mode = 0o777 if marker.stat().st_mode & 0o077 else _PRIVATE

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, AftertasteError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            self._writable = False
            notice(
                f"The trace store at {self.folder} can't be written ({cause.strerror or cause}), "
                "so the run goes on without storing. Free some space, or choose another --cache."
            )

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key[2:]}.safetensors"


def _with_rows_named(
    arrays: dict[str, np.ndarray], asked: set[str] | None
) -> dict[str, np.ndarray]:
    """An entry of format 1 as format 2 has it. It is written that way once it gains an array."""
    for matrix in arrays.keys() & _FORMAT_1_ROWS.keys():
        for name, row in zip(_FORMAT_1_ROWS[matrix], arrays.pop(matrix), strict=True):
            if asked is None or name in asked:
                arrays[name] = row
    return arrays


def _checksum(key: str, array: np.ndarray) -> str:
    form = _form(array.dtype, array.shape)
    return str(zlib.crc32(array.data, zlib.crc32(form, zlib.crc32(key.encode()))))


@functools.lru_cache(maxsize=1024)
def _form(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return f"{dtype.str}{shape}".encode()


def _write_marker(marker: Path, mode: int | None = None) -> None:
    """By default it keeps its mode, which says whether the store is shared."""
    with whole_file(marker) as scratch:
        scratch.touch(mode or stat.S_IMODE(marker.stat().st_mode))
        scratch.write_text(json.dumps({"format_version": STORE_VERSION}) + "\n", encoding="utf-8")


def _stated_version(marker: Path) -> int | None:
    """None if the marker is absent or damaged. A newer format is refused."""
    try:
        version = int(json.loads(marker.read_text(encoding="utf-8"))["format_version"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if version > STORE_VERSION:
        raise AftertasteError(
            f"The trace store at {marker.parent} has format {version}, and this release reads up "
            f"to {STORE_VERSION}. Upgrade aftertaste, or choose another --cache."
        )
    return version
