"""Calling the feature functions, learners and classifiers that users write."""

import inspect
from collections.abc import Callable
from typing import Any

from aftertaste._util.errors import AftertasteError
from aftertaste._util.plugins import is_built_in, plugin_failure


def check_signature(function: Callable[..., Any], what: str, *arguments: str) -> None:
    """Raise a one-line error unless `function` can be called with these positional arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise AftertasteError(
            f"{what} must take ({', '.join(arguments)}), and can't: {error}. Fix its signature."
        ) from None


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`. If a user wrote it, an exception becomes one line with its file and line."""
    try:
        return function(*arguments)
    except Exception as error:
        code = getattr(function, "__code__", None)
        if code is None or is_built_in(function) or isinstance(error, AftertasteError):
            raise
        raise plugin_failure(code.co_filename, error) from error
