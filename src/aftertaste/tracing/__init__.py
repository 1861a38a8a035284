"""Run any causal language model over source files, and cache the results as traces.

Start with `Tracer`. It cuts files into `windows`, tracks them as `jobs`, and keeps what the model
gave in the `store`. `models/` finds and loads a model, and `runtime/` runs its forward passes.
"""

from aftertaste.tracing.models.info import ModelInfo
from aftertaste.tracing.models.locating import ModelLike
from aftertaste.tracing.statistics import (
    NOTHING,
    LayerStates,
    Measurement,
    Needs,
    Predictions,
    Statistic,
    layer_statistic,
    measurement,
    token_statistic,
)
from aftertaste.tracing.trace import Trace, Traced
from aftertaste.tracing.tracer import Tracer

__all__ = [
    "NOTHING",
    "LayerStates",
    "Measurement",
    "ModelInfo",
    "ModelLike",
    "Needs",
    "Predictions",
    "Statistic",
    "Trace",
    "Traced",
    "Tracer",
    "layer_statistic",
    "measurement",
    "token_statistic",
]
