"""ReCaLL and Con-ReCall, which measure how a prefix of known files changes a file's likelihood."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.resources import known_files
from aftertaste.attacks.tokens import loss_ratio
from aftertaste.tracing import Trace

Count = Annotated[int, Between(0)]

# Written for this project, so that no earlier model has seen it.
DEFAULT_PREFIX = '''\
def steep_minutes(leaf: str, kettle_celsius: float) -> float:
    """Oolong forgives a cool kettle; sencha forgives nothing."""
    patience = {"oolong": 4.5, "sencha": 1.25, "puerh": 0.75}[leaf]
    return round(patience * 91 / max(kettle_celsius, 58), 2)

// tideWindow says for how long the causeway stays dry after the ebb.
func tideWindow(ebb time.Time, swellCm int) (time.Time, error) {
\tif swellCm > 173 {
\t\treturn ebb, errors.New("causeway is awash all day")
\t}
\treturn ebb.Add(time.Duration(211-swellCm) * time.Minute), nil
}

fn loom_threads(ends_per_cm: u32, selvedge: u32) -> u32 {
    (ends_per_cm * 47 + 2 * selvedge).next_multiple_of(6)
}

'''


@attack(
    cost=lambda tokens: passes(2, prefix_tokens=tokens),
    needs=["recall_prefix"],
    cites="Xie et al., arXiv 2406.15968",
)
def recall(
    traces: Sequence[Trace], context: Context, *, shots: Count = 4, tokens: Count = 256
) -> np.ndarray:
    """Return the file's loss after a prefix of non-members, divided by its loss alone.

    Such a prefix lowers a member's likelihood more than a non-member's.
    """
    prefix = build_prefix(context, shots, tokens)
    return relative_likelihood(traces, context, prefix, context.window - len(prefix))


@attack(
    cost=lambda tokens: passes(3, prefix_tokens=2 * tokens),
    needs=["recall_prefix"],
    cites="Wang et al., arXiv 2409.03363",
)
def con_recall(
    traces: Sequence[Trace],
    context: Context,
    *,
    gamma: Annotated[float, Between(0)] = 0.5,
    shots: Count = 4,
    tokens: Count = 256,
) -> np.ndarray:
    """Return the ReCaLL score minus `gamma` times the same score with a prefix of members.

    A file's likelihood drops more after a prefix of the other class.
    """
    seen, unseen = (build_prefix(context, shots, tokens, members=kind) for kind in (True, False))
    max_tokens = context.window - max(len(seen), len(unseen))
    after_seen, after_unseen = (
        relative_likelihood(traces, context, prefix, max_tokens) for prefix in (seen, unseen)
    )
    return after_unseen - gamma * after_seen


def relative_likelihood(
    traces: Sequence[Trace], context: Context, prefix: np.ndarray, max_tokens: int
) -> np.ndarray:
    """Return each file's loss after `prefix` divided by its loss alone.

    Both are computed over the same tokens, the file's first `max_tokens`.
    """
    special = context.leading_tokens
    parts = [trace.sequence[: special + max_tokens] for trace in traces]
    joined = (np.concatenate([prefix, part[special:]]) for part in parts)
    after = context.log_probs(joined, last=[len(part) - 1 for part in parts])
    pairs = zip(traces, after, strict=True)
    return np.array([loss_ratio(a.mean(), trace.log_prob[: len(a)].mean()) for trace, a in pairs])


def build_prefix(context: Context, shots: int, tokens: int, *, members: bool = False) -> np.ndarray:
    """Return a prefix of up to `tokens` token ids, made of the starts of `shots` known files.

    It takes at most half a window. Without `--recall-prefix`, the non-member is a built-in text.
    """
    max_tokens = min(tokens, context.window // 2)

    def make() -> np.ndarray:
        if context.recall_prefix is None and not members:
            return context.encode(DEFAULT_PREFIX, max_tokens)
        files = known_files(context, min(shots, max_tokens), members=members)
        first, *rest = (context.encode(file.content, max_tokens // len(files)) for file in files)
        return np.concatenate([first, *(part[context.leading_tokens :] for part in rest)])

    return context.once(("prefix", shots, max_tokens, members), make)
