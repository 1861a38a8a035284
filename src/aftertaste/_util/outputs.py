"""Files and folders that appear whole or not at all."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, *, folder: bool = False) -> Path:
    """Refuse a path that can't be written, before any expensive work. Parents are created."""
    path = Path(path).expanduser()
    try:
        if path.exists() and path.is_dir() != folder:
            found, wanted = ("file", "folder") if folder else ("folder", "file")
            raise AftertasteError(f"The output {path} is a {found}. Name a {wanted} instead.")
        if path.exists() and not folder and not path.is_file():
            raise AftertasteError(f"The output {path} is not a regular file. Name another.")
        home = path if path.is_dir() else path.parent
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise write_failure(path, error) from error
    return path


def write_failure(path: Path, error: OSError) -> AftertasteError:
    return AftertasteError(
        f"Can't write {path}: {error.strerror or error}. "
        "Free some space or choose another place, then run the same command again."
    )


@contextmanager
def whole_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path to write; it takes the place of `path` when the block succeeds."""
    scratch = _beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        if scratch.exists():
            scratch.unlink()


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Like `whole_file`. What `path` held is deleted, so the caller checks that it is ours."""
    scratch, old = _beside(path), _beside(path)
    try:
        scratch.mkdir(parents=True)
        yield scratch
        if path.exists():
            path.rename(old)
        scratch.rename(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2, default=str) + "\n", encoding="utf-8")


def _beside(path: Path) -> Path:
    return path.parent / f".{path.name[:100]}.{secrets.token_hex(4)}.partial"
