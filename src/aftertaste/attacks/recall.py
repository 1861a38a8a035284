"""ReCaLL: how a prefix of known files changes a file's likelihood."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated

import numpy as np

from aftertaste.attacks.context import Context
from aftertaste.attacks.record import Between, attack, passes
from aftertaste.errors import AftertasteError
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
    """Mean log-probability after unseen text, over the same without: members suffer more."""
    prefix = context.once(("prefix", shots, tokens), lambda: prefix_of(context, shots, tokens))
    return relative_likelihood(traces, context, prefix)


def relative_likelihood(
    traces: Sequence[Trace], context: Context, prefix: np.ndarray
) -> np.ndarray:
    """Mean ℓ after `prefix` over mean ℓ alone, for the tokens that fit into one window with it."""
    special = context.leading_tokens
    parts = [trace.sequence[: context.window - len(prefix) + special] for trace in traces]
    joined = (np.concatenate([prefix, part[special:]]) for part in parts)
    after = context.log_probs(joined, last=[len(part) - 1 for part in parts])
    pairs = zip(traces, after, strict=True)
    return np.array([a.mean() / min(trace.log_prob[: len(a)].mean(), -1e-6) for trace, a in pairs])


def prefix_of(context: Context, shots: int, tokens: int) -> np.ndarray:
    """The openings of a few non-members, in at most half a window."""
    room = min(tokens, context.window // 2)
    if context.recall_prefix is None:
        return context.encode(DEFAULT_PREFIX, room)
    files = list(islice((f for f in context.recall_prefix if not f.problem and not f.label), shots))
    if not files:
        raise AftertasteError("--recall-prefix holds no non-member. Give files that are unseen.")
    first, *rest = (context.encode(file.content, max(room // len(files), 1)) for file in files)
    return np.concatenate([first, *(part[context.leading_tokens :] for part in rest)])
