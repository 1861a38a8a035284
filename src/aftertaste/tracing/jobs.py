"""One sequence's way through the pass: cut into pieces, and put together again."""

from dataclasses import dataclass, field

import numpy as np

from aftertaste.corpus import SourceFile
from aftertaste.tracing.pieces import Arrays, Outcome, Piece, Wanted
from aftertaste.tracing.store import Store, key_of
from aftertaste.tracing.trace import BASELINE_STATISTICS, STATISTICS, Trace
from aftertaste.tracing.windows import windows

TOKEN_ARRAYS = ("sequence", "offsets", "kinds", "weights", "characters")
_FROM_THE_HEAD = ("statistics", "baseline", "top_ids")
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def outputs_of(wanted: Wanted) -> list[str]:
    """The names of the arrays that the model has to supply."""
    return list(_FROM_THE_HEAD) * wanted.head + [f"pooled.{n}" for n in wanted.layers]


@dataclass(eq=False)
class Job:
    """Finished when `pending` is empty: then either `arrays` is whole, or there is a `problem`."""

    file: SourceFile | None
    key: str = ""
    arrays: Arrays = field(default_factory=dict)
    problem: str | None = None
    pending: dict[int, Piece] = field(default_factory=dict)
    finished: dict[int, Arrays] = field(default_factory=dict)

    def cut(self, size: int, prefix: int, wanted: Wanted, store: Store) -> None:
        """Make the pieces, less those that an interrupted run has left in the store."""
        ids, pooling = self.arrays["sequence"], None
        if wanted.layers:
            pooling = np.stack([np.ones_like(self.arrays["weights"]), self.arrays["weights"]])
            pooling /= pooling.sum(axis=1, keepdims=True)
        spans = windows(len(ids), size, prefix)
        for index, span in enumerate(spans):
            kept = len(spans) > 1 and store.get(self._key_of_piece(index), outputs_of(wanted))
            if kept:
                self.finished[index] = kept
            else:
                share = None if pooling is None else pooling[:, span.first - 1 : span.end - 1]
                self.pending[index] = Piece(span.tokens(ids, prefix), span.end - span.first, share)
        if not self.pending:
            self._join(store)

    def accept(self, index: int, outcome: Outcome, store: Store) -> None:
        del self.pending[index]
        if isinstance(outcome, str):
            self.problem = outcome
            return
        self.finished[index] = outcome
        if self.pending or self.problem:
            store.put(self._key_of_piece(index), outcome)
        else:
            self._join(store)

    def trace(self) -> Trace | None:
        if self.problem or self.file is None:
            return None
        arrays, characters = self.arrays, int(self.arrays["characters"][0])
        statistics: Arrays = {}
        for table, names in (("statistics", STATISTICS), ("baseline", BASELINE_STATISTICS)):
            rows = arrays.get(table, np.empty((len(names), 0), dtype=np.float32))
            statistics.update(zip(names, rows, strict=True))
        return Trace(
            text=self.file.content[:characters],
            language=self.file.language,
            truncated=characters < len(self.file.content),
            sequence=arrays["sequence"],
            offsets=arrays["offsets"],
            kinds=arrays["kinds"],
            weights=arrays["weights"],
            top_ids=arrays.get("top_ids", np.empty(0, dtype=np.int32)),
            pooled={int(n[7:]): a for n, a in arrays.items() if n.startswith("pooled.")},
            **statistics,
        )

    def _join(self, store: Store) -> None:
        parts = [self.finished[index] for index in sorted(self.finished)]
        for name in parts[0]:
            arrays = [part[name] for part in parts]
            if name.startswith("pooled."):
                mean = np.sum(arrays, axis=0).clip(-_FLOAT16_MAX, _FLOAT16_MAX)
                self.arrays[name] = mean.astype(np.float16)
            else:
                self.arrays[name] = np.concatenate(arrays, axis=-1)
        store.put(self.key, self.arrays)
        for index in self.finished if len(parts) > 1 else ():
            store.forget(self._key_of_piece(index))
        self.finished.clear()

    def _key_of_piece(self, index: int) -> str:
        return key_of(self.key, index)
