"""The gradient-norm attack, which measures the step that training on a file would take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from aftertaste.attacks.base import attack, passes
from aftertaste.attacks.context import Context
from aftertaste.tracing import Trace, measurement

if TYPE_CHECKING:
    from torch import Tensor

    from aftertaste.tracing.runtime.engine import Engine


@measurement
def gradient(engine: "Engine", ids: "Tensor") -> float:
    """Return the L2 norm of the mean loss's gradient with respect to all weights."""
    squares = engine.gradients(ids, lambda each: each.float().norm() ** 2).values()
    return float(sum(square.to(ids.device) for square in squares)) ** 0.5


@attack(cost=passes(4), cites="Nasr et al., arXiv 1812.00910")
def gradient_norm(traces: Sequence[Trace], context: Context) -> list[float]:
    """Return minus the gradient norm, since a model has little left to learn from a member."""
    return [-norm for norm in context.measure(gradient, [trace.sequence for trace in traces])]
