"""Aftertaste's label-free score, which needs one forward pass and is the same for every model.

`tracing/label_free.py` has the arithmetic and explains it. Run records name this formula and stored
detectors hold weights for its terms, so it never changes. A better formula gets the next number,
and becomes `DEFAULT_FORMULA`.
"""

import numpy as np

from aftertaste.attacks.base import attack
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import (
    ends_new_ngram,
    label_free_score,
    repeated_exposure_term,
    single_exposure_term,
    token_weights,
)

DEFAULT_FORMULA = "label_free/1"
"""The attack that gives `membership_score` when there is no detector."""


@attack(name="label_free/1", cites="Aftertaste")
def label_free_1(trace: Trace) -> float:
    """Score a file by how far its NLL is below the model's entropy and its NLL without context."""
    return label_free_score(trace)


def label_free_terms(trace: Trace) -> np.ndarray:
    """Return the terms of the score as three features, so that `fit` can learn their weights.

    The third is the first without the extra weight on rare tokens, which doesn't help every model.
    """
    is_new = ends_new_ngram(trace.sequence, 3)
    return np.array(
        [
            single_exposure_term(trace, is_new * token_weights(trace)),
            repeated_exposure_term(trace, is_new),
            single_exposure_term(trace, is_new * trace.distance),
        ]
    )
