"""Writing rows to a table, in the format of the file's extension."""

import gzip
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike, atomic_file, check_output
from aftertaste.corpus.source import escape_undecodable
from aftertaste.corpus.streams import COMPRESSION
from aftertaste.corpus.table import split_table_name

_BATCH_ROWS = 4096
# Every common separator is quoted, because the one that a spreadsheet uses depends on its locale.
_NEEDS_QUOTES = re.compile(r'[",;\t|\r\n]|^\s|\s\Z')
# Text that a spreadsheet would run as a formula, which excludes numbers such as -5. Text that
# already looks escaped matches too and is escaped again, so that escaping can always be undone.
_FORMULA = re.compile(r"'*(?!-[\d.]+\Z)(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def check_table_path(path: PathLike) -> Path:
    """Reject an unknown format or an unwritable path, before any expensive work is done."""
    _output_format(Path(path))
    return check_output(path)


def write_table(
    path: PathLike,
    columns: Mapping[str, type],
    rows: Iterable[Mapping[str, Any]],
    *,
    spreadsheet_safe: bool = True,
) -> None:
    """Write `rows` to `path`, which is replaced atomically.

    Column types are str, int, float and bool; None and NaN are left empty. In CSV and TSV,
    `spreadsheet_safe` puts an apostrophe before text that a spreadsheet would run as a formula, and
    `read_scores` removes it again. Turn it off where a program needs the exact text.
    """
    path = Path(path)
    kind = _output_format(path)
    zipped = path.suffix.lower() in (".gz", ".gzip")
    typed = ({name: _convert(row.get(name), t) for name, t in columns.items()} for row in rows)
    with atomic_file(path) as scratch, scratch.open("wb") as raw:
        if kind == "parquet":
            _write_parquet(raw, columns, typed, "gzip" if zipped else "snappy")
            return
        stream: Any = gzip.GzipFile("", "wb", 6, raw, mtime=0) if zipped else raw
        with io.TextIOWrapper(stream, "utf-8", newline="") as text:
            if kind == "json":
                text.write("[\n" + ",\n".join(map(_json_object, typed)) + "\n]\n")
            elif kind == "jsonl":
                text.writelines(_json_object(row) + "\n" for row in typed)
            else:
                for cells in chain([columns], map(dict.values, typed)):
                    text.write(_csv_line(cells, "," if kind == "csv" else "\t", spreadsheet_safe))


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that looks like a formula."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _output_format(path: Path) -> str:
    kind = split_table_name(path.name)[1]
    packed = COMPRESSION.search(path.name)
    if kind is None or kind == "arrow" or (packed and packed[1].lower() not in ("gz", "gzip")):
        raise AftertasteError(
            f"Can't tell which format to write to {path}. "
            "End its name with .csv, .tsv, .jsonl, .json or .parquet; .gz may follow."
        )
    return kind


def _convert(value: Any, kind: type) -> Any:
    if value is None or value != value:
        return None
    return escape_undecodable(str(value)) if kind is str else kind(value)


def _csv_line(cells: Iterable[Any], separator: str, safe: bool) -> str:
    """Format one CSV line. csv.writer's handling of NUL and a lone CR varies between Pythons."""
    texts = []
    for cell in cells:
        if not isinstance(cell, str):
            texts.append("" if cell is None else str(cell).lower())
            continue
        text = "'" + cell if safe and _FORMULA.match(cell) else cell
        texts.append('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text)
    return (separator.join(texts) or '""') + "\n"


def _json_object(row: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{json.dumps(k)}: {_json_value(v)}" for k, v in row.items()) + "}"


def _json_value(value: Any) -> str:
    # JSON has no Infinity, but a number this large is valid and is read back as infinite.
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    return json.dumps(value)


def _write_parquet(
    stream: IO[bytes], columns: Mapping[str, type], rows: Iterator[dict[str, Any]], codec: str
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    schema = pa.schema([(name, types[kind]) for name, kind in columns.items()])
    with pq.ParquetWriter(stream, schema, compression=codec) as writer:
        while batch := list(islice(rows, _BATCH_ROWS)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
