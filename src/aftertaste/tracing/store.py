"""The trace store: one checksummed safetensors file for each entry, named by what made it.

An entry holds an array for each named statistic, and gains more as they are asked for. It appears
by an atomic rename, so any number of runs can share a store without locks, on a network file system
too, and a run that is killed leaves no half entry.
"""

import hashlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from aftertaste.errors import AftertasteError, notice
from aftertaste.outputs import PathLike, check_output, whole_file, write_json

STORE_VERSION = 2
_MARKER = "aftertaste-store.json"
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
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:40]


def default_folder() -> Path:
    if chosen := os.environ.get("AFTERTASTE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aftertaste"


class Store:
    """Named arrays by key. With `folder` False, nothing is kept and nothing is found."""

    def __init__(self, folder: PathLike | bool | None) -> None:
        self.folder: Path | None = None
        self._version = STORE_VERSION
        if folder is not False:
            chosen = default_folder() if folder is None or folder is True else folder
            self.folder = check_output(chosen, folder=True)
            self._version = _checked_version(self.folder / _MARKER)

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
        except FileNotFoundError:
            return {}
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            pass
        notice(f"Damaged entries in the trace store at {self.folder} are being computed again.")
        self.forget(key)
        return {}

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add `arrays` to the entry; what it already holds under other names stays."""
        if self.folder is None:
            return
        if self._version < STORE_VERSION:
            logger.info("The trace store at %s moves to format %d.", self.folder, STORE_VERSION)
            write_json(self.folder / _MARKER, {"format_version": STORE_VERSION})
            self._version = STORE_VERSION
        merged = self.get(key) | {n: np.ascontiguousarray(a) for n, a in arrays.items()}
        checksums = {name: _checksum(key, array) for name, array in merged.items()}
        with whole_file(Path(self._path(key)), durable=False) as scratch:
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
        """Stop using the store, with a notice, if its disk has less than this free."""
        if self.folder and shutil.disk_usage(self.folder).free < free_bytes:
            notice(f"The disk under {self.folder} is nearly full, so no more traces are stored.")
            self.folder = None

    def get_json(self, key: str) -> Any:
        found = self.get(key, ["json"])
        return json.loads(found["json"].tobytes()) if found else None

    def put_json(self, key: str, value: Any) -> None:
        self.put(key, {"json": np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)})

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
    return str(zlib.crc32(array.data, zlib.crc32(f"{key}{array.dtype.str}{array.shape}".encode())))


def _checked_version(marker: Path) -> int:
    try:
        version = int(json.loads(marker.read_text(encoding="utf-8"))["format_version"])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        if not isinstance(error, FileNotFoundError):
            notice(f"{marker} was damaged and has been written again.")
        write_json(marker, {"format_version": STORE_VERSION})
        return STORE_VERSION
    if version > STORE_VERSION:
        raise AftertasteError(
            f"The trace store at {marker.parent} has format {version}, and this release reads up "
            f"to {STORE_VERSION}. Upgrade aftertaste, or choose another --cache."
        )
    return version
