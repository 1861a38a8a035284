"""The part `dynamics`: how each layer changes the hidden states, as in memTrace."""

from typing import TYPE_CHECKING

import numpy as np

from aftertaste.detectors.classifiers import logistic_regression
from aftertaste.detectors.features import feature_set
from aftertaste.detectors.parts.base import Part, register
from aftertaste.tracing import LayerStates, Trace, layer_statistic

if TYPE_CHECKING:
    from torch import Tensor


@layer_statistic
def dynamics(states: LayerStates) -> "Tensor":
    """Return three numbers for each token, followed by their squares.

    They are the distance and the cosine between a layer's input and output, and the output's norm.
    """
    import torch

    before, after = states.before, states.after
    norm = after.norm(dim=1)
    cosine = (after * before).sum(1) / (norm * before.norm(dim=1)).clamp(min=1e-12)
    values = torch.stack([(after - before).norm(dim=1), cosine, norm], 1)
    return torch.cat([values, values**2], 1)


@feature_set("dynamics/1", needs=[dynamics], head=False, per_layer=True)
def layer_dynamics(trace: Trace, layer: int) -> np.ndarray:
    """Return the mean and standard deviation, over the tokens, of a layer's three `dynamics`."""
    means, squares = np.split(trace.statistic(dynamics, layer), 2)
    return np.concatenate([means, np.sqrt((squares - means**2).clip(min=0))])


DYNAMICS = register(Part("dynamics", [layer_dynamics], logistic_regression, layers=range), order=50)
