"""`plant`: draw members from a corpus, train a model on them, and write both."""

import copy
import hashlib
import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from typing_extensions import Unpack

from aftertaste._util.errors import AftertasteError, notice, notice_unused
from aftertaste._util.outputs import PathLike, check_output, whole_folder, write_json
from aftertaste._util.run_record import run_record
from aftertaste.commands.plant.training import Dose, schedule, train, within_memory
from aftertaste.corpus import Inputs, SourceFile, protect_inputs, read
from aftertaste.corpus.columns import NO_LABELS
from aftertaste.corpus.duplicates import duplicate_groups
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.models.hardware import choose_devices, dtype_name
from aftertaste.tracing.models.identity import context_length, weight_hashes
from aftertaste.tracing.models.loading import load_model, skeleton
from aftertaste.tracing.models.locating import ModelLike, checked_model, model_name
from aftertaste.tracing.models.quantization import is_quantized
from aftertaste.tracing.models.tokenizer_loading import load_tokenizer
from aftertaste.tracing.options import DEFAULT_WINDOW, Options, PassSettings, split_options
from aftertaste.tracing.windows import windows

PLANTED_TOKENS = 256
MIN_FILES = 4
_WRITTEN = ("plant.json", "checkpoint.pt", "model", "data")

Splits = dict[str, list[SourceFile]]

log = logging.getLogger(__name__)


class Plan(TypedDict):
    """All that decides a planting's result. A run resumes only under the same plan."""

    model: dict[str, str]
    dose: Mapping[str, float | str]
    seed: int
    data: str
    """A hash of the splits and the filler."""


class Counts(TypedDict):
    """What became of the files given, and the number of training steps."""

    given: int
    unusable: int
    duplicate_or_unlabelled: int
    members: int
    non_members: int
    filler: int
    steps: int
    train: int
    validation: int


class PlantRecord(TypedDict):
    """The contents of `plant.json`."""

    format_version: int
    command: str
    finished: str
    plan: Plan
    counts: Counts
    versions: dict[str, str | None]


@dataclass(frozen=True)
class Planted:
    """The result of `plant`: the folders of the trained model and of the labelled files."""

    model: Path
    data: Path
    record: PlantRecord


def plant(
    inputs: Inputs,
    model: ModelLike,
    output: PathLike,
    *,
    dose: Dose | None = None,
    filler: Inputs | None = None,
    validation_share: float = 0.4,
    keep_labels: bool = False,
    seed: int = 0,
    **options: Unpack[Options],
) -> Planted:
    """Train a copy of `model` on a random half of the files; write `model` and `data` to `output`.

    Every file, member or not, is cut to `max_tokens` (256 by default), so that all of a member's
    text was trained on. `filler` is trained on afterwards, so that members are not fresh. With
    `keep_labels`, the input's labels say who the members are. The same call resumes.
    """
    reading, settings = split_options(options)
    dose = dose or Dose()
    if not 0 <= validation_share <= 1 or seed < 0:
        raise AftertasteError("--validation-share must be from 0 to 1, and --seed 0 or more.")
    output = check_output(output, folder=True)
    protect_inputs([output / name for name in _WRITTEN], inputs, filler, model)
    notice_unused(
        "plant trains in this process and stores no traces",
        cache=settings.cache,
        batch_tokens=settings.batch_tokens,
        scheduler=settings.scheduler,
    )
    notice_unused("quantised weights can't be trained", quantize=settings.quantize)
    if not keep_labels and reading.label_column != NO_LABELS:
        reason = "members are drawn at random unless --keep-labels is given"
        notice_unused(reason, label_column=reading.label_column)
    device, *spare = choose_devices(settings.device)
    if spare and settings.device != "auto":
        notice(f"plant trains on one device, so of --device {settings.device} it uses {device}.")
    # Half precision rounds a light dose away, so it is never the default here.
    dtype = torch.float32 if settings.dtype == "auto" else getattr(torch, settings.dtype)
    given = list(read(inputs, reading))
    filling = list(read(filler, reading)) if filler is not None else []
    model = checked_model(model)
    base = _base_model(model, replace(settings, quantize=None), device)
    # Calling a fast tokenizer resets its truncation and padding, so the caller's is copied.
    encoder = Encoder(load_tokenizer(model, settings))
    cap = settings.max_tokens or PLANTED_TOKENS

    usable = _truncate(given, encoder, cap)
    files = deduplicate([file for file in usable if file.label is not None or not keep_labels])
    _check_enough(files, keep_labels)
    splits = _draw_splits(files, validation_share, seed, keep_labels)
    members = [file for rows in splits.values() for file in rows if file.label]
    filling = deduplicate(_truncate(filling, encoder, cap), files)
    window = min(settings.window or DEFAULT_WINDOW, context_length(base) or cap)
    if settings.window and window < min(settings.window, cap):
        notice(f"--window {settings.window} is more than the model's context, so {window} is used.")
    sequences = [_windowed(group, encoder, cap, window) for group in (members, filling)]
    batches = schedule(sequences[0], sequences[1], dose, seed)

    plan: Plan = {
        "model": {"name": model_name(model), "fingerprint": weight_hashes(base)[1]},
        "dose": asdict(dose) | {"max_tokens": cap, "window": window, "dtype": dtype_name(dtype)},
        "seed": seed,
        "data": hashlib.sha256(repr((splits, filling)).encode()).hexdigest(),
    }
    marker, checkpoint = output / "plant.json", output / "checkpoint.pt"
    if _is_finished(output, plan):
        log.info("%s already holds this planting", output)
    else:
        with within_memory(base, device), _claimed(marker, plan, checkpoint):
            learner: Any = copy.deepcopy(base) if base is model else base
            train(
                learner.to(device, torch.float32).requires_grad_(True),
                batches,
                dose,
                seed=seed,
                dtype=dtype,
                checkpoint=checkpoint,
                progress=settings.progress,
            )
        with whole_folder(output / "model") as scratch:
            learner.save_pretrained(scratch)
            encoder.tokenizer.save_pretrained(scratch)
        with whole_folder(output / "data") as scratch:
            _write_splits(splits, scratch)
        counts: Counts = {
            "given": len(given),
            "unusable": len(given) - len(usable),
            "duplicate_or_unlabelled": len(usable) - len(files),
            "members": len(members),
            "non_members": len(files) - len(members),
            "filler": len(filling),
            "steps": len(batches),
            "train": len(splits["train"]),
            "validation": len(splits["validation"]),
        }
        write_json(marker, run_record("plant", plan=plan, counts=counts))
        checkpoint.unlink(missing_ok=True)
    record = json.loads(marker.read_text(encoding="utf-8"))
    return Planted(output / "model", output / "data", record)


def deduplicate(files: Sequence[SourceFile], others: Sequence[SourceFile] = ()) -> list[SourceFile]:
    """The first of each group of near-duplicates, unless the group also has one of `others`."""
    groups = duplicate_groups(file.content for file in [*others, *files])
    firsts = np.sort(np.unique(groups, return_index=True)[1]) - len(others)
    return [files[i] for i in firsts if i >= 0]


def _draw_splits(
    files: Sequence[SourceFile], validation_share: float, seed: int, keep_labels: bool
) -> Splits:
    """Half of each language become members, unless labels are kept. Splits are stratified."""
    random = np.random.default_rng([seed, 0])
    shuffled = [files[i] for i in random.permutation(len(files))]
    if not keep_labels:
        by_language = sorted(shuffled, key=lambda file: file.language or "")
        shuffled = [replace(file, label=i % 2 == 0) for i, file in enumerate(by_language)]
    strata = sorted(shuffled, key=lambda file: (bool(file.label), file.language or ""))
    splits: Splits = {"train": [], "validation": []}
    for i in random.permutation(len(strata)):
        held_out = int((i + 1) * validation_share) > int(i * validation_share)
        splits["validation" if held_out else "train"].append(strata[i])
    return splits


def _write_splits(splits: Splits, folder: Path) -> None:
    """In the competition's layout: a folder for each language, and a table for each split."""
    for split, files in splits.items():
        by_language = defaultdict(list)
        for file in files:
            by_language[(file.language or "Other").replace("/", "-")].append(file)
        for language, rows in by_language.items():
            table = {
                "sample_id": [file.sample_id for file in rows],
                "content": [file.content for file in rows],
                "membership": ["member" if file.label else "non-member" for file in rows],
            }
            (folder / language).mkdir(exist_ok=True)
            pq.write_table(pa.table(table), folder / language / f"{split}-00000-of-00001.parquet")


def _base_model(model: Any, settings: PassSettings, device: torch.device) -> Any:
    """The whole weights to start from. A model that can't be trained isn't even loaded."""
    named = isinstance(model, str | os.PathLike)
    shape = skeleton(model_name(model), settings) if named else model
    if is_quantized(shape.config):
        raise AftertasteError("Quantised weights can't be trained. Give the unquantised model.")
    with within_memory(shape, device):
        base = load_model(model_name(model), settings, torch.float32) if named else model
    if not getattr(base, "peft_config", None):
        return base
    # Saving a model that has an adapter would save the adapter alone.
    if not hasattr(base, "merge_and_unload"):
        raise AftertasteError("This adapter can't be merged for training. Give a plain model.")
    return (base if named else copy.deepcopy(base)).merge_and_unload()


def _truncate(files: Iterable[SourceFile], encoder: Encoder, cap: int) -> list[SourceFile]:
    encoded = ((file, encoder.encode(file.content, cap)) for file in files if not file.problem)
    return [
        replace(file, content=file.content[: tokens.characters])
        for file, tokens in encoded
        if len(tokens.ids) > 1 and file.content[: tokens.characters].strip()
    ]


def _windowed(files: list[SourceFile], encoder: Encoder, cap: int, size: int) -> list[np.ndarray]:
    prefix = len(encoder.prefix)
    encoded = (encoder.encode(file.content, cap).ids for file in files)
    return [w.tokens(ids, prefix) for ids in encoded for w in windows(len(ids), size, prefix)]


def _check_enough(files: list[SourceFile], keep_labels: bool) -> None:
    if keep_labels and len({file.label for file in files}) < 2:
        raise AftertasteError("--keep-labels needs both members and non-members in the input.")
    if len(files) < MIN_FILES:
        raise AftertasteError(
            f"Only {len(files)} distinct, usable files are left. Give at least {MIN_FILES}."
        )
    repeated, times = Counter(file.sample_id for file in files).most_common(1)[0]
    if times > 1:
        raise AftertasteError(f"The id {repeated!r} stands {times} times. Give distinct ids.")


def _is_finished(output: Path, plan: Plan) -> bool:
    """Whether `output` holds this plan's whole result. Raise if it holds anything else."""
    marker = output / "plant.json"
    if not marker.exists():
        if (output / "model").exists() or (output / "data").exists():
            raise AftertasteError(f"{output} already has a model or data. Choose another -o.")
        return False
    try:
        earlier = json.loads(marker.read_text(encoding="utf-8"))
        changed = [name for name, value in plan.items() if earlier["plan"][name] != value]
    except (ValueError, KeyError, TypeError):
        changed = ["record"]
    if changed:
        raise AftertasteError(
            f"{output} holds a planting with another {' and '.join(changed)}. "
            "Choose another -o, or delete that folder."
        )
    return "counts" in earlier and (output / "model").exists() and (output / "data").exists()


@contextmanager
def _claimed(marker: Path, plan: Plan, checkpoint: Path) -> Iterator[None]:
    """Mark the folder as this plan's. A failure that saved nothing frees it for another plan."""
    fresh = not marker.exists()
    write_json(marker, {"plan": plan})
    try:
        yield
    except BaseException:
        if fresh and not checkpoint.exists():
            marker.unlink()
        raise
