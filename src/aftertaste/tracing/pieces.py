"""What an engine is asked, and what it answers."""

from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]
Outcome = Arrays | str
"""What a window gave, or why it gave nothing."""


@dataclass(frozen=True)
class Piece:
    """A window, ready for the model. Its last `scored` tokens count."""

    ids: np.ndarray
    scored: int
    pooling: np.ndarray | None = None
    """Two rows of weights over the scored tokens, for the plain and the weighted mean."""


@dataclass(frozen=True)
class Wanted:
    """What a pass is to give. Without the head, it stops after the last of `layers`."""

    layers: tuple[int, ...] = ()
    head: bool = True
