"""The reader for a table, chosen by its extension."""

from pathlib import Path

from aftertaste.corpus.arrow_tables import ArrowFile
from aftertaste.corpus.columns import EXPECTED, key, text_columns
from aftertaste.corpus.delimited import DelimitedTable
from aftertaste.corpus.json_tables import JsonTable
from aftertaste.corpus.source import ReadSettings
from aftertaste.corpus.table import Table, table_name
from aftertaste.errors import AftertasteError


def open_table(path: Path, name: str, settings: ReadSettings) -> Table:
    kind = table_name(path.name)[1]
    if kind is None or (path.exists() and not path.is_file()):
        raise AftertasteError(
            f"{name} is not a table. Give a .csv, .tsv, .jsonl, .json or .parquet file."
        )
    path = path.absolute()
    if kind in ("parquet", "arrow"):
        return ArrowFile(path, name, parquet=kind == "parquet")
    if kind in ("json", "jsonl"):
        return JsonTable(path, name, kind == "jsonl", settings.keep_bad_rows)
    named = [*text_columns(settings), settings.id_column, settings.label_column]
    expected = EXPECTED | {key(column) for column in named if column and column[0] != "@"}
    return DelimitedTable(
        path, name, "\t" if kind == "tsv" else ",", expected, settings.keep_bad_rows
    )
