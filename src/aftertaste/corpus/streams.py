"""Decompressing files and decoding their text."""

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
CHUNK_BYTES = 1 << 20
MAX_ROW_SIZE = 10**9
"""The size limit of one row, including its unused columns, or of one JSON document."""

# Code compresses about fivefold, whereas a decompression bomb reaches a thousandfold or more.
_MAX_EXPANSION, _ALWAYS_UNPACKED = 400, 128 * 10**6
# The encodings that chardet may choose. Unrestricted, it reads short German text as Mac Icelandic.
_ENCODINGS = """utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251
    cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 iso-8859-1 iso-8859-2 iso-8859-5 iso-8859-7
    iso-8859-9 iso-8859-15 koi8-r koi8-u cp932 shift_jis euc-jp gb18030 big5 cp949 euc-kr"""


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open a file for reading, decompressing it if necessary.

    The first bytes identify the compression, because a name can mislead: browsers unpack a download
    but keep its name, and a `.parquet.gz` file may be compressed only internally.
    """
    try:
        with path.open("rb") as raw:
            unpacked = _decompressor(raw, zipped=path.suffix.lower() == ".zip")
            yield (
                raw
                if unpacked is None
                else io.BufferedReader(_BoundedDecompressor(unpacked, raw, name))
            )
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise AftertasteError(
            f"Can't read {name}: {error_reason(error)}. Check that the file is whole and readable."
        ) from error


def error_reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or first_line(error)


def _decompressor(raw: IO[bytes], zipped: bool) -> Any:
    """Return a stream that decompresses `raw`, or None if it isn't compressed."""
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


class _BoundedDecompressor(io.RawIOBase):
    """A stream that raises an error as soon as its input proves to be a decompression bomb."""

    def __init__(self, unpacked: Any, packed: IO[bytes], name: str) -> None:
        self.unpacked, self.packed, self.name, self.size = unpacked, packed, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.size += (count := self.unpacked.readinto(buffer))
        if self.size > _ALWAYS_UNPACKED and self.size > _MAX_EXPANSION * self.packed.tell():
            raise AftertasteError(
                f"{self.name} is too large: it unpacks to over {_MAX_EXPANSION} times its size. "
                "If you trust the file, unpack it first."
            )
        return count


def detect_encoding(chunks: Iterable[bytes]) -> tuple[str | None, bool]:
    """Return the encoding (None for binary data), and whether it is UTF-8 with stray bytes."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    head = b""
    non_ascii_lines: list[bytes] = []
    stray = multibyte = 0
    for chunk in chunks:
        if not head and (b"\0" in chunk[:2] or chunk[:2] in (b"\xff\xfe", b"\xfe\xff")):
            return _run_chardet(chunk), False  # ASCII text in UTF-16 is valid UTF-8 too.
        head = head or chunk
        text = decoder.decode(chunk)
        if text.isascii() and len(text) == len(chunk):
            continue
        stray += len(chunk) - len(text.encode())
        multibyte += len(text) - len(text.encode("ascii", "ignore"))
        if stray and len(non_ascii_lines) < 1000:
            non_ascii_lines += [line for line in chunk.splitlines(True) if not line.isascii()]
    if multibyte >= 2 * stray or head.startswith(codecs.BOM_UTF8):
        return "utf-8", stray > 0
    if len(head) <= 256:
        return _run_chardet(head), False
    # Long runs of ASCII code mislead chardet, so keep only ASCII lines that declare an encoding.
    declarations = [
        line for line in head[:1024].splitlines(True) if re.search(b"coding|charset", line)
    ]
    return _run_chardet(b"".join(declarations + non_ascii_lines)), False


def _run_chardet(sample: bytes) -> str | None:
    import chardet

    # A Kaggle kernel may have imported its own, older chardet, which lacks this option.
    options: Any = {"include_encodings": _ENCODINGS.split()} if chardet.__version__ >= "7" else {}
    encoding = chardet.detect(sample, **options)["encoding"]
    return codecs.lookup(encoding).name if encoding else None


class TextFile:
    """The file of a CSV or JSON table, with its detected encoding. It can be read repeatedly."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with open_bytes(path, name) as stream:
            # The signatures of ZIP (and so .xlsx), .xls and Parquet.
            binary = stream.read(4) in (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1")
        with open_bytes(path, name) as stream:
            chunks = iter(lambda: stream.read(CHUNK_BYTES), b"")
            self.encoding, self.stray_bytes = (None, False) if binary else detect_encoding(chunks)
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
        """Yield the lines with their line ends. An invalid UTF-8 byte becomes a lone surrogate."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        errors = "surrogateescape" if self.stray_bytes else "replace"
        with (
            open_bytes(self.path, self.name) as stream,
            io.TextIOWrapper(stream, encoding, errors, newline) as text,
        ):
            while line := text.readline(MAX_ROW_SIZE):
                if len(line) == MAX_ROW_SIZE:
                    raise row_too_large(self.name)
                yield line


def row_too_large(name: str) -> AftertasteError:
    return AftertasteError(
        f"{name} is too large to parse: a row, or a JSON document, may hold "
        f"{MAX_ROW_SIZE // 10**6:,} MB. Drop the largest column, or save it as JSON Lines."
    )
