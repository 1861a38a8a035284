"""Any causal model, one pass, and the store that keeps what the pass gave."""

from aftertaste.tracing.models.locating import ModelInfo, ModelLike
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
