"""Reading the source files of a Python wheel without unpacking it."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.languages import is_source
from aftertaste.corpus.readers import FileReader
from aftertaste.corpus.source import MAX_FILE_BYTES, SourceFile, decode_source
from aftertaste.corpus.streams import error_reason


def list_wheel_sources(path: Path) -> list[str]:
    with _open_wheel(path) as archive:
        names = sorted(set(filter(is_source, archive.namelist())))
    if not names:
        raise AftertasteError(f"The wheel {path} holds no source files. Give the project's folder.")
    return names


class WheelReader(FileReader):
    """A reader of the source files inside the wheel `root`, which is treated as a folder."""

    def files(self) -> Iterator[SourceFile]:
        with _open_wheel(self.root) as archive:
            for name in self.paths:
                with archive.open(name) as stream:
                    data = stream.read(MAX_FILE_BYTES + 1)
                yield decode_source(self.prefix + name, data, self.language)


@contextmanager
def _open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    # zipfile raises RuntimeError for an encrypted file or an unknown compression method.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        raise AftertasteError(
            f"Can't read the wheel {path}: {error_reason(e)}. Download it again."
        ) from e
