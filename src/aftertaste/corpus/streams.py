"""A file's bytes, whatever its compression, and their encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from aftertaste._util.errors import AftertasteError, first_line, notice

COMPRESSION = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)\Z", re.I)
CHUNK = 1 << 20
MAX_ROW_SIZE = 10**9
"""The most that is parsed in one piece: a row with its unused columns, or a JSON document."""

# Code compresses about fivefold, and one byte repeated a thousandfold or more.
_MAX_EXPANSION, _ALWAYS_UNPACKED = 400, 128 * 10**6
# Left to choose among all that it knows, chardet takes short German comments for Mac Icelandic.
_ENCODINGS = """utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251
    cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 iso-8859-1 iso-8859-2 iso-8859-5 iso-8859-7
    iso-8859-9 iso-8859-15 koi8-r koi8-u cp932 shift_jis euc-jp gb18030 big5 cp949 euc-kr"""


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The unpacked bytes. The content decides, as browsers unpack downloads and keep the name."""
    try:
        with path.open("rb") as raw:
            unpacked = _decompressor(raw, zipped=path.suffix.lower() == ".zip")
            yield raw if unpacked is None else io.BufferedReader(_Bounded(unpacked, raw, name))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise AftertasteError(
            f"Can't read {name}: {cause_of(error)}. Check that the file is whole and readable."
        ) from error


def cause_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or first_line(error)


def _decompressor(raw: IO[bytes], zipped: bool) -> Any:
    head = raw.read(10)
    raw.seek(0)
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    if re.match(rb"BZh\d1AY&SY", head):
        return bz2.BZ2File(raw)
    if head.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(raw)
    if zipped and head.startswith(b"PK"):
        archive = zipfile.ZipFile(raw)
        files = [n for n in archive.namelist() if not re.search("/$|^__MACOSX/", n)]
        if len(files) != 1:
            raise OSError(f"it holds {len(files)} files, so unpack it first")
        try:
            return archive.open(files[0])
        except RuntimeError as error:  # A password, or an unknown method.
            raise OSError(first_line(error)) from error
    codec = {b"(\xb5/\xfd": "zstd", b"P*M\x18": "zstd", b'\x04"M\x18': "lz4"}.get(head[:4])
    if codec is None:
        return None
    import pyarrow

    return pyarrow.CompressedInputStream(raw, codec)


class _Bounded(io.RawIOBase):
    """A decompressor that stops at a bomb without unpacking the rest of it."""

    def __init__(self, unpacked: Any, packed: IO[bytes], name: str) -> None:
        self.unpacked, self.packed, self.name, self.size = unpacked, packed, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.size += (count := self.unpacked.readinto(buffer))
        if self.size > _ALWAYS_UNPACKED and self.size > _MAX_EXPANSION * self.packed.tell():
            raise AftertasteError(
                f"{self.name} is too large: it unpacks to over {_MAX_EXPANSION} times its size. "
                "If it is sound, unpack it first."
            )
        return count


def detect_encoding(chunks: Iterable[bytes]) -> tuple[str | None, bool]:
    """The encoding, or None for binary data; and whether it is UTF-8 with stray bytes in it."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    head = b""
    evidence: list[bytes] = []
    stray = multibyte = 0
    for chunk in chunks:
        if not head and (b"\0" in chunk[:2] or chunk[:2] in (b"\xff\xfe", b"\xfe\xff")):
            return _chardet(chunk), False  # ASCII in UTF-16 would pass for UTF-8.
        head = head or chunk
        text = decoder.decode(chunk)
        if text.isascii() and len(text) == len(chunk):
            continue
        stray += len(chunk) - len(text.encode())
        multibyte += len(text) - len(text.encode("ascii", "ignore"))
        if stray and len(evidence) < 1000:
            evidence += [line for line in chunk.splitlines(True) if not line.isascii()]
    if multibyte >= 2 * stray or head.startswith(codecs.BOM_UTF8):
        return "utf-8", stray > 0
    if len(head) <= 256:
        return _chardet(head), False
    # Many lines of ASCII code mislead chardet. Only those that declare an encoding help.
    top = [line for line in head[:1024].splitlines(True) if re.search(b"coding|charset", line)]
    return _chardet(b"".join(top + evidence)), False


def _chardet(sample: bytes) -> str | None:
    import chardet

    # A Kaggle kernel may have imported its own, older chardet, which takes no list.
    among: Any = {"include_encodings": _ENCODINGS.split()} if chardet.__version__ >= "7" else {}
    encoding = chardet.detect(sample, **among)["encoding"]
    return codecs.lookup(encoding).name if encoding else None


class TextFile:
    """A table in a text format, which can be opened again and again."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with open_bytes(path, name) as stream:
            packed = stream.read(4) in (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1")
        with open_bytes(path, name) as stream:
            chunks = iter(lambda: stream.read(CHUNK), b"")
            self.encoding, self.stray_bytes = (None, False) if packed else detect_encoding(chunks)
        if self.encoding is None:
            raise AftertasteError(
                f"{name} is a workbook, an archive or Parquet, not text. "
                "Save it as CSV, or give it its own extension."
            )
        if self.stray_bytes:
            notice(f"{name} has bytes that are not UTF-8. Only their rows are affected.")
        elif not self.encoding.startswith("utf"):
            notice(f"{name} is not valid UTF-8, and is read as {self.encoding}. Save it as UTF-8.")

    def lines(self, newline: str | None = "") -> Iterator[str]:
        """Lines with their ends. A stray byte in UTF-8 comes as a lone surrogate."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        errors = "surrogateescape" if self.stray_bytes else "replace"
        with (
            open_bytes(self.path, self.name) as stream,
            io.TextIOWrapper(stream, encoding, errors, newline) as text,
        ):
            while line := text.readline(MAX_ROW_SIZE):
                if len(line) == MAX_ROW_SIZE:
                    raise row_too_large(self.name)
                if line != "\x1a":  # DOS tools end a file with Ctrl-Z.
                    yield line


def row_too_large(name: str) -> AftertasteError:
    return AftertasteError(
        f"{name} is too large to parse: a row, or a JSON document, may hold "
        f"{MAX_ROW_SIZE // 10**6:,} MB. Drop the largest column, or save it as JSON Lines."
    )
