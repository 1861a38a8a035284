"""Write docs/flags.md from the command line's own definitions: python -m docs.flags"""

import re
from collections import Counter
from pathlib import Path

from typer.main import get_command

from aftertaste.cli import app

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """<!-- `python -m docs.flags` writes this page. Edit the flags' help instead. -->
# Flags

This page lists every command with its flags, as `--help` does. In Python, each command but \
`cache` is a function of `aftertaste` that takes the flags as keywords, such as \
`aftertaste.entry_run(..., budget_minutes=120)`.
"""
HEADER = ["| Flag | Default | Meaning |", "|---|---|---|"]
# Other groups of flags belong to one command, and are listed with it.
SHARED_GROUPS = {"Reading": "reading inputs", "Model": "running the model"}
_CODE = re.compile(r"`[^`]*`|(?<![\w-])(--[a-z][a-z-]*|<\w+>|@\w+|'\*'|~/[\w./]*\w)")


def commands(group=None, prefix=""):
    """Yield the full name of each command, with the command."""
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def as_markdown(text):
    """Put flags and other literal text in code spans, and escape a table's bars."""
    return _CODE.sub(lambda m: f"`{m[1]}`" if m[1] else m[0], text).replace("|", "\\|")


def name_of(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar.removesuffix("...")
    return max(parameter.opts, key=len)


def row(parameter):
    is_argument = parameter.param_type_name == "argument"
    names = [name_of(parameter)] if is_argument else [*parameter.opts, *parameter.secondary_opts]
    default = getattr(parameter.default, "value", parameter.default)
    if getattr(parameter, "is_flag", False):
        default = parameter.opts[0] if default else None
    shown = "required" if parameter.required else "" if default is None else f"`{default}`"
    flags = ", ".join(f"`{name}`" for name in names)
    return f"| {flags} | {shown} | {as_markdown(parameter.help)} |"


def shared_rows(group):
    """Return the rows that several commands have in `group`, with their flags' names."""
    found = [p for _, c in commands() for p in c.params if p.rich_help_panel == group]
    counts = Counter(map(row, found))
    return {row(p): name_of(p) for p in found if counts[row(p)] > 1}


def section(name, command, shared):
    rows, links = list(map(row, command.params)), []
    for group, members in shared.items():
        missing = [f"`{flag}`" for each, flag in members.items() if each not in rows]
        if len(missing) < len(members) / 2:
            rows, title = [each for each in rows if each not in members], SHARED_GROUPS[group]
            exceptions = f" (except {', '.join(missing)})" if missing else ""
            links.append(f"[{title}](#flags-for-{title.replace(' ', '-')}){exceptions}")
    example = ["```sh", command.epilog.removeprefix("Example: "), "```"]
    also = [f"It also takes the flags for {' and '.join(links)}.", ""] if links else []
    return [
        f"## {name}",
        "",
        as_markdown(command.help),
        "",
        *example,
        "",
        *HEADER,
        *rows,
        "",
        *also,
    ]


def page():
    shared = {group: shared_rows(group) for group in SHARED_GROUPS}
    lines = [line for name, command in commands() for line in section(name, command, shared)]
    for group, title in SHARED_GROUPS.items():
        lines += [f"## Flags for {title}", "", *HEADER, *shared[group], ""]
    return "\n".join([INTRODUCTION, *lines])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
