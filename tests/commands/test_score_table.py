"""The table that `score` returns holds each value exactly, in a column of the right type."""

import numpy as np
import pyarrow as pa
import tiny

from aftertaste import SourceFile, attack, score


def test_ids_and_scores_are_kept_exactly(model_folder):
    ids = ["a", "变量\0", 'x"\\\n\u2028', "2026-01-01", "007", "null", "y" * 3_000_000]
    values = [0.1 + 0.2, -0.0, 5e-324, 1.7976931348623157e308, 2.0**40, np.nan, np.inf]
    files = [SourceFile(name, tiny.source_text(0, 1)) for name in ids]
    files.insert(1, SourceFile("empty", "", "Python"))
    fixed = attack(name='odd "name"')(lambda traces, context: values)
    table = score(files, model_folder, attacks=fixed).table
    table.validate(full=True)
    assert table["sample_id"].to_pylist() == [file.sample_id for file in files]
    assert repr(table[fixed.name].to_pylist()) == repr([values[0], None, *values[1:5], None, None])
    assert table["language"].to_pylist() == [None, "Python", *[None] * 6]
    assert table["tokens"].is_null().to_pylist() == [False, True, *[False] * 6]
    text, number = pa.string(), pa.float64()
    assert table.schema.types == [text, number, text, text, pa.int64(), number]


def test_rows_stay_in_order_across_batches_even_if_one_has_nothing_to_score(model_folder):
    files = [SourceFile(str(n), "" if n < 200 else "x = 1 + 2") for n in range(300)]
    table = score(files, model_folder, attacks="loss").table
    assert table["sample_id"].to_pylist() == [file.sample_id for file in files]
    assert table["loss"].is_null().to_pylist() == [n < 200 for n in range(300)]
