"""Deriving each token's syntax class and SERSEM weight from those of its characters."""

import numpy as np

from aftertaste.syntax.parsing import find_spans
from aftertaste.syntax.spans import Kind
from aftertaste.syntax.weights import BOILERPLATE, character_weights

LOOKAHEAD = 2000
"""The number of characters parsed past the last token, so that an open construct can close."""

# Higher code points are clipped to the last entry, which is not whitespace.
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])


def mark_tokens(
    content: str, language: str | None, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each token's `Kind` (uint8) and SERSEM weight (float32), given its character offsets.

    A token has the kind of its first character that isn't whitespace. Whitespace inside a string or
    a comment counts as string or comment. A special token, whose span is empty, is OTHER with
    weight 0.1.
    """
    starts, ends = np.asarray(offsets, np.int64).reshape(-1, 2).clip(0, len(content)).T
    token_kinds = np.full(len(starts), Kind.OTHER, np.uint8)
    token_weights = np.full(len(starts), BOILERPLATE, np.float32)
    if not ends.any():
        return token_kinds, token_weights

    text, language = content[: ends.max() + LOOKAHEAD], (language or "").lower()
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    spans = find_spans(text, language)
    kinds = spans.kinds(len(text))
    kinds[_IS_SPACE.take(codes, mode="clip") & (kinds < Kind.STRING)] = Kind.WHITESPACE
    weights = character_weights(text, language, spans, kinds)

    # A tokenizer that trims its offsets gives a token of spaces an empty span, after the spaces.
    trimmed = (starts == ends) & (starts > 0) & (codes[ends - 1] == ord(" "))
    starts = np.where(trimmed, starts - 1, starts)
    non_empty = starts < ends
    starts, ends = starts[non_empty], ends[non_empty]
    if non_empty.any():
        non_space = np.append(np.flatnonzero(kinds != Kind.WHITESPACE), len(text))
        token_kinds[non_empty] = kinds[
            np.minimum(non_space[np.searchsorted(non_space, starts)], ends - 1)
        ]
        edges = np.column_stack([starts, ends]).ravel()
        token_weights[non_empty] = np.maximum.reduceat(np.append(weights, weights[-1]), edges)[::2]
    return token_kinds, token_weights
