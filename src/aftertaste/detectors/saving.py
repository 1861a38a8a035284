"""A detector on disk: `detector.json` and `weights.safetensors`. Loading one runs no code."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from aftertaste.detectors.base import Detector, Origin
from aftertaste.detectors.network import Network
from aftertaste.detectors.rarity import Rarity
from aftertaste.detectors.sersem import Sersem
from aftertaste.detectors.stack import Probe, Stack
from aftertaste.detectors.text_detector import TextDetector
from aftertaste.errors import AftertasteError, first_line
from aftertaste.outputs import PathLike, check_output, whole_folder
from aftertaste.record import run_record
from aftertaste.stats.linear import Linear
from aftertaste.stats.text import TextClassifier

DETECTOR_VERSION = 1
_DESCRIPTION, _WEIGHTS = "detector.json", "weights.safetensors"
# These names, and the classes' fields, are the format.
_PARTS: dict[str, type] = {
    "aftertaste": Stack,
    "linear": Linear,
    "network": Network,
    "origin": Origin,
    "probe": Probe,
    "rarity": Rarity,
    "sersem": Sersem,
    "text": TextDetector,
    "text_classifier": TextClassifier,
}


def check_detector_path(path: PathLike) -> Path:
    """Saving replaces the folder, so it may hold nothing but an earlier detector."""
    path = check_output(path, folder=True).resolve()
    if path.exists() and {entry.name for entry in path.iterdir()} - {_DESCRIPTION, _WEIGHTS}:
        raise AftertasteError(f"{path} holds other files. Choose a new or empty folder for -o.")
    return path


def save_detector(detector: Detector, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}
    tree = _encoded(detector, "detector", arrays)
    weights = save(arrays)
    description = {
        "format_version": DETECTOR_VERSION,
        "method": detector.method,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "detector": tree,
        "run": run_record("fit"),
    }
    with whole_folder(check_detector_path(path)) as scratch:
        (scratch / _WEIGHTS).write_bytes(weights)
        (scratch / _DESCRIPTION).write_text(json.dumps(description, indent=2), encoding="utf-8")


def load_detector(path: PathLike) -> Detector:
    folder = Path(path).expanduser()
    if not (folder / _DESCRIPTION).is_file():
        raise AftertasteError(f"There is no detector at {folder}. Make one with `aftertaste fit`.")
    try:
        description = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
        if (version := description["format_version"]) > DETECTOR_VERSION:
            raise AftertasteError(
                f"The detector at {folder} has format {version}, and this release reads up to "
                f"{DETECTOR_VERSION}. Upgrade aftertaste."
            )
        weights = (folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError("its weights don't match their checksum")
        return _decoded(description["detector"], load(weights))
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise AftertasteError(
            f"The detector at {folder} is damaged ({first_line(error)}). Copy or fit it again."
        ) from error


def _encoded(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, list):
        return [_encoded(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if is_dataclass(value):
        part = next(part for part, kind in _PARTS.items() if type(value) is kind)
        members = {f.name: getattr(value, f.name) for f in fields(value)}
        return {"part": part} | {n: _encoded(v, f"{name}.{n}", arrays) for n, v in members.items()}
    return value


def _decoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, arrays) for item in value]
    if isinstance(value, dict) and "array" in value:
        return arrays[value["array"]]
    if isinstance(value, dict) and "part" in value:
        members = {name: _decoded(item, arrays) for name, item in value.items() if name != "part"}
        return _PARTS[value["part"]](**members)
    return value
