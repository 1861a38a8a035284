"""Support for users' own code: loading a Python file, and hashing a function to detect edits."""

import hashlib
import runpy
from collections.abc import Callable
from functools import partial
from traceback import extract_tb
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste._util.outputs import user_path

_PLAIN_TYPES = (str, bytes, int, float, type(None))


class Plugin:
    """The base class of what `--attacks` may name other than an attack, namely a detector part."""

    name: str


def load_file(path: str) -> dict[str, Any]:
    """Run a Python file, and return the names that it defines."""
    file = user_path(path)
    if not file.is_file():
        raise AftertasteError(f"There is no file {path}. Check the path.")
    try:
        return runpy.run_path(str(file), run_name=f"aftertaste_plugin_{file.stem}")
    except AftertasteError:
        raise
    except Exception as error:
        raise plugin_failure(path, error) from error


def plugin_failure(path: str, error: Exception) -> AftertasteError:
    """Return a one-line error for an exception in a user's file, with its line number."""
    file = str(user_path(path))
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    place = f"{path}, line {lines[-1]}," if lines else path
    return AftertasteError(
        f"{place} raised {type(error).__name__}: {first_line(error)}. Fix it and run again."
    )


def is_built_in(function: Callable[..., Any]) -> bool:
    """Return whether the function is defined in Aftertaste, rather than by a user."""
    return (getattr(function, "__module__", None) or "").startswith("aftertaste.")


def code_digest(function: Callable[..., Any]) -> str:
    """Return a hash of a function's code, and of the constants and helpers of its module it uses.

    Comments and formatting don't affect it. Neither do other modules, nor objects other than plain
    values, arrays, containers and functions.
    """
    module, visited = getattr(function, "__module__", None), set()

    def describe(value: Any) -> Any:
        if isinstance(value, _PLAIN_TYPES):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, tuple | list):
            return [describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item)) for item in value)
        if isinstance(value, dict):
            return describe(list(value.items()))
        if isinstance(value, partial):
            return describe([value.func, value.args, value.keywords])
        if isinstance(value, CodeType):
            return describe([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, FunctionType) and value.__module__ == module and value not in visited:
            visited.add(value)
            read = [value.__globals__.get(name) for name in _referenced_names(value.__code__)]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return describe([value.__code__, value.__defaults__, value.__kwdefaults__, cells, read])
        return type(value).__name__

    return hashlib.sha256(repr(describe(function)).encode()).hexdigest()[:12]


def _referenced_names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _referenced_names(each))]
