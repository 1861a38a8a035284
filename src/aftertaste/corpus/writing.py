"""Rows to a table, in the format that its extension names."""

import gzip
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any

from aftertaste._util.errors import AftertasteError
from aftertaste._util.outputs import PathLike, check_output, whole_file
from aftertaste.corpus.source import encodable
from aftertaste.corpus.streams import COMPRESSION
from aftertaste.corpus.table import table_name

_BATCH_ROWS = 4096
# Any separator is quoted, since a spreadsheet splits at the one that its locale prefers.
_NEEDS_QUOTES = re.compile(r'[",;\t|\r\n]|^\s|\s\Z')
# Apostrophes before a formula get one more, so that the guard can be undone. -5 is only a number.
_FORMULA = re.compile(r"'*(?!-[\d.]+\Z)(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def check_table_path(path: PathLike) -> Path:
    """Refuse an unknown format or a place that can't be written, before any expensive work."""
    _format(Path(path))
    return check_output(path)


def write_table(
    path: PathLike,
    columns: Mapping[str, type],
    rows: Iterable[Mapping[str, Any]],
    *,
    spreadsheet_safe: bool = True,
) -> None:
    """Stream `rows` to `path`, which appears whole or not at all.

    Column types are str, int, float and bool; None and NaN are left empty. In CSV and TSV,
    `spreadsheet_safe` puts an apostrophe before text that a spreadsheet would run as a formula.
    `read_scores` takes it off again. Turn it off where a program needs the text exactly.
    """
    path = Path(path)
    kind = _format(path)
    zipped = path.suffix.lower() in (".gz", ".gzip")
    failures: list[OSError] = []
    try:
        with whole_file(path) as scratch, ExitStack() as stack:
            typed = _typed(rows, columns, failures)
            stream: Any = stack.enter_context(scratch.open("wb"))
            if kind == "parquet":
                _write_parquet(stream, columns, typed, "gzip" if zipped else "snappy")
                return
            if zipped:
                stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
            text = stack.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))
            if kind in ("csv", "tsv"):
                separator = "," if kind == "csv" else "\t"
                text.write(_line(columns, separator, spreadsheet_safe))
                text.writelines(_line(row.values(), separator, spreadsheet_safe) for row in typed)
            else:
                _write_json(text, typed, lines=kind == "jsonl")
    except AftertasteError:
        # `whole_file` takes any OSError for its own, but this one came from making the rows.
        if failures:
            raise failures[0] from failures[0].__cause__
        raise


def unguarded(text: str) -> str:
    """`text` as it was before `write_table` guarded it from spreadsheets."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _format(path: Path) -> str:
    kind = table_name(path.name)[1]
    packed = COMPRESSION.search(path.name)
    if kind is None or kind == "arrow" or (packed and packed[1].lower() not in ("gz", "gzip")):
        raise AftertasteError(
            f"Can't tell which format to write to {path}. "
            "End its name with .csv, .tsv, .jsonl, .json or .parquet; .gz may follow."
        )
    return kind


def _typed(
    rows: Iterable[Mapping[str, Any]], columns: Mapping[str, type], failures: list[OSError]
) -> Iterator[dict[str, Any]]:
    try:
        for row in rows:
            yield {name: _cell(row.get(name), kind) for name, kind in columns.items()}
    except OSError as error:
        failures.append(error)
        raise


def _cell(value: Any, kind: type) -> Any:
    if value is None or value != value:
        return None
    return encodable(str(value)) if kind is str else kind(value)


def _line(cells: Iterable[Any], separator: str, safe: bool) -> str:
    """By hand, because csv.writer's treatment of NUL and of a lone CR varies with the version."""
    texts = []
    for cell in cells:
        if not isinstance(cell, str):
            texts.append("" if cell is None else str(cell).lower())
            continue
        text = "'" + cell if safe and _FORMULA.match(cell) else cell
        texts.append('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text)
    return (separator.join(texts) or '""') + "\n"


def _write_json(text: IO[str], rows: Iterable[dict[str, Any]], lines: bool) -> None:
    before = "" if lines else "[\n"
    for row in rows:
        pairs = (f"{json.dumps(name)}: {_json_value(value)}" for name, value in row.items())
        text.write(before + "{" + ", ".join(pairs) + "}" + ("\n" if lines else ""))
        before = "" if lines else ",\n"
    if not lines:
        text.write("[]\n" if before == "[\n" else "\n]\n")


def _json_value(value: Any) -> str:
    # JSON has no Infinity, but a number this large is valid and is read as one.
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
