"""The built-in attacks, and the tools for writing your own.

A higher score always means that the file is more likely to be a member of the training data. Each
built-in attack is an attribute of this package, as in `aftertaste.attacks.min_k(trace)`.
"""

from typing import TYPE_CHECKING

from aftertaste.attacks.base import Attack, Between, Cost, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.selection import (
    AttackChoice,
    built_in,
    default_attacks,
    default_formula,
    select,
    select_one,
    select_with_plugins,
)
from aftertaste.tracing import Trace
from aftertaste.tracing.label_free import token_evidence

__all__ = [
    "Attack",
    "AttackChoice",
    "Between",
    "Context",
    "Cost",
    "attack",
    "built_in",
    "default_attacks",
    "default_formula",
    "label_free",
    "passes",
    "select",
    "select_one",
    "select_with_plugins",
    "token_evidence",
]

globals().update({each.function.__name__: each for each in built_in().values()})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Attack: ...


def label_free(trace: Trace) -> float:
    """Return the default `membership_score` of a trace, which needs no labels.

    A later release may change the default formula. Each formula stays available by its name.
    """
    return float(default_formula()(trace))
