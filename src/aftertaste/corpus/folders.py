"""The files below a folder, as git would see them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus.source import MAX_FILE_BYTES, decode_text

_SKIPPED = {".git", ".hg", ".svn", ".ipynb_checkpoints", "__MACOSX"}


class _Rules(NamedTuple):
    """One ignore file. A walked path, less `cut` characters and after `lead`, is relative to it."""

    spec: Any
    lead: str = ""
    cut: int = 0


def walk(root: Path, ignored: list[str] | None, *, quiet: bool = False) -> Iterator[str]:
    """Relative paths, sorted. Links to folders are not followed, so none can form a loop.

    What .gitignore excludes goes to the list `ignored`. With None, nothing is excluded.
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
            rules = rules + _load(root / relative / ".gitignore", cut=len(relative))
        for entry in entries:
            # "._name" holds the attributes that macOS copies along with "name".
            if entry.name in _SKIPPED or entry.name.startswith("._"):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            path = relative + entry.name + ("/" if is_folder else "")
            if ignored is not None and _ignored(path, rules):
                ignored.append(path)
                continue
            if not (entry.is_symlink() and os.path.isdir(entry.path)):  # noqa: PTH112
                stack.append((path, is_folder, rules))
            elif not quiet and not Path(entry.path).resolve().is_relative_to(root.resolve()):
                notice(f"The link {entry.path} is not followed. Name it as an input to read it.")


def _ignored(path: str, rules: list[_Rules]) -> bool:
    for spec, lead, cut in reversed(rules):
        verdict = spec.check_file(lead + path[cut:]).include
        if verdict is not None:
            return bool(verdict)
    return False


def _inherited_rules(root: Path) -> list[_Rules]:
    """The enclosing repository's rules, unless they ignore the very folder that was asked for."""
    root = root.resolve()
    rules: list[_Rules] = []
    for folder in (root, *root.parents):
        lead = "" if folder == root else root.relative_to(folder).as_posix() + "/"
        if lead:
            rules = _load(folder / ".gitignore", lead=lead) + rules
        if os.path.lexists(folder / ".git"):
            rules = _load(folder / ".git" / "info" / "exclude", lead=lead) + rules
            return [] if _ignored("", [r for r in rules if r.lead]) else rules
    return []


def _load(path: Path, lead: str = "", cut: int = 0) -> list[_Rules]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return []
        data = path.read_bytes()
    except OSError:
        return []
    from pathspec import GitIgnoreSpec

    lines = (decode_text(data) or "").splitlines()
    try:
        return [_Rules(GitIgnoreSpec.from_lines(lines), lead, cut)]
    except (ValueError, re.error):
        return [_Rules(GitIgnoreSpec.from_lines(filter(_is_pattern, lines)), lead, cut)]


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, where pathspec refuses the whole file."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
