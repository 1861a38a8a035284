"""The parts that read a file's hidden states as a whole: their means, and how they move."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aftertaste.detectors.features import feature_set, plain_mean
from aftertaste.detectors.parts import Part, logistic_regression
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData
from aftertaste.stats.linear import Linear, moments, ridge
from aftertaste.stats.metrics import auc
from aftertaste.tracing import LayerStates, Trace, layer_statistic

if TYPE_CHECKING:
    from torch import Tensor

COMPONENTS_IN_ALL = 2304
_ROWS_FOR_COMPONENTS = 16_384
_ROWS_AT_ONCE = 4096
_NEIGHBOURS = 3


@storable("joined_probe")
@dataclass(frozen=True)
class JoinedProbe:
    """One linear model over several layers' mean states."""

    tables_used: list[int]
    probes: list[Linear]

    def margins(self, *tables: np.ndarray) -> np.ndarray:
        return np.sum([p.margins(t) for p, t in zip(self.probes, tables, strict=True)], axis=0)


def _joined_probe(data: TrainingData) -> tuple[JoinedProbe, np.ndarray]:
    """Ridge on the layers' principal components: of all, or of three neighbours if that is better.

    With few labels, the layers that say little only add noise.
    """
    count = len(data.features)
    joined, projections = None, []
    for place, table in enumerate(data.tables()):
        width = min(COMPONENTS_IN_ALL // count, *table.shape)
        if joined is None:
            joined = np.empty((len(table), count, width), np.float32)
        projections.append(_principal_components(table, joined[:, place], data))
        del table  # Before the next layer is read.
    assert joined is not None
    choices = [slice(0, count)]
    if count > _NEIGHBOURS:
        starts = sorted({*range(0, count - _NEIGHBOURS, 2), count - _NEIGHBOURS})
        choices += [slice(start, start + _NEIGHBOURS) for start in starts]
    fits = [ridge(joined[:, c].reshape(len(joined), -1), data.labels, data.folds) for c in choices]
    best = int(np.argmax([auc(margins, data.labels) for _, margins in fits]))
    used, (linear, margins) = list(range(count))[choices[best]], fits[best]
    probes = []
    for place, weights in zip(used, np.split(linear.weights, len(used)), strict=True):
        centre, axes = projections[place]
        on_states = axes @ weights
        probes.append(Linear(on_states, float(linear.bias / len(used) - centre @ on_states)))
    return JoinedProbe(used, probes), margins


def _principal_components(
    table: np.ndarray, out: np.ndarray, data: TrainingData
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `out` with the standardised table's leading components; return their centre and axes."""
    import torch

    def tensor(array: np.ndarray) -> "Tensor":
        return torch.from_numpy(array).to(data.device).float()

    sample = table[np.random.default_rng(data.seed).permutation(len(table))[:_ROWS_FOR_COMPONENTS]]
    centre, scale = (tensor(each) for each in moments(sample))
    standard = (tensor(sample) - centre) / scale
    axes = (
        torch.linalg.eigh(standard.T @ standard).eigenvectors[:, -out.shape[1] :] / scale[:, None]
    )
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        out[rows] = ((tensor(table[rows]) - centre) @ axes).cpu().numpy()
    return centre.cpu().numpy(), axes.cpu().numpy()


@layer_statistic
def dynamics(states: LayerStates) -> "Tensor":
    """How far a block moves a state, the cosine of that move, the new size; then their squares."""
    import torch

    before, after = states.before, states.after
    size = after.norm(dim=1)
    cosine = (after * before).sum(1) / (size * before.norm(dim=1)).clamp(min=1e-12)
    values = torch.stack([(after - before).norm(dim=1), cosine, size], 1)
    return torch.cat([values, values**2], 1)


@feature_set("dynamics/1", needs=[dynamics], head=False, per_layer=True)
def layer_dynamics(trace: Trace, layer: int) -> np.ndarray:
    """The mean and deviation over tokens of a block's three `dynamics`, as in memTrace."""
    means, squares = np.split(trace.statistic(dynamics, layer), 2)
    return np.concatenate([means, np.sqrt((squares - means**2).clip(min=0))])


PROBES = Part("probes", [plain_mean], _joined_probe)
DYNAMICS = Part("dynamics", [layer_dynamics], logistic_regression, layers=range)
