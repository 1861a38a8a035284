"""A device's matrix speed and memory, and the arithmetic that a pass can't do without."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from aftertaste.tracing import ModelInfo


@dataclass(frozen=True)
class Usage:
    """What a piece of work took on a GPU."""

    seconds: float
    working_bytes: int
    """Its peak, beyond what was there before."""


def usage_of(work: Callable[[], object], gpu: torch.device) -> Usage:
    torch.cuda.synchronize(gpu)
    torch.cuda.reset_peak_memory_stats(gpu)
    before, started = torch.cuda.memory_allocated(gpu), time.perf_counter()
    work()
    torch.cuda.synchronize(gpu)
    return Usage(time.perf_counter() - started, torch.cuda.max_memory_allocated(gpu) - before)


def matrix_speed(size: int, dtype: torch.dtype, device: torch.device) -> float:
    """The most operations a second in a product of square matrices."""
    square = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    times = []
    for _ in range(12):
        started = time.perf_counter()
        torch.nn.functional.linear(square, square)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def operations(info: ModelInfo, lengths: np.ndarray) -> float:
    """For windows of these lengths: every weight once a token, and causal attention."""
    weights, lengths = info.block_weights + info.width * info.vocabulary, lengths.astype(float)
    return float(2 * weights * lengths.sum() + 2 * info.depth * info.width * (lengths**2).sum())


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def memory_capped(gpu: torch.device, most_bytes: float) -> Iterator[None]:
    before = torch.cuda.get_per_process_memory_fraction(gpu)
    share = most_bytes / torch.cuda.get_device_properties(gpu).total_memory
    torch.cuda.set_per_process_memory_fraction(float(min(share, before)), gpu)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, gpu)
