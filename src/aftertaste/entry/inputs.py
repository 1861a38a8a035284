"""The entry's inputs, read so that no row is refused.

Other commands stop at a repeated id or an odd label, since the user can mend it. Here nobody is
watching: ids are passed on exactly as they stand, and no score sees a test row's label.
"""

import os
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.corpus import (
    NO_LABELS,
    Corpus,
    Inputs,
    ReadSettings,
    SourceFile,
    paths_of,
    read,
    splits,
)
from aftertaste.tracing.options import PassSettings

if TYPE_CHECKING:
    from aftertaste.attacks import Attack
    from aftertaste.detectors import Learned, Part
    from aftertaste.tracing import ModelLike

TEST_SPLITS = ("test", "eval", "validation", "valid", "val", "dev")
TRAIN_SPLITS = ("train", "training")


@dataclass(frozen=True)
class RunSettings:
    """The arguments of `entry_run` that the stages read."""

    model: "ModelLike"
    tracing: PassSettings
    train: Inputs | None
    train_reading: ReadSettings
    text: bool
    trust_labels: bool
    test: Inputs
    test_reading: ReadSettings
    baselines: bool
    attacks: "dict[str, Attack]"
    parts: "list[Part]"
    reference_model: "ModelLike | None"
    learned: "Learned | None"
    """What `--detector` holds."""
    detector_model: "ModelLike | None"
    save_detector: Path | None
    signals: Path | None


class LabelCounts(TypedDict):
    """What became of the rows of `--train`."""

    given: int
    unlabelled_or_unreadable: int
    copies_of_test_rows: int
    duplicates: int
    usable: int


def read_test(inputs: Inputs, settings: ReadSettings, quiet: bool = False) -> list[SourceFile]:
    """Every row in order. Of a data set's splits, the likeliest to be scored is taken."""
    files = list(_files(inputs, replace(settings, label_column=NO_LABELS), TEST_SPLITS))
    if not files:
        raise AftertasteError("--test has no rows. Give the table that is to be scored.")
    counts = Counter(file.sample_id for file in files)
    if (repeats := len(files) - len(counts)) and not quiet:
        notice(f"{repeats:,} test rows repeat an earlier row's id. Each keeps its id and its line.")
    return [replace(file, label=None) for file in files]


def read_test_labels(inputs: Inputs, settings: ReadSettings) -> dict[str, bool]:
    """By content, the labels that test rows have, if any. They are for a report alone."""
    try:
        files = list(_files(inputs, settings, TEST_SPLITS))
    except AftertasteError:  # The label column that the settings name needn't be there.
        return {}
    return {file.content: file.label for file in files if file.label is not None}


def read_labelled(
    inputs: Inputs, settings: ReadSettings, test: Sequence[SourceFile]
) -> tuple[list[SourceFile], LabelCounts]:
    """The usable rows, shuffled so that any first few are a fair sample, and what was left out.

    A copy of a test row is left out, so that no score is a label looked up.
    """
    given = list(_files(inputs, settings, TRAIN_SPLITS))
    usable = [file for file in given if file.label is not None and not file.problem]
    tested = {file.content for file in test}
    apart = [file for file in usable if file.content not in tested]
    files = list({file.content: file for file in apart}.values())
    random.Random(0).shuffle(files)
    # Their own ids may repeat, and nothing shows them.
    files = [replace(file, sample_id=str(number)) for number, file in enumerate(files)]
    return files, {
        "given": len(given),
        "unlabelled_or_unreadable": len(given) - len(usable),
        "copies_of_test_rows": len(usable) - len(apart),
        "duplicates": len(apart) - len(files),
        "usable": len(files),
    }


def _files(inputs: Any, settings: ReadSettings, likely: Sequence[str]) -> Iterator[SourceFile]:
    if isinstance(inputs, Corpus):
        yield from inputs
        return
    names, settings = paths_of(inputs), replace(settings, keep_bad_rows=True)
    if not names or (isinstance(inputs, list | tuple) and len(names) < len(inputs)):
        yield from read(inputs, settings)
        return
    for name in names:
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for "~typo")
        yield from read(name, replace(settings, split=settings.split or _split(path, likely)))


def _split(path: Path, likely: Sequence[str]) -> str | None:
    if not path.exists():  # A data set on the Hub, or a mistake that `read` will name.
        return likely[0] if likely is TRAIN_SPLITS else None
    held = {name.lower(): name for name in splits(path)}
    if len(held) < 2:
        return None
    if found := next((held[name] for name in likely if name in held), None):
        return found
    flag = "--train-split" if likely is TRAIN_SPLITS else "--split"
    raise AftertasteError(f"{path} has the splits {', '.join(held.values())}. Choose with {flag}.")
