"""Any causal model, one pass, and the store that keeps what the pass gave."""

from aftertaste.tracing.locating import ModelInfo, ModelLike
from aftertaste.tracing.pieces import Wanted
from aftertaste.tracing.trace import Trace
from aftertaste.tracing.tracer import Traced, Tracer

__all__ = ["ModelInfo", "ModelLike", "Trace", "Traced", "Tracer", "Wanted"]
