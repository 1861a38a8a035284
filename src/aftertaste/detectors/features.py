"""Feature sets: named ways to turn a file's trace into numbers for a detector.

A stored detector holds weights for these numbers and names their set, so a set never changes. A
better one gets the next number, as `evidence/2` would, and the old one stays for old detectors.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aftertaste.attacks import Attack, Context
from aftertaste.stats.text import text_features
from aftertaste.tracing import NOTHING, Needs, Statistic, Trace, Traced

FEATURE_SETS: dict[str, "FeatureSet"] = {}
"""Every set that has been declared, for stored detectors to find theirs."""


@dataclass(frozen=True)
class FeatureSet:
    """A function from a trace, or from a trace and a layer, to a row of numbers."""

    name: str
    function: Callable[..., Any]
    asks: Needs = NOTHING
    per_layer: bool = False
    layer: int | None = None

    def at(self, layer: int) -> "FeatureSet":
        return replace(self, layer=layer)

    @property
    def needs(self) -> Needs:
        """A per-layer set asks for its statistics at its layer, or else for its pooled states."""
        if self.layer is None:
            return self.asks
        statistics = tuple(each.at([self.layer]) for each in self.asks.statistics)
        return Needs(() if statistics else (self.layer,), self.asks.head, statistics)

    def table(self, rows: Sequence[Traced], context: Context | None) -> Any:
        layer = () if self.layer is None else (self.layer,)
        table = np.array([self.function(row.trace, *layer) for row in rows])
        return table[:, None] if table.ndim == 1 and table.dtype != object else table


class _TextFeatures(FeatureSet):
    """It reads the whole file, and no trace."""

    def table(self, rows: Sequence[Traced], context: Context | None) -> Any:
        return self.function(row.file.content for row in rows)


class AttackFeature(FeatureSet):
    """An attack's score, as a column."""

    function: Attack

    @classmethod
    def of(cls, name: str, attack: Attack) -> "AttackFeature":
        return cls(name, attack, attack.needs)

    def table(self, rows: Sequence[Traced], context: Context | None) -> Any:
        return self.function.scores([row.trace for row in rows if row.trace], context)[:, None]


def feature_set(
    name: str,
    *,
    needs: Iterable[Needs | Statistic] = (),
    head: bool = True,
    per_layer: bool = False,
) -> Callable[[Callable[..., Any]], FeatureSet]:
    """Declare a feature set. With `head` False, it reads none of the standard statistics."""

    def declare(function: Callable[..., Any]) -> FeatureSet:
        asks = Needs.of([Needs(head=head), *needs])
        FEATURE_SETS[name] = FeatureSet(name, function, asks, per_layer)
        return FEATURE_SETS[name]

    return declare


TEXT = FEATURE_SETS["text/1"] = _TextFeatures("text/1", text_features)


@feature_set("plain_mean/1", head=False, per_layer=True)
def plain_mean(trace: Trace, layer: int) -> np.ndarray:
    return trace.pooled[layer][0]


@feature_set("weighted_mean/1", head=False, per_layer=True)
def weighted_mean(trace: Trace, layer: int) -> np.ndarray:
    return trace.pooled[layer][1]


@feature_set("both_means/1", head=False, per_layer=True)
def both_means(trace: Trace, layer: int) -> np.ndarray:
    return trace.pooled[layer].ravel()
