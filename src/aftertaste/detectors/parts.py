"""The parts of the fitted detector. Each is a record: feature sets, and a learner for them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, overload

import numpy as np

from aftertaste.attacks import Attack
from aftertaste.detectors.detector import Classifier
from aftertaste.detectors.evidence import Rarity, evidence, first_uses, terms
from aftertaste.detectors.features import (
    TEXT,
    AttackFeature,
    FeatureSet,
    feature_set,
    plain_mean,
    weighted_mean,
)
from aftertaste.detectors.network import fit_network
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import FOLDS, TrainingData
from aftertaste.plugins import Plugin
from aftertaste.stats.linear import Linear, ridge, tuned_logistic
from aftertaste.stats.text import fit_text
from aftertaste.tracing import Needs, Statistic

FEWEST_ROWS_FOR_A_NETWORK = 4000

Learner = Callable[[TrainingData], tuple[Classifier | Any, np.ndarray] | None]
"""It returns a storable classifier and each row's out-of-fold margin, or None to stand aside."""


def probed_layers(depth: int) -> list[int]:
    """Three of the first `depth` blocks: neighbours say nearly the same, and each takes disk."""
    return sorted({depth // 3, 2 * depth // 3, depth - 1})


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


@storable("with_rarity")
@dataclass(frozen=True)
class WithRarity:
    """A classifier of the token-level evidence, with that of rare tokens added to it."""

    rarity: Rarity
    classifier: Any

    def margins(self, table: np.ndarray, uses: np.ndarray) -> np.ndarray:
        return self.classifier.margins(np.hstack([table, [self.rarity.evidence(u) for u in uses]]))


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


def _as_given(data: TrainingData) -> tuple[AsGiven, np.ndarray]:
    return AsGiven(), next(data.tables())


def _with_rarity(data: TrainingData) -> tuple[Rarity, np.ndarray]:
    table, uses = data.tables()
    rarity = Rarity.counted(uses)
    return rarity, np.hstack([table, [rarity.evidence(row, was_counted=True) for row in uses]])


def _linear_evidence(data: TrainingData) -> tuple[WithRarity, np.ndarray]:
    rarity, table = _with_rarity(data)
    linear, margins = tuned_logistic(table, data.labels, data.folds)
    return WithRarity(rarity, linear), margins


def _networks(data: TrainingData) -> tuple[WithRarity, np.ndarray] | None:
    """One for each fold, stopped on the next fold. New rows get their average."""
    labels, folds = data.labels, data.folds
    if len(labels) < FEWEST_ROWS_FOR_A_NETWORK:
        return None
    rarity, table = _with_rarity(data)
    networks, margins = [], np.zeros(len(labels))
    for fold in range(FOLDS):
        held, stopping = folds == fold, folds == (fold + 1) % FOLDS
        rows = np.flatnonzero(~held & ~stopping), np.flatnonzero(stopping)
        networks.append(fit_network(table, labels, *rows, data.seed + fold))
        margins[held] = networks[-1].margins(table[held])
    return WithRarity(rarity, Average(networks)), margins


def _probes(data: TrainingData) -> tuple[Average, np.ndarray]:
    fitted = [ridge(table, data.labels, data.folds) for table in data.tables()]
    return Average([probe for probe, _ in fitted]), np.mean([m for _, m in fitted], axis=0)


def _text(data: TrainingData) -> tuple[Any, np.ndarray]:
    return fit_text(next(data.tables()), data.labels, data.folds)


MODEL_PARTS = (
    Part("label_free", [terms], _as_given, always=True),
    Part("evidence", [evidence, first_uses], _linear_evidence, always=True),
    Part("networks", [evidence, first_uses], _networks),
    Part("probes", [plain_mean, weighted_mean], _probes),
)
"""In the order in which they are tried."""
TEXT_PART = Part("text", [TEXT], _text, always=True)
