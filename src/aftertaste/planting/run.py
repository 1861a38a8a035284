"""`plant`: draw members from a corpus, train a model on them, and write both."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from typing_extensions import Unpack

from aftertaste.corpus import Inputs, SourceFile, protect_inputs, read
from aftertaste.errors import AftertasteError
from aftertaste.options import DEFAULT_WINDOW, Options, PassSettings, split_options
from aftertaste.outputs import PathLike, check_output, whole_folder, write_json
from aftertaste.planting.dose import Dose
from aftertaste.planting.draw import distinct, draw, write_splits
from aftertaste.planting.training import schedule, train
from aftertaste.record import run_record
from aftertaste.tracing.encoding import Encoder
from aftertaste.tracing.hardware import choose_devices, dtype_name
from aftertaste.tracing.identity import context_length, weight_hashes
from aftertaste.tracing.loading import load_model, load_tokenizer
from aftertaste.tracing.locating import ModelLike, model_name
from aftertaste.tracing.windows import windows

PLANTED_TOKENS = 256
FEWEST_FILES = 4
_WRITTEN = ("plant.json", "checkpoint.pt", "model", "data")


@dataclass(frozen=True)
class Planted:
    model: Path
    data: Path
    record: dict[str, Any]
    """The contents of `plant.json`: the dose, the counts and the versions."""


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
    device = choose_devices(settings.device)[0]
    # Half precision rounds a light dose away, so it is never the default here.
    dtype = torch.float32 if settings.dtype == "auto" else getattr(torch, settings.dtype)
    given = list(read(inputs, reading))
    filling = list(read(filler, reading)) if filler is not None else []
    learner = _learner(model, settings)
    encoder = Encoder(load_tokenizer(model, settings))
    cap = settings.max_tokens or PLANTED_TOKENS

    usable = _cut(given, encoder, cap)
    files = distinct([file for file in usable if file.label is not None or not keep_labels])
    _check_enough(files, keep_labels)
    splits = draw(files, validation_share, seed, keep_labels)
    members = [file for rows in splits.values() for file in rows if file.label]
    filling = distinct(_cut(filling, encoder, cap), files)
    size = min(settings.window or DEFAULT_WINDOW, context_length(learner) or cap)
    sequences = [_windowed(group, encoder, cap, size) for group in (members, filling)]
    batches = schedule(sequences[0], sequences[1], dose, seed)

    plan = {
        "model": {"name": model_name(model), "fingerprint": weight_hashes(learner)[1]},
        "dose": asdict(dose) | {"max_tokens": cap, "window": size, "dtype": dtype_name(dtype)},
        "seed": seed,
        "data": hashlib.sha256(repr((splits, filling)).encode()).hexdigest(),
    }
    if not _claim(output, plan):
        checkpoint = output / "checkpoint.pt"
        train(
            learner.to(device),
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
            write_splits(splits, scratch)
        counts = {
            "given": len(given),
            "unusable": len(given) - len(usable),
            "duplicate_or_unlabelled": len(usable) - len(files),
            "members": len(members),
            "non_members": len(files) - len(members),
            "filler": len(filling),
            "steps": len(batches),
        } | {split: len(rows) for split, rows in splits.items()}
        write_json(output / "plant.json", run_record("plant", plan=plan, counts=counts))
        checkpoint.unlink(missing_ok=True)
    record = json.loads((output / "plant.json").read_text(encoding="utf-8"))
    return Planted(output / "model", output / "data", record)


def _learner(model: ModelLike, settings: PassSettings) -> Any:
    if isinstance(model, torch.nn.Module):
        return copy.deepcopy(model).float().requires_grad_(True)
    return load_model(model_name(model), settings, torch.float32)


def _cut(files: Iterable[SourceFile], encoder: Encoder, cap: int) -> list[SourceFile]:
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
    if len(files) < FEWEST_FILES:
        raise AftertasteError(
            f"Only {len(files)} distinct, usable files are left. Give at least {FEWEST_FILES}."
        )
    repeated, times = Counter(file.sample_id for file in files).most_common(1)[0]
    if times > 1:
        raise AftertasteError(f"The id {repeated!r} stands {times} times. Give distinct ids.")


def _claim(output: Path, plan: dict[str, Any]) -> bool:
    """Mark `output` as this plan's, or refuse it. True if the planting there is finished."""
    marker = output / "plant.json"
    if not marker.exists():
        if (output / "model").exists() or (output / "data").exists():
            raise AftertasteError(f"{output} already has a model or data. Choose another -o.")
        write_json(marker, {"plan": plan})
        return False
    try:
        earlier = json.loads(marker.read_text(encoding="utf-8"))
        changed = [name for name in plan if earlier["plan"][name] != plan[name]]
    except (ValueError, KeyError, TypeError):
        changed = ["record"]
    if changed:
        raise AftertasteError(
            f"{output} holds a planting with another {' and '.join(changed)}. "
            "Choose another -o, or delete that folder."
        )
    return "counts" in earlier and (output / "model").exists() and (output / "data").exists()
