"""Labelled rows, gathered in one sweep into the tables that learners read.

Pooled states outgrow memory long before anything else (250,000 rows of a 3,072-wide, 30-layer
model are 92 GB), so wide tables go to temporary files, and come back one at a time.
"""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse
from typing_extensions import Self

from aftertaste._util.errors import AftertasteError, first_line, notice
from aftertaste._util.outputs import write_failure
from aftertaste.attacks import Context
from aftertaste.detectors.detector import content_hash
from aftertaste.detectors.features import FeatureSet
from aftertaste.stats.folds import assign_folds
from aftertaste.stats.metrics import has_both_classes
from aftertaste.tracing import Traced

FEWEST_OF_A_CLASS = 20
FOLDS = 5
_ROWS_AT_ONCE = 256
_WIDEST_ROW_IN_MEMORY = 1000  # bytes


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


class _Table:
    """A feature set's rows, as they come in. Wide ones lie in a temporary file."""

    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._blocks: list[Any] = []
        self._spool: IO[bytes] | None = None

    def append(self, block: Any) -> None:
        is_wide = isinstance(block, np.ndarray) and block[:1].nbytes > _WIDEST_ROW_IN_MEMORY
        try:
            if is_wide and not self._blocks:
                self._spool = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._blocks = [block[:0].copy()]
            if self._spool is None:
                self._blocks.append(block)
            else:
                self._spool.write(np.ascontiguousarray(block, self._blocks[0].dtype).data)
                self._spool.flush()
        except OSError as error:
            raise write_failure(Path(tempfile.gettempdir()), error) from error

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self._spool is None:
            return self.read()[rows]
        taken = np.empty((len(rows), *self._blocks[0].shape[1:]), self._blocks[0].dtype)
        for place, row in zip(taken, rows, strict=True):
            self._spool.seek(int(row) * place.nbytes)
            self._spool.readinto(place.data)  # type: ignore[attr-defined]
        return taken

    def read(self) -> Any:
        first = self._blocks[0]
        if self._spool is not None:
            self._spool.seek(0)
            return np.fromfile(self._spool, first.dtype).reshape(-1, *first.shape[1:])
        if len(self._blocks) > 1:
            is_sparse = sparse.issparse(first)
            self._blocks = [
                sparse.vstack(self._blocks, "csr") if is_sparse else np.concatenate(self._blocks)
            ]
        return self._blocks[0]


class TrainingSet:
    """Each feature set's table over the labelled rows, with labels and folds.

    A set that some row's trace can't supply is left out, as is one of `dispensable` that raises.
    Use it in a `with` block, which frees the disk.
    """

    def __init__(
        self,
        rows: Iterable[Traced],
        features: Iterable[FeatureSet],
        seed: int,
        context: Context | None = None,
        groups: Mapping[str, str] | None = None,
        dispensable: Collection[FeatureSet] = (),
    ) -> None:
        self.seed, self._dispensable = seed, dispensable
        self.device = "cuda" if context and context.info.device == "cuda" else "cpu"
        if context and context.tracer.settings.scheduler:  # The GPUs are on other machines.
            self.device = "cpu"
        self.sample_ids: list[str] = []
        self._files = ExitStack()
        self._shared: dict[str, Any] = {}
        self._tables = {each: _Table(self._files) for each in features}
        try:
            self._gather(rows, context)
            _, firsts, copies = np.unique(self.hashes, return_index=True, return_inverse=True)
            check_labels(int(self.labels[firsts].sum()), int((~self.labels[firsts]).sum()))
            together = (
                np.array([groups[i] or i for i in self.sample_ids]) if groups else self.hashes
            )
            self.folds = assign_folds(
                self.labels,
                strata=self.languages,
                groups=together[firsts][copies],
                count=FOLDS,
                seed=seed,
            )
            if not all(has_both_classes(self.labels[self.folds == fold]) for fold in range(FOLDS)):
                raise AftertasteError(
                    f"The groups can't fill {FOLDS} folds with both classes. "
                    "Name a finer --group-column, or drop it."
                )
        except BaseException:
            self._files.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def __contains__(self, features: FeatureSet) -> bool:
        return features in self._tables

    def table(self, features: FeatureSet, rows: np.ndarray | None = None) -> Any:
        table = self._tables[features]
        return table.read() if rows is None else table.take(rows)

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        """What `make` returned when a learner first asked for `name`."""
        if name not in self._shared:
            self._shared[name] = make()
        return self._shared[name]

    def _gather(self, rows: Iterable[Traced], context: Context | None) -> None:
        usable = (row for row in rows if row.file.label is not None and row.usable)
        labels, hashes, languages = [], [], []
        while batch := list(islice(usable, _ROWS_AT_ONCE)):
            for features in list(self._tables):
                if not self._append(features, batch, context):
                    del self._tables[features]
            self.sample_ids += [row.file.sample_id for row in batch]
            labels += [row.file.label for row in batch]
            hashes += [content_hash(row.file.content) for row in batch]
            languages += [row.file.language or "" for row in batch]
        if not labels:
            check_labels(0, 0)
        self.labels, self.hashes, self.languages = map(np.array, (labels, hashes, languages))

    def _append(self, features: FeatureSet, batch: list[Traced], context: Context | None) -> bool:
        needs = features.needs
        if not all(row.trace is None or row.trace.holds(needs) for row in batch):
            return False
        try:
            self._tables[features].append(features.table(batch, context))
        except Exception as error:
            if features not in self._dispensable:
                raise
            notice(f"{features.name} failed, and is left out: {first_line(error)}.")
            return False
        return True


@dataclass(frozen=True)
class TrainingData:
    """What a part's learner is given."""

    features: Sequence[FeatureSet]
    training_set: TrainingSet

    def tables(self, rows: np.ndarray | None = None) -> Iterator[Any]:
        """A table for each of the part's feature sets, whole or of the `rows` with these numbers.

        Each is read as it is asked for.
        """
        return (self.training_set.table(features, rows) for features in self.features)

    @property
    def device(self) -> str:
        """Where PyTorch should fit: the model's GPU, if it has one."""
        return self.training_set.device

    @property
    def labels(self) -> np.ndarray:
        """True for each member."""
        return self.training_set.labels

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold. Copies of a file share one, as do the rows of a group."""
        return self.training_set.folds

    @property
    def seed(self) -> int:
        return self.training_set.seed
