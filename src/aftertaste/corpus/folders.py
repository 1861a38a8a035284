"""Listing the files below a folder, honouring .gitignore."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.source import MAX_FILE_BYTES, decode_text

_SKIPPED = {".git", ".hg", ".svn", ".ipynb_checkpoints", "__MACOSX"}


class _IgnoreRules(NamedTuple):
    """The patterns of one ignore file.

    `prefix + path[strip:]` turns a path relative to the walk's root into one relative to that file.
    """

    spec: Any
    prefix: str = ""
    strip: int = 0


def walk(root: Path, ignored: list[str] | None, *, quiet: bool = False) -> Iterator[str]:
    """Yield the relative paths of the files below `root`, in sorted order.

    Paths that .gitignore excludes are appended to `ignored` instead; if that is None, nothing is
    excluded. Links to folders are not followed, so they can't form a loop.
    """
    ignore = ignored is not None
    inherited = _inherited_rules(root) if ignore else []
    stack = [("", True, inherited)]
    while stack:
        relative, is_folder, rules = stack.pop()
        if not is_folder:
            yield relative
            continue
        try:
            with os.scandir(root / relative) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            message = f"Can't list {root / relative}: {error.strerror}."
            if not relative:
                raise AftertasteError(f"{message} Check its permissions.") from error
            if not quiet:
                notice(f"{message} Its files are left out.")
            continue
        if ignore and any(entry.name == ".gitignore" for entry in entries):
            rules = rules + _load_rules(root / relative / ".gitignore", strip=len(relative))
        for entry in entries:
            # "._name" holds the attributes that macOS copies along with "name".
            if entry.name in _SKIPPED or entry.name.startswith("._"):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            path = relative + entry.name + ("/" if is_folder else "")
            if ignored is not None and _is_ignored(path, rules):
                ignored.append(path)
                continue
            if not (entry.is_symlink() and os.path.isdir(entry.path)):  # noqa: PTH112
                stack.append((path, is_folder, rules))
            elif not quiet and not Path(entry.path).resolve().is_relative_to(root.resolve()):
                notice(f"The link {entry.path} is not followed. Name it as an input to read it.")


def _is_ignored(path: str, rules: list[_IgnoreRules]) -> bool:
    for spec, prefix, strip in reversed(rules):
        excluded = spec.check_file(prefix + path[strip:]).include
        if excluded is not None:
            return bool(excluded)
    return False


def _inherited_rules(root: Path) -> list[_IgnoreRules]:
    """Load the enclosing repository's ignore rules, unless they exclude `root` itself."""
    root = root.resolve()
    rules: list[_IgnoreRules] = []
    for folder in (root, *root.parents):
        prefix = "" if folder == root else root.relative_to(folder).as_posix() + "/"
        if prefix:
            rules = _load_rules(folder / ".gitignore", prefix=prefix) + rules
        if os.path.lexists(folder / ".git"):
            rules = _load_rules(folder / ".git" / "info" / "exclude", prefix=prefix) + rules
            return [] if _is_ignored("", [r for r in rules if r.prefix]) else rules
    return []


def _load_rules(path: Path, prefix: str = "", strip: int = 0) -> list[_IgnoreRules]:
    """Load an ignore file as a list of one, or return [] if it is missing or unreadable."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return []
        lines = (decode_text(path.read_bytes()) or "").splitlines()
    except OSError:
        return []
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        # Git skips a malformed pattern, whereas pathspec raises an error.
        with suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [_IgnoreRules(GitIgnoreSpec(patterns), prefix, strip)]
