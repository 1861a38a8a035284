"""Engines on this machine: one for each device. Each GPU is fed by a thread of its own.

Threads are enough, since PyTorch lets go of the interpreter while a device works, and unlike
processes they need no set-up in a notebook.
"""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, Protocol

import torch

from aftertaste._util.errors import notice_unused
from aftertaste.tracing.models.hardware import choose_devices, choose_dtype
from aftertaste.tracing.models.identity import describe
from aftertaste.tracing.models.loading import load_replicas
from aftertaste.tracing.models.locating import (
    ModelInfo,
    ModelLike,
    model_folder,
    model_name,
    stored_dtype,
)
from aftertaste.tracing.models.placement import replicas_of
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.engine import Engine
from aftertaste.tracing.runtime.hooks import lock_of

logger = logging.getLogger(__name__)


class Workers(Protocol):
    """Engines that take calls, on this machine or on a cluster."""

    info: ModelInfo
    device: str
    """The local device that holds the first copy of the model; "cpu" for a cluster."""

    @property
    def count(self) -> int:
        """How many batches can run at once."""

    def submit(self, method: str, *arguments: Any) -> "Future[Any]":
        """Call a method of whichever `Engine` is free next."""

    def close(self) -> None: ...


class LocalWorkers:
    """A copy of the model on each device, or one that is spread over all of them.

    If the model is `known` from an earlier run, a `depth` loads only its first blocks.
    """

    def __init__(
        self,
        model: ModelLike,
        settings: PassSettings,
        known: ModelInfo | None = None,
        depth: int | None = None,
    ) -> None:
        self._free: SimpleQueue[Engine] = SimpleQueue()
        # Another thread's run may have hooks on the caller's model, or have widened its weights.
        with lock_of(model) if isinstance(model, torch.nn.Module) else nullcontext():
            models, revision = _replicas(model, settings, depth)
            for replica in models:
                self._free.put(Engine(replica, is_whole=depth is None))
            self.info = info = known or describe(models[0], model_name(model), revision)
        self.count, self.device = len(models), str(models[0].device)
        logger.debug("Loaded %s in %s, %d on %s.", info.name, info.dtype, self.count, info.device)
        self._threads = ThreadPoolExecutor(self.count, "aftertaste-model")

    def submit(self, method: str, *arguments: Any) -> "Future[Any]":
        if self.count > 1 or self.info.device != "cpu":
            return self._threads.submit(self._call, method, arguments)
        # Each thread that computes on the CPU gets a team of OpenMP threads. With two teams there
        # are more threads than cores, so they sleep between operations and are slow to wake.
        finished: Future[Any] = Future()
        finished.set_result(self._call(method, arguments))
        return finished

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def finish(self) -> None:
        """Close, once all that was submitted has run."""
        self._threads.shutdown()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        engine = self._free.get()
        try:
            return getattr(engine, method)(*arguments)
        finally:
            self._free.put(engine)


def _replicas(
    model: ModelLike, settings: PassSettings, depth: int | None
) -> tuple[list[Any], str | None]:
    """The copies to run, and their revision on the Hub."""
    if isinstance(model, torch.nn.Module):
        notice_unused("the model is already loaded", quantize=settings.quantize)
        return _as_asked(model, settings), None
    name, revision = model_name(model), None
    devices = choose_devices(settings.device)
    folder = model_folder(name, settings.revision)
    if folder.parent.name == "snapshots":
        revision = folder.name
        settings = replace(settings, revision=revision)
    dtype = choose_dtype(settings.dtype, devices[0], stored_dtype(folder))
    return load_replicas(name, settings, dtype, devices, depth), revision


def _as_asked(model: Any, settings: PassSettings) -> list[Any]:
    """A caller's model runs where it is. For another device or precision, a copy is made."""
    dtype = model.dtype if settings.dtype == "auto" else getattr(torch, settings.dtype)
    if settings.device == "auto" and dtype == model.dtype:
        return [model]
    devices = [model.device] if settings.device == "auto" else choose_devices(settings.device)
    return replicas_of(model, devices, dtype)
