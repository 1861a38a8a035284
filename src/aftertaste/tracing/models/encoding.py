"""Text to token ids and character offsets, for any tokenizer."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUND_TRIP_SAMPLE = "def f():\n    return 1\n\tx  = 'é'\n"

# Tokens near the end of a piece of text may change once the text after it is known.
_UNSETTLED_TOKENS = 32
_MOST_CHARACTERS_PER_TOKEN = 256


@dataclass(frozen=True)
class Encoded:
    """The tokens of a text, or of as much of it as was asked for."""

    ids: np.ndarray
    """Every token, the tokenizer's own special ones included."""
    offsets: np.ndarray
    """Each token's start and end, in characters. No character between tokens is left out."""
    characters: int
    """How much of the text the tokens cover."""


class Encoder:
    """Tokenizes as `tokenizer(text, truncation=True)` does, except that text is never a command:
    `<|endoftext|>` inside a string is spelled out like any other characters.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.has_offsets = bool(getattr(tokenizer, "is_fast", False))
        bare, dressed = self._split("x = 1")[0], list(tokenizer("x = 1")["input_ids"])
        start = next((i for i in range(len(dressed)) if dressed[i : i + len(bare)] == bare), None)
        self.prefix: list[int] = [] if start is None else dressed[:start]
        self.suffix: list[int] = [] if start is None else dressed[start + len(bare) :]

    def encode(self, text: str, max_tokens: int) -> Encoded:
        """Only as much text is tokenized as `max_tokens` needs, however long the file is."""
        room = max(max_tokens - len(self.prefix) - len(self.suffix), 0)
        wanted = room + _UNSETTLED_TOKENS
        reach = 5 * wanted
        while True:
            ids, offsets = self._split(text[:reach])
            if len(ids) >= wanted or reach >= min(len(text), wanted * _MOST_CHARACTERS_PER_TOKEN):
                break
            reach *= 2
        spans = np.array(offsets[:room], dtype=np.int32).reshape(-1, 2)
        spans[:, 1] = np.maximum.accumulate(spans[:, 1])
        # Some tokenizers trim whitespace from their offsets; give it back to the token after it.
        spans[:, 0] = np.minimum(spans[:, 0], np.append(0, spans[:-1, 1])[: len(spans)])
        whole = len(ids) <= room and reach >= len(text)
        characters = len(text) if whole else int(spans[:, 1].max(initial=0))
        spans[-1:, 1] = characters
        before = np.zeros((len(self.prefix), 2), dtype=np.int32)
        after = np.full((len(self.suffix), 2), characters, dtype=np.int32)
        return Encoded(
            np.array(self.prefix + ids[:room] + self.suffix, dtype=np.int32),
            np.concatenate([before, spans, after]),
            characters,
        )

    def keeps_whitespace(self) -> bool:
        decoded = self._decode(self._split(ROUND_TRIP_SAMPLE)[0])
        return ROUND_TRIP_SAMPLE.split("'")[0] in decoded

    def digest(self) -> str:
        """Changes with anything that changes the tokens: vocabulary, merges, special tokens."""
        if self.has_offsets:
            rules = json.loads(self.tokenizer.backend_tokenizer.to_str())
            # These two hold the arguments of the latest call.
            rules.pop("truncation", None), rules.pop("padding", None)
        else:
            rules = [type(self.tokenizer).__name__, self.tokenizer.get_vocab()]
        behaviour = [rules, self.prefix, self.suffix, self._split(ROUND_TRIP_SAMPLE)]
        return hashlib.sha256(json.dumps(behaviour, sort_keys=True).encode()).hexdigest()

    def _split(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        result = self.tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            return_offsets_mapping=self.has_offsets,
            verbose=False,
        )
        ids = list(result["input_ids"])
        return ids, result["offset_mapping"] if self.has_offsets else self._aligned(ids, text)

    def _aligned(self, ids: list[int], text: str) -> list[tuple[int, int]]:
        """Offsets for a tokenizer that gives none: each token is sought where the last ended."""
        offsets, cursor = [], 0
        for token in ids:
            piece = self._decode([token])
            if not text.startswith(piece, cursor):
                piece = piece.strip("\ufffd").strip()
            found = text.find(piece, cursor, cursor + len(piece) + 64) if piece else -1
            if found >= 0:
                offsets.append((found, found + len(piece)))
                cursor = found + len(piece)
            else:  # A part of a multi-byte character: the cursor catches up at the next match.
                offsets.append((cursor, min(cursor + 1, len(text))))
                cursor += not text[cursor : cursor + 1].isascii()
        return offsets

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
