"""Reading the source files in a ZIP or tar archive, such as a wheel, a jar or a crate."""

import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.packed import PackedFiles, collect, needs_content
from aftertaste.corpus.source import size_limit
from aftertaste.corpus.streams import error_reason, open_bytes
from aftertaste.corpus.table import split_table_name

_ZIP = re.compile(r"\.(zip|whl|jar|egg)\Z", re.I)
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|lz4))?|tgz|tbz2|txz|crate)\Z", re.I)
# zipfile raises RuntimeError for an encrypted file or an unknown compression method.
_ERRORS = (
    *(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError),
    *(zipfile.BadZipFile, tarfile.TarError),
)


def is_archive(path: Path) -> bool:
    """Return whether `path` is an archive of files. `rows.csv.zip` is a compressed table."""
    has_suffix = _ZIP.search(path.name) or _TAR.search(path.name)
    return bool(has_suffix) and not split_table_name(path.name)[1] and path.is_file()


def read_archive(path: Path) -> PackedFiles:
    """Read the regular files in an archive. Links and archives inside it are not followed."""
    members = _zip_members(path) if _ZIP.search(path.name) else _tar_members(path)
    try:
        return collect(path.as_posix(), members)
    except _ERRORS as error:
        raise AftertasteError(
            f"Can't read the archive {path}: {error_reason(error)}. "
            "Download it again, or unpack it and give the folder."
        ) from error


def _zip_members(path: Path) -> Iterator[tuple[str, bytes | None]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name, is_link = member.filename, stat.S_ISLNK(member.external_attr >> 16)
            if name.endswith(("/", "\\")) or is_link:
                continue
            if needs_content(name):
                with archive.open(member) as stream:
                    yield name, stream.read(size_limit(name) + 1)
            else:
                yield name, None


def _tar_members(path: Path) -> Iterator[tuple[str, bytes | None]]:
    with open_bytes(path, path.as_posix()) as raw, tarfile.open(fileobj=raw, mode="r|") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            stream = archive.extractfile(member) if needs_content(member.name) else None
            size = min(member.size, size_limit(member.name) + 1)
            yield member.name, stream.read(size) if stream else None
