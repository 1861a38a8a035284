"""`SourceFile`, the record that every input becomes, and how bytes become one."""

import json
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.languages import canonical_language, is_notebook, language_of
from aftertaste.corpus.streams import COMPRESSION, cause_of, detect_encoding, open_bytes

MAX_FILE_BYTES = 20_000_000
"""The most text that one source file or one cell may hold."""

_MAX_NOTEBOOK_BYTES = 100_000_000
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A text to score: a file, or a row of a table."""

    sample_id: str
    content: str
    language: str | None = None
    """A name such as "Go" or "C++"; None when it isn't known."""
    label: bool | None = None
    """True for a member, False for a non-member, None when it isn't known."""
    problem: str | None = None
    """Why the file can't be scored, such as "empty" or "binary". It becomes the row's status."""


@dataclass(frozen=True)
class ReadSettings:
    """How to read inputs. What is left as None is found from names."""

    split: str | None = None
    """The split of a data set, such as "train" or "validation"."""
    text_columns: Sequence[str] | None = None
    """The table's text column. Several are joined in order, with nothing between them."""
    id_column: str | None = None
    label_column: str | None = None
    language: str | None = None
    """The language of every file, in place of what extensions and columns say."""
    keep_bad_rows: bool = False
    """For the entry, where nobody can mend a table: every row keeps its place and its id as
    written, even a repeated or empty one. A bad label is None, and a row that can't be parsed has
    a `problem`. It is no option of the public functions."""


def decode_source(sample_id: str, data: bytes, language: str | None = None) -> SourceFile:
    """A file's text, or a notebook's code. Line ends stay, since they change the tokens."""
    name = COMPRESSION.sub("", sample_id)
    file = SourceFile(encodable(sample_id), "", canonical_language(language) or language_of(name))
    if len(data) > _size_limit(name):
        return _too_large(file, _size_limit(name))
    if (text := decode_text(data)) is None:
        return replace(file, problem="binary")
    return checked(_code_cells(file, text) if is_notebook(name) else replace(file, content=text))


def decode_text(data: bytes) -> str | None:
    """Text without its byte-order mark, or None for binary data."""
    encoding, _ = detect_encoding([data])
    return data.decode(encoding, "replace").removeprefix("\ufeff") if encoding else None


def read_source(sample_id: str, path: Path, language: str | None) -> SourceFile:
    """The file at `path`, or the reason why it can't be read as its `problem`."""
    name = COMPRESSION.sub("", sample_id)
    if re.search(r"\.(zip|tar|tgz|7z|tar\.\w+)$", sample_id, re.I):
        cause = "an archive, so unpack it first"
    elif re.search(r"\.(xlsx?|ods)$", name, re.I):
        cause = "a workbook, so save it as csv"
    else:
        try:
            # Opening a pipe would wait for ever, and it could not be read a second time.
            if stat.S_ISREG((status := path.stat()).st_mode):
                with open_bytes(path, name) as stream:
                    # Asking for the limit would allocate that much for every small file.
                    whole = stream.seekable() and status.st_size <= MAX_FILE_BYTES
                    data = stream.read(-1 if whole else _size_limit(name) + 1)
                return decode_source(sample_id, data, language)
            cause = "not a regular file"
        except (AftertasteError, OSError) as error:
            cause = cause_of(error.__cause__ or error).lower()
    language = language or language_of(name)
    return SourceFile(encodable(sample_id), "", language, problem=f"unreadable: {cause}")


def checked(file: SourceFile) -> SourceFile:
    """`file` with text that any tokenizer accepts, and with its `problem` filled in."""
    text = file.content
    size = len(text)
    if size <= MAX_FILE_BYTES and not text.isascii():
        try:
            size = len(text.encode("utf-8"))
        except UnicodeEncodeError:
            mended = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
            return checked(replace(file, content=mended))
    if size > MAX_FILE_BYTES:
        return _too_large(file, MAX_FILE_BYTES)
    if not text or text.isspace():
        return replace(file, problem=file.problem or "empty")
    head = text[:8000]
    nuls = head.count("\0")
    # One stray NUL in a string literal leaves a file source code.
    if nuls > max(1, len(head) / 100) or len(_CONTROL.findall(head)) > 0.1 * len(head):
        return replace(file, problem=file.problem or "binary")
    return file


def encodable(name: str) -> str:
    """`name` with undecodable bytes spelt out, so that it can be written and stays distinct."""
    return name if name.isascii() else name.encode("utf-8", "backslashreplace").decode("utf-8")


def _code_cells(file: SourceFile, text: str) -> SourceFile:
    try:
        notebook = json.loads(text)
        code = ["".join(c["source"]) for c in notebook["cells"] if c["cell_type"] == "code"]
        about = notebook.get("metadata", {})
        named = about.get("kernelspec", {}).get("language")
        kernel = canonical_language(named or about.get("language_info", {}).get("name"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return replace(file, problem="unreadable: not a Jupyter notebook of format 4")
    content = "\n\n".join(filter(str.strip, code))
    return replace(file, content=content, language=file.language or kernel or "Python")


def _size_limit(name: str) -> int:
    return _MAX_NOTEBOOK_BYTES if is_notebook(name) else MAX_FILE_BYTES


def _too_large(file: SourceFile, limit: int) -> SourceFile:
    return replace(file, content="", problem=file.problem or f"too large: over {limit // 10**6} MB")
