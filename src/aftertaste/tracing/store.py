"""The trace store: one checksummed safetensors file for each entry, named by what made it.

An entry appears by an atomic rename, so any number of runs can share a store without locks, on
a network file system too, and a run that is killed leaves no half entry.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from aftertaste.errors import AftertasteError, notice
from aftertaste.outputs import PathLike, check_output, whole_file, write_json

STORE_VERSION = 1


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
    """With `folder` False, nothing is kept and nothing is found."""

    def __init__(self, folder: PathLike | bool | None) -> None:
        self.folder: Path | None = None
        if folder is not False:
            chosen = default_folder() if folder is None or folder is True else folder
            self.folder = check_output(chosen, folder=True)
            _check_version(self.folder / "aftertaste-store.json")

    def get(self, key: str, names: Iterable[str] | None = None) -> dict[str, np.ndarray] | None:
        """The arrays named, or all. None if the entry is absent, lacks one, or is damaged."""
        if self.folder is None:
            return None
        path = self._path(key)
        try:
            with safe_open(path, "numpy") as entry:
                held = entry.keys()
                names = held if names is None else list(names)
                if not set(names) <= set(held):
                    return None
                checksums = entry.metadata()
                arrays = {name: entry.get_tensor(name) for name in names}
            if all(checksums[name] == _checksum(key, array) for name, array in arrays.items()):
                return arrays
        except FileNotFoundError:
            return None
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            pass
        notice(f"Damaged entries in the trace store at {self.folder} are being computed again.")
        self.forget(key)
        return None

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add `arrays` to the entry; what it already holds under other names stays."""
        if self.folder is None:
            return
        merged = (self.get(key) or {}) | {n: np.ascontiguousarray(a) for n, a in arrays.items()}
        checksums = {name: _checksum(key, array) for name, array in merged.items()}
        with whole_file(Path(self._path(key)), durable=False) as scratch:
            scratch.write_bytes(save(merged, checksums))

    def forget(self, key: str) -> None:
        if self.folder is not None:
            with suppress(OSError):
                Path(self._path(key)).unlink()

    def get_json(self, key: str) -> Any:
        found = self.get(key, ["json"])
        return json.loads(found["json"].tobytes()) if found else None

    def put_json(self, key: str, value: Any) -> None:
        self.put(key, {"json": np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)})

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key[2:]}.safetensors"


def _checksum(key: str, array: np.ndarray) -> str:
    return str(zlib.crc32(array.data, zlib.crc32(f"{key}{array.dtype.str}{array.shape}".encode())))


def _check_version(marker: Path) -> None:
    try:
        version = int(json.loads(marker.read_text(encoding="utf-8"))["format_version"])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        if not isinstance(error, FileNotFoundError):
            notice(f"{marker} was damaged and has been written again.")
        write_json(marker, {"format_version": STORE_VERSION})
        return
    if version > STORE_VERSION:
        raise AftertasteError(
            f"The trace store at {marker.parent} has format {version}, and this release reads up "
            f"to {STORE_VERSION}. Upgrade aftertaste, or choose another --cache."
        )
