"""Checks on the arguments of public functions."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import ParamSpec, SupportsFloat, TypeVar

from aftertaste._util.errors import AftertasteError

Params = ParamSpec("Params")
Result = TypeVar("Result")


def check_number(name: str, value: object, *, optional: bool = False) -> None:
    """Raise an `AftertasteError` unless `value` is a number, or is None and `optional` is set.

    NumPy and PyTorch values count as numbers.
    """
    # NumPy's strings support `float`, so they have to be excluded by name.
    is_number = isinstance(value, SupportsFloat) and not isinstance(value, str | bytes)
    if is_number or (optional and value is None):
        return
    shown = " ".join(reprlib.repr(value).split())
    raise AftertasteError(
        f"`{name}` must be a number, not {shown} ({type(value).__name__}). "
        "Pass an int or a float, without quotes."
    )


def check_numbers(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Decorate a function so that `check_number` runs on each of its numeric arguments.

    A parameter is numeric if it is annotated `int`, `float`, `int | None` or `float | None`.
    """
    parameters = inspect.signature(function).parameters
    positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = {name for name, p in parameters.items() if p.annotation in (int, float)}
    optional = {n for n, p in parameters.items() if p.annotation in (int | None, float | None)}

    @functools.wraps(function)
    def checked(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        for name, value in (*zip(positional, args, strict=False), *kwargs.items()):
            if name in required or name in optional:
                check_number(name, value, optional=name in optional)
        return function(*args, **kwargs)

    return checked
