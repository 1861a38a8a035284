"""A test of this machine's GPUs that needs no download."""

from aftertaste.commands.check_gpu.run import Check, GpuReport, check_gpu

__all__ = ["Check", "GpuReport", "check_gpu"]
