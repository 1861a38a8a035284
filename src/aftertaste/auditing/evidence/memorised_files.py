"""Describing a memorised file: how much of it the model knows, which lines, and an example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aftertaste.auditing.evidence.verbatim import Passage, TokenEvidence
from aftertaste.tracing import Tracer

_PROMPT_LINES, _MAX_PROMPT_CHARACTERS, _MAX_EXAMPLE_TOKENS = 3, 300, 250


def _memorised_share(evidence: TokenEvidence, passages: Sequence[Passage]) -> float:
    """Return the share of the file's own tokens, of those that were read, that lie in passages."""
    inside = sum(evidence.is_own[start:stop].sum() for start, stop, _ in passages)
    return float(inside / evidence.is_own.sum())


def describe_file(
    name: str, evidence: TokenEvidence, passages: Sequence[Passage], tracer: Tracer | None
) -> dict[str, Any]:
    """Return a file's entry under `memorised` in `summary.json`.

    - `share`: the fraction of the file that is memorised.
    - `lines`: the first and last line number of each passage.
    - `predicted`: the model's top-1 accuracy on the passages' tokens.
    - `example`: what the model writes, or None without a `tracer`.
    """
    lines = evidence.lines + 1
    predicted = np.concatenate([evidence.is_predicted[start:stop] for start, stop, _ in passages])
    return {
        "sample_id": name,
        "share": _memorised_share(evidence, passages),
        "lines": [[int(lines[start]), int(lines[stop - 1])] for start, stop, _ in passages],
        "predicted": float(predicted.mean()),
        "example": _example(evidence, passages, tracer) if tracer else None,
    }


def _example(
    evidence: TokenEvidence, passages: Sequence[Passage], tracer: Tracer
) -> dict[str, Any]:
    """Return what the model writes, by greedy decoding, when it is given the start of the file.

    While its top predictions match the file, greedy decoding has the same context as the forward
    pass had. So the pass already shows what it writes, up to and including its first wrong token.

    - `prompt_characters`, `line`: the prompt's length, and the line on which it ends.
    - `prompt_end`: the last lines of the prompt.
    - `text`, `tokens`: the continuation on which the file and the model agree, and its length.
    - `file_next`, `model_next`: the next token of each if they then differ, and otherwise "".
    """
    start, stop = _strongest_correct_run(evidence, passages)
    text, offsets = evidence.text, evidence.offsets

    def end_of(index: int) -> int:
        """Return where a token ends, with any trailing spaces that its offsets leave out."""
        end, piece = int(offsets[index, 1]), tracer.encoder.decode([int(evidence.ids[index])])
        with_spaces = end + len(piece) - len(piece.rstrip(" "))
        is_trimmed = not text.endswith(piece, 0, end) and text.endswith(piece, 0, with_spaces)
        return with_spaces if is_trimmed else end

    first, last = end_of(start - 1) if start else int(offsets[0, 0]), end_of(stop - 1)
    prompt = text[max(first - _MAX_PROMPT_CHARACTERS, 0) : first]
    file_next = model_next = ""
    if stop < len(offsets) and not evidence.is_predicted[stop]:
        file_next = text[last : end_of(stop)]
        model_next = tracer.encoder.decode([int(evidence.top_ids[stop])])
    return {
        "prompt_characters": first,
        "line": text.count("\n", 0, first) + 1,
        "prompt_end": "\n".join(prompt.split("\n")[-_PROMPT_LINES:]),
        "tokens": stop - start,
        "text": text[first:last],
        "file_next": file_next,
        "model_next": model_next,
    }


def _strongest_correct_run(evidence: TokenEvidence, passages: Sequence[Passage]) -> tuple[int, int]:
    """Return the consecutive, correctly predicted tokens of a passage that give most evidence."""
    runs = []
    for start, stop, _ in passages:
        mistakes = start + np.flatnonzero(~evidence.is_predicted[start:stop])
        for first, end in zip([start, *(mistakes + 1)], [*mistakes, stop], strict=True):
            runs.append((int(first), int(min(end, first + _MAX_EXAMPLE_TOKENS))))
    return max(runs, key=lambda run: evidence.log_ratios[run[0] : run[1]].sum())
