"""The record that is written beside every result: what ran, with which settings and versions."""

import platform
from datetime import datetime, timezone
from importlib import metadata
from typing import Any

RECORD_VERSION = 1

_PACKAGES = (
    "aftertaste",
    "torch",
    "transformers",
    "tokenizers",
    "numpy",
    "scikit-learn",
    "tree-sitter",
)


def run_record(command: str, **details: Any) -> dict[str, Any]:
    return {
        "format_version": RECORD_VERSION,
        "command": command,
        "finished": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **details,
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
