"""Opening a table of any format, on disk or in memory. Those that Arrow reads are here."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.corpus.columns import METADATA_KEYS, TEXT_KEYS, key, metadata_columns, text_columns
from aftertaste.corpus.csv_table import CsvTable
from aftertaste.corpus.json_table import JsonTable
from aftertaste.corpus.source import ReadSettings
from aftertaste.corpus.streams import CHUNK, MAX_ROW_SIZE, TextFile, open_bytes, row_too_large
from aftertaste.corpus.table import Row, Table, table_name

_BATCH_ROWS = 256


def open_table(path: Path, name: str, settings: ReadSettings) -> Table:
    """The table at `path`, in the format that its extension names. Messages call it `name`."""
    kind, path = table_name(path.name)[1], path.absolute()
    if kind is None or (path.exists() and not path.is_file()):
        raise AftertasteError(
            f"{name} is not a table. Give a .csv, .tsv, .jsonl, .json or .parquet file."
        )
    if kind in ("parquet", "arrow"):
        return _ArrowFile(path, name, parquet=kind == "parquet")
    file, texts = TextFile(path, name), set(map(key, text_columns(settings)))
    # "member" is far more often a cell than a heading, and in MIMIR it holds text.
    metadata = METADATA_KEYS - {"member"} | set(map(key, metadata_columns(settings)))
    if kind in ("json", "jsonl"):
        return JsonTable(file, kind == "jsonl", metadata - texts, settings.keep_bad_rows)
    expected = metadata | texts | TEXT_KEYS | {"input", "membershipscore", "score", "loss"}
    return CsvTable(file, "\t" if kind == "tsv" else ",", expected, settings.keep_bad_rows)


def memory_table(value: Any, name: str = "table") -> Table | None:
    """`value` as a table, if it is one. Its kind is told without importing its library."""
    if hasattr(value, "iloc") and hasattr(value, "columns"):
        if value.index.name is not None and value.index.name not in value.columns:
            value = value.reset_index()
        return Records(value.astype(object).where(value.notna(), None).to_dict("records"), name)
    if hasattr(value, "num_rows") and not isinstance(value, Mapping):
        return _ArrowTable(value, name)
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        return Records(value, name)
    if isinstance(value, Mapping) and all(map(_is_list, value.values())):
        if len({len(column) for column in value.values()}) > 1:
            raise AftertasteError("The columns differ in length. Give each row a value, or None.")
        rows = zip(*value.values(), strict=True)
        return Records([dict(zip(value, row, strict=True)) for row in rows], name)
    return None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1


class Records(Table):
    """Rows that are given as dictionaries."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], name: str) -> None:
        self.records = records
        self.keys = list(dict.fromkeys(key for record in records for key in record))
        super().__init__(name, [str(key) for key in self.keys])

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        for number, record in enumerate(self.records, 1):
            cells: list[Any] = [record.get(self.keys[i]) for i in wanted]
            yield number, [list(cell) if _is_list(cell) else cell for cell in cells]


class _ArrowTable(Table):
    """A pyarrow table or a `datasets.Dataset`."""

    def __init__(self, table: Any, name: str) -> None:
        self.table, self.is_dataset = table, hasattr(table, "features")
        schema = table.features.arrow_schema if self.is_dataset else table.schema
        super().__init__(name, schema.names)
        self.classes = _class_names(schema)

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        table = self.table
        batches = table.with_format("arrow").iter(_BATCH_ROWS) if self.is_dataset else [table]
        return _batch_rows(batches, [self.columns[i] for i in wanted], self.classes)


class _ArrowFile(Table):
    """A Parquet or Arrow file."""

    def __init__(self, path: Path, name: str, parquet: bool) -> None:
        self.path, self.name, self.parquet = path, name, parquet
        with self._open() as reader:
            schema = reader.schema_arrow if parquet else reader.schema
        super().__init__(name, schema.names)
        self.classes = _class_names(schema)

    def _rows(self, wanted: Sequence[int]) -> Iterator[Row]:
        names = [self.columns[i] for i in wanted]
        with self._open() as reader:
            if self.parquet:
                # With no column at all, a batch would not know its length.
                columns = list(dict.fromkeys(names)) or self.columns[:1]
                size = self._batch_size(reader.metadata)
                batches = reader.iter_batches(size, columns=columns, use_threads=False)
            elif hasattr(reader, "num_record_batches"):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader
            yield from _batch_rows(batches, names, self.classes)

    def _batch_size(self, metadata: Any) -> int:
        """Fewer rows where they are large. The footer tells, so nothing huge is unpacked."""
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        row_bytes = max((g.total_byte_size // g.num_rows for g in groups if g.num_rows), default=0)
        if row_bytes > MAX_ROW_SIZE:
            raise row_too_large(self.name)
        return max(1, min(_BATCH_ROWS, 16 * CHUNK // (row_bytes + 1)))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with open_bytes(self.path, self.name) as stream, ExitStack() as stack:
                if not stream.seekable():
                    packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(packed, stream, CHUNK)
                stream.seek(0)
                random_access = stream.read(6) == b"ARROW1"
                stream.seek(0)
                if self.parquet:
                    yield pq.ParquetFile(stream, buffer_size=CHUNK, pre_buffer=False)
                else:
                    yield (pa.ipc.open_file if random_access else pa.ipc.open_stream)(stream)
        except pa.ArrowException as error:
            raise AftertasteError(
                f"Can't read {self.name}: {first_line(error)}. Check that the file is whole, "
                "and not a Git LFS pointer."
            ) from error


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """`datasets` stores a class as its position in a list, where 0 may well be "member"."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: dict(enumerate(feature["names"]))
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (TypeError, KeyError, ValueError):
        return {}


def _batch_rows(
    batches: Any, names: list[str], classes: dict[str, dict[int, str]]
) -> Iterator[Row]:
    number = 0
    for batch in batches:
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            piece = batch.slice(start, _BATCH_ROWS)
            columns = [_to_list(piece.column(name), classes.get(name)) for name in names]
            for i in range(piece.num_rows):
                number += 1
                yield number, [column[i] for column in columns]


def _to_list(column: Any, classes: dict[int, str] | None) -> list[Any]:
    try:
        cells = column.to_pylist()
    except UnicodeDecodeError:
        cells = column.cast("large_binary").to_pylist()
    return [classes.get(cell) for cell in cells] if classes else cells
