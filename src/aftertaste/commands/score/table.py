"""The columns of one model's scores: its detectors and attacks side by side, a batch at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import Attack, Context
from aftertaste.attacks.context import shared_pass
from aftertaste.corpus import SourceFile
from aftertaste.tracing import Needs, Traced

if TYPE_CHECKING:
    from aftertaste.detectors import Detector

_ROWS_AT_ONCE = 128
_LEADING = {
    "sample_id": pa.string(),
    "membership_score": pa.float64(),
    "status": pa.string(),
    "language": pa.string(),
    "tokens": pa.int64(),
}


class ScoreTable:
    """`membership_score` is the first detector's score, else that of `formula`."""

    def __init__(
        self, detectors: Sequence["Detector"], formula: Attack, attacks: Mapping[str, Attack]
    ) -> None:
        self._detectors = detectors
        of_detectors = Needs.of(needs for each in detectors if (needs := each.needs))
        if twice := attacks.keys() & {*_LEADING, "fitted_on", "label_free"}:
            raise AftertasteError(f"Two columns would be called {min(twice)}. Rename the attack.")
        has_head = bool(attacks) or not detectors or of_detectors.head
        self._attacks = {"label_free": formula, **attacks} if has_head else {}
        self.needs = Needs.of([of_detectors, *(each.needs for each in self._attacks.values())])
        own = [name for each in detectors for name in each.columns]
        self._scores = _numbered(own, taken=self._attacks) + list(self._attacks)
        # Alone, the label-free score is `membership_score`, and needs no second column.
        shown = dict.fromkeys(self._scores if detectors else self._scores[1:], pa.float64())
        self.schema = pa.schema(_LEADING | ({"fitted_on": pa.bool_()} if detectors else {}) | shown)

    def fill(
        self, files: Iterable[SourceFile], context: Context | None, advance: Callable[[int], None]
    ) -> pa.Table:
        """A row for each file. Without a `context`, no model reads them."""
        if context is None:
            unread = (Traced(file, None, file.problem or "ok") for file in files)
            return self._table(unread, None, advance)
        attacks = [*self._attacks.values(), *(a for d in self._detectors for a in d.attacks)]
        with shared_pass(context, files, self.needs, attacks, advance) as rows:
            return self._table(rows, context, lambda _: None)

    def _table(
        self, rows: Iterator[Traced], context: Context | None, advance: Callable[[int], None]
    ) -> pa.Table:
        batches = []
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            columns = self._columns(batch, context)
            arrays = [_array(columns[field.name], field.type) for field in self.schema]
            batches.append(pa.RecordBatch.from_arrays(arrays, schema=self.schema))
            advance(len(batch))
        return pa.Table.from_batches(batches, self.schema)

    def _columns(self, batch: list[Traced], context: Context | None) -> dict[str, list[Any]]:
        usable = [i for i, row in enumerate(batch) if row.usable]
        table: dict[str, list[Any]] = {name: [None] * len(batch) for name in self._scores}
        if usable:
            scores = self._score([batch[i] for i in usable], context)
            for name, values in zip(self._scores, scores, strict=True):
                for i, value in zip(usable, values.tolist(), strict=True):
                    table[name][i] = value if math.isfinite(value) else None
        return table | {
            "sample_id": [row.file.sample_id for row in batch],
            "membership_score": table[self._scores[0]],
            "status": [row.status for row in batch],
            "language": [row.file.language for row in batch],
            "tokens": [len(row.trace.sequence) if row.trace else None for row in batch],
            "fitted_on": [
                any(each.was_fitted_on(row.file.content) for each in self._detectors)
                for row in batch
            ],
        }

    def _score(self, rows: list[Traced], context: Context | None) -> Iterator[Any]:
        for detector in self._detectors:
            yield from detector.score(rows, context).T
        traces = [row.trace for row in rows if row.trace]
        for attack in self._attacks.values():
            yield attack.scores(traces, context)


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """As `pa.array`, whose import of pandas takes as long as rescoring hundreds of files."""
    if kind == pa.string():
        texts = [(value or "").encode() for value in values]
        buffers = [np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    elif kind == pa.bool_():
        buffers = [np.packbits(values, bitorder="little")]
    else:
        dtype = np.float64 if kind == pa.float64() else np.int64
        buffers = [np.array([0 if value is None else value for value in values], dtype)]
    present = np.packbits([value is not None for value in values], bitorder="little")
    return pa.Array.from_buffers(kind, len(values), list(map(pa.py_buffer, [present, *buffers])))


def _numbered(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """A name that comes again gets a number: `fitted`, `fitted_2`."""
    uses, result = Counter(list(taken)), []
    for name in names:
        uses[name] += 1
        result.append(name if uses[name] == 1 else f"{name}_{uses[name]}")
    return result


def side_by_side(tables: Mapping[str, pa.Table]) -> pa.Table:
    """Several models' tables as one, in columns such as `loss@pythia-70m`.

    The leading columns are the first model's.
    """
    joined = next(iter(tables.values())).select(list(_LEADING))
    for model, table in tables.items():
        for name in table.column_names:
            if name not in ("sample_id", "language", "tokens"):
                joined = joined.append_column(f"{name}@{model}", table[name])
    return joined
