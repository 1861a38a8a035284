"""The classes that a saved detector may hold. Their names and fields are the stored format."""

from collections.abc import Callable
from typing import TypeVar

from aftertaste.stats.linear import Linear
from aftertaste.stats.text import TextClassifier

T = TypeVar("T", bound=type)

STORABLE: dict[str, type] = {"linear": Linear, "text_classifier": TextClassifier}


def storable(name: str) -> Callable[[T], T]:
    """Let a dataclass be saved under `name`.

    Its fields may be arrays, numbers, text, other such classes, and lists of any of these.
    """

    def register(cls: T) -> T:
        STORABLE[name] = cls
        cls.stored_as = name  # type: ignore[attr-defined]
        return cls

    return register
