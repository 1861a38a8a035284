"""Running git commands and parsing their output."""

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

# A git hook sets these variables for its own repository, which may not be the audited one.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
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
    """Git's status letter: Added, Copied, Deleted, Modified, Renamed and so on."""
    blob: str
    source: str
    """The path that was renamed or copied; otherwise the same as `path`."""
    path: str


def fields(folder: Path, *arguments: str) -> Iterator[str]:
    """Run a git command, and yield the NUL-separated fields of its output as they arrive."""
    with _git_process(folder, *arguments) as process:
        rest = b""
        while chunk := process.stdout.read(_CHUNK):
            *whole, rest = (rest + chunk).split(b"\0")
            yield from map(os.fsdecode, whole)
    if rest:
        yield os.fsdecode(rest)


def output(folder: Path, *arguments: str) -> str:
    """Run a git command, and return its output without the final newline."""
    return "".join(fields(folder, *arguments)).removesuffix("\n")


def changes(root: Path, commit: str) -> Iterator[Change]:
    """Yield every change in the history of `commit`, parents first.

    A merge commit yields only the files that differ from all of its parents.
    """
    order, copies = ("--reverse", "--date-order"), ("--find-copies", "-l10000")
    stream = fields(
        root, *_RAW_LOG.split(), *order, "-c", *copies, "--format=%at,%ct,%P", commit, "--"
    )
    time, in_root = 0, False
    for field in stream:
        words = field.split()
        if not words:
            continue
        if not words[0].startswith(":"):
            # A malformed date is printed as an empty string, and counts as 1970.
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


def blobs(root: Path, names: list[str]) -> Iterator[bytes]:
    """Yield the bytes of each named blob, from one git process."""
    with _git_process(root, "cat-file", "--batch") as process:
        for name in names:
            process.stdin.write(f"{name}\n".encode())
            process.stdin.flush()
            header = process.stdout.readline().split()
            if len(header) != 3:
                raise AftertasteError(
                    f"The repository {root} lacks the object {name}. Clone it again, in full."
                )
            # A line end follows the blob.
            yield process.stdout.read(int(header[2]) + 1)[:-1]


def prefetch_history(root: Path, commit: str) -> None:
    """Fetch in bulk the objects that `changes` needs and that a partial clone lacks.

    Git would otherwise fetch them one commit at a time.
    """
    if not promisor_remote(root):
        return
    _fetch(root, _missing_objects(root, "--filter=blob:none", commit))
    # A new file is compared with those that its commit changes or deletes, for each parent.
    flags = "--no-renames", "--diff-merges=separate", "--format=%H"
    stream = fields(root, *_RAW_LOG.split(), *flags, commit, "--")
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
        root, (name for added, sources in diffs if added and sources for name in added | sources)
    )


def prefetch(root: Path, names: Iterable[str]) -> None:
    """Fetch in one request those of the named objects that a partial clone lacks."""
    if promisor_remote(root):
        _fetch(root, _missing_objects(root, "HEAD").intersection(names))


def promisor_remote(root: Path) -> str | None:
    """Return the remote that supplies a partial clone's missing objects.

    Return None for a full clone, or if `GIT_NO_LAZY_FETCH` forbids fetching.
    """
    if os.environ.get("GIT_NO_LAZY_FETCH", "0").lower() not in ("", "0", "false", "no", "off"):
        return None
    pattern = re.compile(r"remote\.(.+)\.promisor\ntrue|extensions\.partialclone\n(.+)")
    settings = map(pattern.fullmatch, list(fields(root, "config", "-z", "--list")))
    return next((match[1] or match[2] for match in settings if match), None)


def _missing_objects(root: Path, *arguments: str) -> set[str]:
    listed = output(root, "rev-list", "--objects", "--quiet", "--missing=print", *arguments, "--")
    return {line[1:] for line in listed.split() if line.startswith("?")}


def _fetch(root: Path, names: set[str]) -> None:
    """Fetch objects with the same request that git makes for a missing one. No ref moves."""
    if not names:
        return
    remote = promisor_remote(root) or ""
    log.info("Fetching %d objects that the partial clone %s lacks", len(names), root)
    flags = "--no-tags --no-write-fetch-head --recurse-submodules=no --filter=blob:none --stdin"
    command = "-c", "fetch.negotiationAlgorithm=noop", "fetch", *flags.split(), "--", remote
    remedy = "It is a partial clone: connect to its remote, or clone it again in full."
    with _git_process(root, *command, remedy=remedy) as process:
        process.communicate("".join(f"{name}\n" for name in names).encode())


@contextmanager
def _git_process(
    folder: Path,
    *arguments: str,
    remedy: str = "Give --cutoff a cloned repository with commits, or use --controls.",
) -> Iterator[Any]:
    """Start git in `folder` and yield the process. If git fails, raise an error with `remedy`."""
    command = ["git", "-C", os.fspath(folder), "-c", "core.fsmonitor=false", *arguments]
    environment = {
        name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
    }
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
                f"git can't read the history of {folder} ({_error_line(errors)}). {remedy}"
            )


def _error_line(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read().decode("utf-8", "replace").strip().splitlines() or ["it gave no reason"]
    return next((line for line in lines if line.startswith("fatal:")), lines[0])[:300]
