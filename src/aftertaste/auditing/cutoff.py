"""`--cutoff`: a repository's old files are the suspects, and its new files the controls.

Every doubt is settled against being a control, since a control must be unseen and a suspect may be
anything. All are read from git's objects, so a checkout's line ends and edits play no part.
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
from aftertaste.auditing import git
from aftertaste.corpus import SourceFile, decode_source, existing, is_source, table_name
from aftertaste.corpus.source import encodable

# The empty blob, under SHA-1 and SHA-256. Git pairs empty files as renames, which means nothing.
_EMPTY = ("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "473a0f4c3be8a93681a267e3b1e9a7dcda118543")


class _Blob(NamedTuple):
    """One version of a file: its repository, its id in the audit, and its object name."""

    top: Path
    sample_id: str
    name: str


class Dates(NamedTuple):
    """When a file was first committed and last changed, in seconds since 1970."""

    first: int
    last: int


@dataclass
class CommittedFiles:
    """Files that are read from their repositories afresh on each pass."""

    language: str | None
    blobs: list[_Blob] = field(default_factory=list)

    def __iter__(self) -> Iterator[SourceFile]:
        for top, group in groupby(self.blobs, lambda file: file.top):
            files = list(group)
            contents = git.blobs(top, [file.name for file in files])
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

    @property
    def edited_since(self) -> int:
        return len(self.edited.blobs)


@dataclass(frozen=True)
class _FileState:
    """What is known of one file at some point in the history."""

    old_blob: str | None = None
    """Its text at the cutoff. None for a file that came later."""
    changed_after: bool = False
    dates: Dates | None = None


def parse_cutoff(cutoff: str | date) -> datetime:
    """A day lasts until its end. UTC is assumed unless a zone is given."""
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
    """The source files at HEAD below `paths`. An old file is given as it stood at the cutoff."""
    split = CutoffSplit(
        CommittedFiles(language), CommittedFiles(language), CommittedFiles(language)
    )
    histories: dict[Path, dict[str, _FileState]] = {}
    taken: set[tuple[Path, str]] = set()
    for path in map(existing, paths):
        if not path.is_dir() and table_name(path.name)[1]:
            raise AftertasteError(
                f"--cutoff can't date the rows of {path}. Give --controls instead."
            )
        folder, only = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
        top = Path(git.output(folder, "rev-parse", "--show-toplevel"))
        if top not in histories:
            head = git.output(top, "rev-parse", "--verify", "HEAD")
            split.commits[os.fspath(top)] = head
            git.prefetch_history(top, head)
            histories[top] = _replay_history(top, head, cutoff)
        inside = git.output(folder, "rev-parse", "--show-prefix")
        prefix = "" if folder == Path() else folder.as_posix().rstrip("/") + "/"
        committed = dict(_tree(folder, only))
        for name, blob in committed.items():
            if (only == "." and not is_source(name)) or (top, inside + name) in taken:
                continue
            taken.add((top, inside + name))
            state = histories[top].get(inside + name, _FileState(blob))
            old_blob = state.old_blob
            files = split.old if old_blob else split.new
            files.blobs.append(_Blob(top, prefix + name, old_blob or blob))
            if old_blob not in (None, blob):
                split.edited.blobs.append(_Blob(top, prefix + name, blob))
            if state.dates:
                split.dates[encodable(prefix + name)] = state.dates
        listing = "--literal-pathspecs", "ls-files", "-z", "--cached", "--others"
        present = git.fields(folder, *listing, "--exclude-standard", "--", only)
        split.uncommitted += sum(
            is_source(name) and name not in committed and not (folder / name).is_symlink()
            for name in present
        )
    for top in histories:
        blobs = split.old.blobs + split.new.blobs + split.edited.blobs
        git.prefetch(top, (blob.name for blob in blobs if blob.top == top))
    return split


def _tree(folder: Path, only: str) -> Iterator[tuple[str, str]]:
    for entry in git.fields(folder, "--literal-pathspecs", "ls-tree", "-r", "-z", "HEAD", only):
        details, name = entry.split("\t", 1)
        mode, _, blob = details.split()
        # Links and submodules have other modes.
        if mode.startswith("100"):
            yield name, blob


def _replay_history(top: Path, head: str, cutoff: datetime) -> dict[str, _FileState]:
    """Follow every path through the whole repository, since files move between folders."""
    shallow = git.output(top, "rev-parse", "--is-shallow-repository") == "true"
    states: dict[str, _FileState] = {}
    renamed_away: set[str] = set()
    old_texts: dict[str, str | None] = {}
    for change in git.changes(top, head):
        early = change.time <= cutoff.timestamp()
        if shallow and change.in_root and not early:
            raise AftertasteError(
                f"{top} is a shallow clone that stops short of the cutoff, so old files would pass "
                "for new. Run `git fetch --unshallow` (in GitHub Actions, set fetch-depth: 0)."
            )
        # A deleted file keeps its history, for it may be restored.
        if change.status == "D":
            continue
        arrives, empty = change.status in "ARC", change.blob.startswith(_EMPTY)
        state = _FileState() if arrives and change.path in renamed_away else states.get(change.path)
        if change.status in "RC" and not empty:
            origin = states.get(change.source, _FileState())
            state = origin if origin.old_blob or state is None else state
        # A path that is changed but never arrived was renamed within a merge, from who knows what.
        state = state or _FileState(None if arrives or change.blob in old_texts else change.blob)
        dates = Dates(min(change.time, (state.dates or [change.time])[0]), change.time)
        if early and not (state.old_blob and state.changed_after):
            state = _FileState(change.blob)
        elif not early:
            # Known bytes are old under any name: plain copies and merged subtrees come this way.
            state = replace(state, old_blob=state.old_blob or old_texts.get(change.blob))
            state = replace(state, changed_after=change.blob != state.old_blob)
        if not empty:
            old_texts[change.blob] = old_texts.get(change.blob) or state.old_blob
        states[change.path] = replace(state, dates=dates)
        if arrives:
            renamed_away.discard(change.path)
        if change.status == "R":
            renamed_away.add(change.source)
    return states
