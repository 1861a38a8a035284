"""Labelled rows, gathered in one sweep into what fitting needs.

Pooled states outgrow memory long before anything else (250,000 rows of a 3,072-wide, 30-layer
model are 92 GB), so they go to temporary files, and come back one layer at a time.
"""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse
from typing_extensions import Self

from aftertaste.detectors.base import content_hash
from aftertaste.errors import AftertasteError
from aftertaste.outputs import write_failure
from aftertaste.stats.text import text_features
from aftertaste.tracing import Trace, Traced

FEWEST_OF_A_CLASS = 20
FOLDS = 5
_ROWS_AT_ONCE = 256


def check_labels(members: int, non_members: int) -> None:
    if not members and not non_members:
        raise AftertasteError(
            "No usable row has a label. Give a table with a membership column, or name the "
            "column with --label-column."
        )
    if not members or not non_members:
        raise AftertasteError(
            f"Every labelled row is a {'member' if members else 'non-member'}. Give both classes."
        )
    if min(members, non_members) < FEWEST_OF_A_CLASS:
        raise AftertasteError(
            f"Too few labels: {members} members and {non_members} non-members. Give at least "
            f"{FEWEST_OF_A_CLASS} distinct files of each, or score without a detector."
        )


class Examples:
    """`measures` say what to keep of each trace. Use it in a `with` block, which frees the disk."""

    def __init__(
        self,
        rows: Iterable[Traced],
        measures: Mapping[str, Callable[[Trace], Any]],
        seed: int,
    ) -> None:
        self.sample_ids: list[str] = []
        self._files = ExitStack()
        self._spools: dict[int, IO[bytes]] = {}
        try:
            self._gather(rows, measures)
            _, firsts, copies = np.unique(self.hashes, return_index=True, return_inverse=True)
            check_labels(int(self.labels[firsts].sum()), int((~self.labels[firsts]).sum()))
        except BaseException:
            self._files.close()
            raise
        # Dealt round within each class and language. Copies of a file share a fold.
        shuffle = np.random.default_rng(seed).permutation(len(firsts))
        order = np.lexsort((shuffle, self.languages[firsts], self.labels[firsts]))
        self.folds = (np.argsort(order) % FOLDS)[copies]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def layers(self) -> list[int]:
        """The layers that every row has pooled states for."""
        return sorted(self._spools)

    def states(self, layer: int) -> np.ndarray:
        """Rows × (plain, weighted) × width, in float16."""
        self._spools[layer].seek(0)
        return np.fromfile(self._spools[layer], np.float16).reshape(len(self.labels), 2, -1)

    def _gather(
        self, rows: Iterable[Traced], measures: Mapping[str, Callable[[Trace], Any]]
    ) -> None:
        usable = (row for row in rows if row.file.label is not None and row.usable)
        texts, labels, hashes, languages = [], [], [], []
        measured: dict[str, list[np.ndarray]] = {name: [] for name in measures}
        while batch := list(islice(usable, _ROWS_AT_ONCE)):
            traces = [row.trace for row in batch if row.trace]
            self._spool(traces)
            for name, measure in measures.items():
                measured[name].append(np.array([measure(trace) for trace in traces]))
            texts.append(text_features(row.file.content for row in batch))
            self.sample_ids += [row.file.sample_id for row in batch]
            labels += [row.file.label for row in batch]
            hashes += [content_hash(row.file.content) for row in batch]
            languages += [row.file.language or "" for row in batch]
        if not labels:
            check_labels(0, 0)
        self.text = sparse.vstack(texts, format="csr")
        self.measured = {name: np.concatenate(parts) for name, parts in measured.items()}
        self.labels, self.hashes, self.languages = map(np.array, (labels, hashes, languages))

    def _spool(self, traces: list[Trace]) -> None:
        shared = set.intersection(*(set(trace.pooled) for trace in traces)) if traces else set()
        try:
            if not self.sample_ids:
                for layer in shared:
                    self._spools[layer] = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._spools = {n: spool for n, spool in self._spools.items() if n in shared}
            for layer, spool in self._spools.items():
                spool.write(np.array([trace.pooled[layer] for trace in traces], np.float16).data)
                spool.flush()
        except OSError as error:
            raise write_failure(Path(tempfile.gettempdir()), error) from error
