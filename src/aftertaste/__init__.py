"""Membership inference on code models: was this model trained on this file?

Each command is a function of this package. Names are imported on first use, so that importing the
package, asking for help or evaluating a table doesn't import PyTorch. They are listed in
`__init__.pyi`, as in Scientific Python's SPEC 1. To export a new name, add its import there.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0"

_MODULE_OF = {
    alias.name: node.module
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_MODULE_OF.keys() - {"attacks"})


def __getattr__(name: str) -> Any:
    if name == "attacks":
        return import_module("aftertaste.attacks")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'aftertaste' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(_MODULE_OF)
