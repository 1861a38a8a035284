"""Con-ReCall, which contrasts a prefix of non-members with a prefix of members."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.recall import Count, build_prefix, relative_likelihood
from aftertaste.tracing import Trace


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
