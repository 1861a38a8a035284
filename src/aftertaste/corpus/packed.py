"""`PackedFiles`: the files of an archive or a commit, which are read into memory in one pass.

Nothing is unpacked to the disk, so a member's name can't overwrite a file. A compressed tar archive
can only be read from its start, which also rules out reading each file on demand.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.exclusion import is_rule_file
from aftertaste.corpus.folders import is_housekeeping
from aftertaste.corpus.languages import is_source

MAX_PACKED_BYTES = 500_000_000


@dataclass
class PackedFiles:
    """The names of all the files in an archive or a commit, and the bytes of those that we read."""

    names: list[str]
    contents: dict[str, bytes]
    commit: str | None = None


def needs_content(name: str) -> bool:
    """Return whether a file is source code, or has rules on which source files to leave out."""
    return is_source(name) or is_rule_file(name)


def collect(location: str, members: Iterable[tuple[str, bytes | None]]) -> PackedFiles:
    """Gather each member's name and bytes, in the order in which a folder would list them."""
    found: dict[str, bytes | None] = {}
    size = 0
    for name, data in members:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if not any(map(is_housekeeping, parts)):
            found["/".join(parts)] = data
        if (size := size + len(data or b"")) > MAX_PACKED_BYTES:
            raise AftertasteError(
                f"{location} holds over {MAX_PACKED_BYTES // 10**6} MB of source code. "
                "Unpack it or check it out, and give the folder."
            )
    names = sorted(found, key=lambda name: name.split("/"))
    return PackedFiles(names, {name: data for name in names if (data := found[name]) is not None})
