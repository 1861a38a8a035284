"""Identifying the audited inputs by name, with a commit or a checksum, and dating their files."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import user_path
from aftertaste.auditing.inputs.history import Dates, commit_dates
from aftertaste.corpus import git
from aftertaste.corpus.folders import folder_prefix
from aftertaste.corpus.repositories import is_bare_clone
from aftertaste.corpus.source import escape_undecodable

_MAX_SUBJECTS = 5


def describe_subjects(
    paths: Sequence[str], commits: Mapping[str, str], *, from_git: bool
) -> list[dict[str, Any]]:
    """Identify each of the first few `paths` by its name, and by its commit or checksum.

    `commits` has the commit that was read from each git URL. `from_git` means that the paths were
    read from HEAD, so that uncommitted changes played no part.
    """
    return [
        _describe(location, commits.get(location), from_git) for location in paths[:_MAX_SUBJECTS]
    ]


def file_dates(paths: Sequence[str]) -> dict[str, Dates]:
    """Return the commit dates of the files in those `paths` that are folders tracked by git.

    A partial clone is skipped, because reading its history would fetch from the network.
    """
    dates: dict[str, Dates] = {}
    for path in map(user_path, paths):
        with suppress(AftertasteError):
            if path.is_dir() and _is_tracked(path) and not git.promisor_remote(path):
                root, inside = git.root_and_prefix(path)
                dates |= {
                    escape_undecodable(folder_prefix(path) + name.removeprefix(inside)): found
                    for name, found in commit_dates(root, git.head_commit(root)).items()
                    if name.startswith(inside)
                }
    return dates


def short_name(location: str) -> str:
    """Return the last part of a local path. A name on the Hub or a remote URL stays whole."""
    path = user_path(location.removeprefix("file://"))
    return escape_undecodable(
        path.resolve().name if path.is_absolute() or path.exists() else location
    )


def _describe(location: str, commit: str | None, from_git: bool) -> dict[str, Any]:
    path, changed, checksum = user_path(location), False, None
    name = short_name(location)
    if path.is_file() and not from_git:
        with suppress(OSError), path.open("rb") as stream:
            digest = hashlib.sha256()
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
            checksum = digest.hexdigest()
    elif is_bare_clone(path):
        commit = git.head_commit(path)
    elif path.exists():
        folder = path if path.is_dir() else path.parent
        with suppress(AftertasteError):
            if _is_tracked(folder):
                root, inside = git.root_and_prefix(folder)
                name = escape_undecodable(
                    Path(root.name, inside, "" if path.is_dir() else path.name).as_posix()
                )
                commit = git.head_commit(folder)
                changed = not from_git and bool(git.output(folder, "ls-files", "--modified"))
    return {"name": name, "commit": commit, "uncommitted_changes": changed, "sha256": checksum}


def _is_tracked(folder: Path) -> bool:
    return bool(git.output(folder, "ls-files"))
