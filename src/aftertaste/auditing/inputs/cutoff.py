"""`--cutoff`: a repository's old files are the suspects, and its new files are the controls.

A file counts as old whenever there is doubt, because a control must be unseen while a suspect may
be anything. Files are read from git's objects, so line endings and uncommitted edits in the working
tree have no effect.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timezone
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike
from aftertaste.auditing.inputs import git
from aftertaste.corpus import SourceFile, decode_source, is_source, require_path, split_table_name
from aftertaste.corpus.source import escape_undecodable

# The empty blob, under SHA-1 and SHA-256. Git reports unrelated empty files as renames.
_EMPTY_BLOBS = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda118543",
)


class _Blob(NamedTuple):
    """One version of a file: its repository's root, its id in the audit, and its object name."""

    root: Path
    sample_id: str
    name: str


class Dates(NamedTuple):
    """When a file was first committed and last changed, in seconds since 1970."""

    first: int
    last: int


@dataclass
class CommittedFiles:
    """Files that are read from their repositories again on each iteration."""

    language: str | None
    blobs: list[_Blob] = field(default_factory=list)

    def __iter__(self) -> Iterator[SourceFile]:
        for root, group in groupby(self.blobs, lambda file: file.root):
            files = list(group)
            contents = git.blobs(root, [file.name for file in files])
            for file, data in zip(files, contents, strict=True):
                yield decode_source(file.sample_id, data, self.language)


@dataclass
class CutoffSplit:
    """The files from before and after a cutoff, with counts for the run record."""

    old: CommittedFiles
    new: CommittedFiles
    edited: CommittedFiles
    """The old files that have changed since, as they stand at HEAD."""
    dates: dict[str, Dates] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)
    uncommitted: int = 0


@dataclass(frozen=True)
class _FileState:
    """What is known of one file at some point in the history."""

    old_blob: str | None = None
    """The object name of its text at the cutoff, or None if the file was added later."""
    changed_after: bool = False
    dates: Dates | None = None


def parse_cutoff(cutoff: str | date) -> datetime:
    """Parse a date or a time. A date means the end of that day, and the default zone is UTC."""
    text = cutoff if isinstance(cutoff, str) else cutoff.isoformat()
    try:
        if len(text) <= len("2024-01-31"):
            moment = datetime.combine(date.fromisoformat(text), time(23, 59, 59))
        else:
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise AftertasteError(
            f"--cutoff {text[:40]!r} is not a date. Write it as in 2023-09-30."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def split_at_cutoff(
    paths: Sequence[PathLike], cutoff: datetime, language: str | None
) -> CutoffSplit:
    """Split the source files at HEAD under `paths` into old and new ones.

    An old file has the text that it had at the cutoff.
    """
    split = CutoffSplit(
        CommittedFiles(language), CommittedFiles(language), CommittedFiles(language)
    )
    histories: dict[Path, dict[str, _FileState]] = {}
    taken: set[tuple[Path, str]] = set()
    for path in map(require_path, paths):
        if not path.is_dir() and split_table_name(path.name)[1]:
            raise AftertasteError(
                f"--cutoff can't date the rows of {path}. Give --controls instead."
            )
        folder, pathspec = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
        root = Path(git.output(folder, "rev-parse", "--show-toplevel"))
        if root not in histories:
            head = git.output(root, "rev-parse", "--verify", "HEAD")
            split.commits[os.fspath(root)] = head
            git.prefetch_history(root, head)
            histories[root] = _replay_history(root, head, cutoff)
        inside = git.output(folder, "rev-parse", "--show-prefix")
        prefix = "" if folder == Path() else folder.as_posix().rstrip("/") + "/"
        committed = dict(_files_at_head(folder, pathspec))
        for name, blob in committed.items():
            if (pathspec == "." and not is_source(name)) or (root, inside + name) in taken:
                continue
            taken.add((root, inside + name))
            state = histories[root].get(inside + name, _FileState(blob))
            old_blob = state.old_blob
            files = split.old if old_blob else split.new
            files.blobs.append(_Blob(root, prefix + name, old_blob or blob))
            if old_blob not in (None, blob):
                split.edited.blobs.append(_Blob(root, prefix + name, blob))
            if state.dates:
                split.dates[escape_undecodable(prefix + name)] = state.dates
        listing = "--literal-pathspecs", "ls-files", "-z", "--cached", "--others"
        present = git.fields(folder, *listing, "--exclude-standard", "--", pathspec)
        split.uncommitted += sum(
            is_source(name) and name not in committed and not (folder / name).is_symlink()
            for name in present
        )
    for root in histories:
        blobs = split.old.blobs + split.new.blobs + split.edited.blobs
        git.prefetch(root, (blob.name for blob in blobs if blob.root == root))
    return split


def _files_at_head(folder: Path, pathspec: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the object name of each regular file at HEAD."""
    for entry in git.fields(folder, "--literal-pathspecs", "ls-tree", "-r", "-z", "HEAD", pathspec):
        details, name = entry.split("\t", 1)
        mode, _, blob = details.split()
        # Links and submodules have other modes.
        if mode.startswith("100"):
            yield name, blob


def _replay_history(root: Path, head: str, cutoff: datetime) -> dict[str, _FileState]:
    """Return each path's state after replaying the commits in order.

    The whole repository is replayed, because files move between folders.
    """
    shallow = git.output(root, "rev-parse", "--is-shallow-repository") == "true"
    states: dict[str, _FileState] = {}
    renamed_away: set[str] = set()
    old_blob_of: dict[str, str | None] = {}
    for change in git.changes(root, head):
        is_before = change.time <= cutoff.timestamp()
        if shallow and change.in_root and not is_before:
            raise AftertasteError(
                f"{root} is a shallow clone that stops short of the cutoff, so old files would "
                "look new. Run `git fetch --unshallow` (in GitHub Actions, set fetch-depth: 0)."
            )
        # A deleted file keeps its state, because it may be restored.
        if change.status == "D":
            continue
        is_added, empty = change.status in "ARC", change.blob.startswith(_EMPTY_BLOBS)
        state = (
            _FileState() if is_added and change.path in renamed_away else states.get(change.path)
        )
        if change.status in "RC" and not empty:
            origin = states.get(change.source, _FileState())
            state = origin if origin.old_blob or state is None else state
        # A path that changes but was never added was renamed in a merge. Assume that it is old.
        state = state or _FileState(None if is_added or change.blob in old_blob_of else change.blob)
        dates = Dates(min(change.time, (state.dates or [change.time])[0]), change.time)
        if is_before and not (state.old_blob and state.changed_after):
            state = _FileState(change.blob)
        elif not is_before:
            # Old content stays old under any path. This covers copies and merged subtrees.
            state = replace(state, old_blob=state.old_blob or old_blob_of.get(change.blob))
            state = replace(state, changed_after=change.blob != state.old_blob)
        if not empty:
            old_blob_of[change.blob] = old_blob_of.get(change.blob) or state.old_blob
        states[change.path] = replace(state, dates=dates)
        if is_added:
            renamed_away.discard(change.path)
        if change.status == "R":
            renamed_away.add(change.source)
    return states
