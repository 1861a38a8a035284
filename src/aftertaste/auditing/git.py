"""Running git, and reading what it prints."""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus import MAX_FILE_BYTES

# A hook sets these for its own repository, which need not be the one that is audited.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_CHUNK = 1 << 20
_RAW_LOG = "log --root --raw -z --no-abbrev --no-show-signature --no-color --encoding=UTF-8"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Change:
    """One path that a commit touched."""

    time: int
    """The earlier of the commit's author and committer dates."""
    in_root: bool
    """Whether the commit has no parent, or none that this clone holds."""
    status: str
    """Git's letter: Added, Copied, Deleted, Modified, Renamed and so on."""
    blob: str
    source: str
    """The path that was renamed or copied; otherwise the same as `path`."""
    path: str


def fields(folder: Path, *arguments: str) -> Iterator[str]:
    """What a git command prints, split at NULs as it arrives."""
    with _running(folder, *arguments) as process:
        rest = b""
        while chunk := process.stdout.read(_CHUNK):
            *whole, rest = (rest + chunk).split(b"\0")
            yield from map(os.fsdecode, whole)
    if rest:
        yield os.fsdecode(rest)


def output(folder: Path, *arguments: str) -> str:
    return "".join(fields(folder, *arguments)).removesuffix("\n")


def changes(top: Path, commit: str) -> Iterator[Change]:
    """The whole history of `commit`, parents first. A merge gives only what no parent had."""
    order, copies = ("--reverse", "--date-order"), ("--find-copies", "-l10000")
    stream = fields(
        top, *_RAW_LOG.split(), *order, "-c", *copies, "--format=%at,%ct,%P", commit, "--"
    )
    time, in_root = 0, False
    for field in stream:
        words = field.split()
        if not words:
            continue
        if not words[0].startswith(":"):
            # A malformed date is printed as nothing, and counts as long ago.
            *dates, parents = field.strip().split(",")
            time, in_root = min(int(date or 0) for date in dates), not parents
            continue
        source = path = next(stream)
        status = words[-1][0]
        if words[0].startswith("::"):
            status = status if set(words[-1]) in ({"A"}, {"D"}) else "M"
        elif status in "RC":
            path = next(stream)
        yield Change(time, in_root, status, words[-2], source, path)


def blobs(top: Path, names: list[str]) -> Iterator[bytes]:
    """Each blob's bytes. Of one that is too large to score, only enough are kept to show that."""
    with _running(top, "cat-file", "--batch") as process:
        for name in names:
            process.stdin.write(f"{name}\n".encode())
            process.stdin.flush()
            header = process.stdout.readline().split()
            if len(header) != 3:
                raise AftertasteError(
                    f"The repository {top} lacks the object {name}. Clone it again, in full."
                )
            size = int(header[2])
            data = process.stdout.read(min(size, MAX_FILE_BYTES + 1))
            # A line end follows the blob.
            for left in range(size + 1 - len(data), 0, -_CHUNK):
                process.stdout.read(min(left, _CHUNK))
            yield data


def prefetch_history(top: Path, commit: str) -> None:
    """Fetch what `changes` will read from a partial clone, which git would do commit by commit."""
    if not promisor_remote(top):
        return
    _fetch(top, _missing(top, "--filter=blob:none", commit))
    # A new file is compared with those that its commit changes or deletes, for each parent.
    flags = "--no-renames", "--diff-merges=separate", "--format=%H"
    stream = fields(top, *_RAW_LOG.split(), *flags, commit, "--")
    diffs: list[tuple[set[str], set[str]]] = []
    for words in filter(None, map(str.split, stream)):
        if not words[0].startswith(":"):
            diffs.append((set(), set()))
            continue
        next(stream)
        added, sources = diffs[-1]
        *_, before, after, status = words
        if status == "A":
            added.add(after)
        else:
            sources.add(before)
    prefetch(
        top, (name for added, sources in diffs if added and sources for name in added | sources)
    )


def prefetch(top: Path, names: Iterable[str]) -> None:
    """Fetch at once those of the objects in HEAD's history that a partial clone lacks."""
    if promisor_remote(top):
        _fetch(top, _missing(top, "HEAD").intersection(names))


def promisor_remote(top: Path) -> str | None:
    """The remote that a partial clone gets its missing objects from, unless that is forbidden."""
    if os.environ.get("GIT_NO_LAZY_FETCH", "0").lower() not in ("", "0", "false", "no", "off"):
        return None
    pattern = re.compile(r"remote\.(.+)\.promisor\ntrue|extensions\.partialclone\n(.+)")
    settings = map(pattern.fullmatch, list(fields(top, "config", "-z", "--list")))
    return next((match[1] or match[2] for match in settings if match), None)


def _missing(top: Path, *arguments: str) -> set[str]:
    listed = output(top, "rev-list", "--objects", "--quiet", "--missing=print", *arguments, "--")
    return {line[1:] for line in listed.split() if line.startswith("?")}


def _fetch(top: Path, names: set[str]) -> None:
    """The request that git makes for a missing object. It moves no ref."""
    if not names:
        return
    remote = promisor_remote(top) or ""
    log.info("Fetching %d objects that the partial clone %s lacks", len(names), top)
    flags = "--no-tags --no-write-fetch-head --recurse-submodules=no --filter=blob:none --stdin"
    command = "-c", "fetch.negotiationAlgorithm=noop", "fetch", *flags.split(), "--", remote
    remedy = "It is a partial clone: connect to its remote, or clone it again in full."
    with _running(top, *command, remedy=remedy) as process:
        process.communicate("".join(f"{name}\n" for name in names).encode())


@contextmanager
def _running(
    folder: Path,
    *arguments: str,
    remedy: str = "Give --cutoff a cloned repository with commits, or use --controls.",
) -> Iterator[Any]:
    command = ["git", "-C", os.fspath(folder), "-c", "core.fsmonitor=false", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, env=environment
            )
        except FileNotFoundError as error:
            raise AftertasteError(
                "--cutoff needs git, which isn't on PATH. Install it, or give --controls."
            ) from error
        with process:
            yield process
        if process.returncode:
            raise AftertasteError(
                f"git can't read the history of {folder} ({_reason(errors)}). {remedy}"
            )


def _reason(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read().decode("utf-8", "replace").strip().splitlines() or ["it gave no reason"]
    return next((line for line in lines if line.startswith("fatal:")), lines[0])[:300]
