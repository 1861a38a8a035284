"""Estimates of what a forward pass and a detector part cost, for `--cost` and the entry's plan."""

from dataclasses import dataclass

from aftertaste.tracing import ModelInfo, Needs

# One core of a Zen 3, and a T4 on small matrices, both with a safety margin.
_CPU_FLOPS, _GPU_FLOPS = 3.5e10, 1e12


@dataclass(frozen=True)
class Workload:
    """The size of a job in which a part is fitted on labelled rows and then scores test rows."""

    model: ModelInfo
    """The target model."""
    num_layers: int
    """How many of the target's layers the shared forward pass runs."""
    max_tokens: int
    train_rows: int
    test_rows: int
    model_flops: float | None = None
    """The operations a second that the target's forward pass was measured to reach, if known."""

    def model_seconds(self, flops: float) -> float:
        """Estimate the time for the operations of a transformer on one device."""
        if self.model_flops is None:
            return self.torch_seconds(flops)
        # The target's speed may be that of two GPUs together.
        return flops / self.model_flops * (2 if self.model.device == "cuda" else 1)

    def torch_seconds(self, flops: float) -> float:
        """Estimate the time for floating-point operations on the target model's device."""
        return flops / (_GPU_FLOPS if self.model.device == "cuda" else _CPU_FLOPS)

    def numpy_seconds(self, flops: float) -> float:
        """Estimate the time for floating-point operations on the CPU."""
        return flops / _CPU_FLOPS


@dataclass(frozen=True)
class PartCost:
    """What a part needs for a `Workload`, apart from the forward pass that all parts share."""

    seconds: float
    memory_bytes: float = 0
    disk_bytes: float = 0
    """Space in the temporary folder."""


def layers_run(model: ModelInfo, needs: Needs) -> int:
    """Return how many layers a forward pass has to run in order to compute `needs`."""
    layers = (output.layer for output in needs.outputs(model.depth))
    return max((model.depth if layer is None else layer + 1 for layer in layers), default=0)


def pass_fraction(model: ModelInfo, needs: Needs) -> float:
    """Return the fraction of a full forward pass's arithmetic that computing `needs` takes."""
    if any(output.layer is None for output in needs.outputs(model.depth)):
        return 1.0
    all_weights = model.block_weights + model.width * model.vocabulary
    return model.block_weights * layers_run(model, needs) / model.depth / all_weights
