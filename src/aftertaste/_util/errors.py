"""The error and the warning that users see."""

import logging
import warnings

NOTICES = logging.Logger("aftertaste.notices")
"""Every notice, whatever the warning filters say. It has no parent, so none is shown twice."""
NOTICES.addHandler(logging.NullHandler())


class AftertasteError(Exception):
    """A failure that the user can mend. The message is one line: the cause, then the remedy."""


class UnknownKeyword(AftertasteError, TypeError):
    """A keyword that a function doesn't take. It is a `TypeError` too, as Python's own would be."""


class Notice(UserWarning):
    """Something that the user should know, although the run goes on."""


def notice(message: str) -> None:
    NOTICES.warning("%s", message)
    warnings.warn(message, Notice, stacklevel=2)


def notice_unused(reason: str, **flags: object) -> None:
    """Name those of `flags` that were given a value, which `reason` leaves without effect."""
    if given := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]:
        notice(f"Ignored {', '.join(given)}: {reason}.")


def first_line(error: BaseException) -> str:
    """The gist of another library's exception, to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ")[:300] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception type for this; MPS and the CPU say it in words."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
