"""Simple classifiers that any part may use, and the default learner."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData
from aftertaste.stats.linear import Linear, tuned_logistic


@storable("as_given")
@dataclass(frozen=True)
class Passthrough:
    """Returns its features unchanged, so that the blend weights each column itself."""

    def margins(self, table: np.ndarray) -> np.ndarray:
        return table


@storable("average")
@dataclass(frozen=True)
class Average:
    """An ensemble that averages its members' scores. They share one table, or have one each."""

    members: list[Any]

    def margins(self, *tables: np.ndarray) -> np.ndarray:
        return np.mean([m.margins(t) for m, t in zip(self.members, cycle(tables))], axis=0)


@storable("side_by_side")
@dataclass(frozen=True)
class ImputedLinear:
    """A linear model on concatenated tables, which imputes missing values with the median."""

    medians: np.ndarray
    linear: Linear

    def margins(self, *tables: np.ndarray) -> np.ndarray:
        table = np.hstack(tables)
        return self.linear.margins(np.where(np.isfinite(table), table, self.medians))


def logistic_regression(data: TrainingData) -> tuple[ImputedLinear, np.ndarray]:
    """Fit a logistic regression on all of a part's features. This is the default learner."""
    table = np.hstack(list(data.tables())).astype(float)
    medians = np.ma.median(np.ma.masked_invalid(table), axis=0).filled(0.0)
    table = np.where(np.isfinite(table), table, medians)
    linear, out_of_fold = tuned_logistic(table, data.labels, data.folds)
    return ImputedLinear(medians, linear), out_of_fold


def passthrough(data: TrainingData) -> tuple[Passthrough, np.ndarray]:
    """Learn nothing. This suits features that are already scores, higher for members."""
    return Passthrough(), next(data.tables())
