"""The record of a detector's part, and the classifiers and learners that any part may use."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, overload

import numpy as np

from aftertaste._util.plugins import Plugin
from aftertaste.attacks import Attack
from aftertaste.detectors.features import (
    TEXT,
    AttackFeature,
    FeatureSet,
    feature_set,
)
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData
from aftertaste.stats.linear import Linear, tuned_logistic
from aftertaste.stats.text import fit_text
from aftertaste.tracing import Needs, Statistic

Learner = Callable[[TrainingData], tuple[Any, np.ndarray]]
"""It returns a storable classifier, and each row's margin from one that never saw its fold.

The classifier's `margins` takes a table for each of the part's feature sets. One that reads only
some of them lists their places as `tables_used`, and is given those.
"""
MOST_PROBED_LAYERS = 9


def probed_layers(depth: int) -> list[int]:
    """Evenly spaced blocks among the first `depth`: neighbours say nearly the same."""
    return np.unique(np.linspace(0, depth - 1, MOST_PROBED_LAYERS).round().astype(int)).tolist()


@dataclass(frozen=True)
class Part(Plugin):
    """One view of a file in the fitted detector. See `part` for the short way to declare one."""

    name: str
    features: Sequence[FeatureSet]
    learner: Learner
    always: bool = False
    """Otherwise it is kept only if the whole interval of the AUC that it adds lies above 0."""
    layers: Callable[[int], Iterable[int]] = probed_layers
    """The blocks that its per-layer feature sets read, given how many the pass may run."""
    rows: range = range(sys.maxsize)
    """The numbers of labelled rows that it is worth trying with."""

    def feature_sets(self, layers: Iterable[int]) -> list[FeatureSet]:
        """Its sets, those that are per layer once for each of `layers`."""
        by_layer = [each.at(layer) for layer in layers for each in self.features if each.per_layer]
        return [each for each in self.features if not each.per_layer] + by_layer


@storable("as_given")
@dataclass(frozen=True)
class AsGiven:
    """Columns that already mean member when high, for the blend to weigh one by one."""

    def margins(self, table: np.ndarray) -> np.ndarray:
        return table


@storable("average")
@dataclass(frozen=True)
class Average:
    """The mean margin of several classifiers. They have a table each, or share one."""

    members: list[Any]

    def margins(self, *tables: np.ndarray) -> np.ndarray:
        return np.mean([m.margins(t) for m, t in zip(self.members, cycle(tables))], axis=0)


@storable("side_by_side")
@dataclass(frozen=True)
class SideBySide:
    """A linear model on tables that are joined. A missing number counts as the usual one."""

    medians: np.ndarray
    linear: Linear

    def margins(self, *tables: np.ndarray) -> np.ndarray:
        table = np.hstack(tables)
        return self.linear.margins(np.where(np.isfinite(table), table, self.medians))


def logistic_regression(data: TrainingData) -> tuple[SideBySide, np.ndarray]:
    """The learner of a part that names none."""
    table = np.hstack(list(data.tables())).astype(float)
    medians = np.ma.median(np.ma.masked_invalid(table), axis=0).filled(0.0)
    table = np.where(np.isfinite(table), table, medians)
    linear, margins = tuned_logistic(table, data.labels, data.folds)
    return SideBySide(medians, linear), margins


@overload
def part(function: Callable[..., Any], /) -> Part: ...
@overload
def part(
    *,
    needs: Iterable[Needs | Statistic] = ...,
    head: bool = ...,
    per_layer: bool = ...,
    learner: Learner = ...,
    always: bool = ...,
) -> Callable[[Callable[..., Any]], Part]: ...
def part(
    function: Callable[..., Any] | None = None,
    /,
    *,
    learner: Learner = logistic_regression,
    always: bool = False,
    **reads: Any,
) -> Any:
    """Declare a part from one function of a trace, which gives a row of numbers.

    `needs`, `head` and `per_layer` say what it reads, as for a feature set.
    """

    def declare(function: Callable[..., Any]) -> Part:
        features = feature_set(function.__name__, **reads)(function)
        return Part(function.__name__, [features], learner, always)

    return declare if function is None else declare(function)


def attack_part(name: str, attack: Attack) -> Part:
    """An attack's score as a part. The labels decide its sign."""
    return Part(name, [AttackFeature.of(name, attack)], logistic_regression)


def as_given(data: TrainingData) -> tuple[AsGiven, np.ndarray]:
    return AsGiven(), next(data.tables())


def _text(data: TrainingData) -> tuple[Any, np.ndarray]:
    return fit_text(next(data.tables()), data.labels, data.folds)


TEXT_PART = Part("text", [TEXT], _text, always=True)
