"""What was audited, by name and commit or checksum, and how to say so without a local path."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import TypedDict

from aftertaste._util.errors import AftertasteError
from aftertaste.auditing import git
from aftertaste.auditing.cutoff import Dates, split_at_cutoff
from aftertaste.corpus.source import encodable

_MOST_SUBJECTS = 5


class Subject(TypedDict):
    """A folder with its repository's commit, a file with its checksum, or a data set's name."""

    name: str
    commit: str | None
    uncommitted_changes: bool
    sha256: str | None


def subjects(paths: Sequence[str], *, from_git: bool = False) -> list[Subject]:
    """The first few `paths`. `from_git` says that they were read from HEAD, not from the disk."""
    return [_subject(given, from_git) for given in paths[:_MOST_SUBJECTS]]


def file_dates(paths: Sequence[str]) -> dict[str, Dates]:
    """Those of the files in folders that git tracks. A partial clone is not made to fetch."""
    dates: dict[str, Dates] = {}
    for path in (Path(given).expanduser() for given in paths):
        with suppress(AftertasteError):
            if path.is_dir() and _is_tracked(path) and not git.promisor_remote(path):
                dates |= split_at_cutoff([path], datetime.now(timezone.utc), None).dates
    return dates


def short_name(given: str) -> str:
    """A local file's or folder's own name. A name on the Hub stays whole."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises for "~typo")
    return encodable(path.resolve().name if path.is_absolute() or path.exists() else given)


def id_shortener(paths: Sequence[str], ids: Iterable[str]) -> Callable[[str], str]:
    """Takes from an id the folders above the input that it was read from."""
    inputs = sorted((Path(os.path.expanduser(given)) for given in paths), reverse=True)  # noqa: PTH111
    above = {
        encodable(p.as_posix()): len(encodable(p.as_posix().removesuffix(p.name))) for p in inputs
    }
    # A table's ids can be paths too.
    common = os.path.commonprefix([each for each in ids if each.startswith("/")])  # noqa: RUF071
    above.setdefault(common[: common.rfind("/") + 1], common.rfind("/") + 1)
    return lambda name: next(
        (name[n:] for start, n in above.items() if name.startswith(start)), name
    )


def _subject(given: str, from_git: bool) -> Subject:
    path, commit, changed, checksum = Path(given).expanduser(), None, False, None
    name = short_name(given)
    if path.is_file() and not from_git:
        with suppress(OSError), path.open("rb") as stream:
            digest = hashlib.sha256()
            while block := stream.read(1 << 20):
                digest.update(block)
            checksum = digest.hexdigest()
    elif path.exists():
        folder = path if path.is_dir() else path.parent
        with suppress(AftertasteError):
            if _is_tracked(folder):
                top = Path(git.output(folder, "rev-parse", "--show-toplevel"))
                inside = git.output(folder, "rev-parse", "--show-prefix")
                name = encodable(
                    Path(top.name, inside, "" if path.is_dir() else path.name).as_posix()
                )
                commit = git.output(folder, "rev-parse", "--verify", "HEAD")
                changed = not from_git and bool(git.output(folder, "ls-files", "--modified"))
    return {"name": name, "commit": commit, "uncommitted_changes": changed, "sha256": checksum}


def _is_tracked(folder: Path) -> bool:
    return bool(git.output(folder, "ls-files"))
