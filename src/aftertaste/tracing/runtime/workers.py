"""Run the model on this machine, with one `Engine` and one thread for each device.

Threads are enough, because PyTorch releases the GIL while a device works. Unlike processes, they
need no set-up in a notebook.
"""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import torch

from aftertaste._util.errors import notice_unused
from aftertaste.tracing.models.hardware import choose_devices, choose_dtype
from aftertaste.tracing.models.identity import describe_model
from aftertaste.tracing.models.info import ModelInfo
from aftertaste.tracing.models.loading import load_replicas
from aftertaste.tracing.models.locating import ModelLike, model_folder, model_name, stored_dtype
from aftertaste.tracing.models.placement import replicate
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.engine import Engine
from aftertaste.tracing.runtime.hooks import model_lock

logger = logging.getLogger(__name__)


class LocalWorkers:
    """A copy of the model on each device, or one copy that is sharded over all of them.

    If `cached_info` describes the model from an earlier run, `num_layers` loads only its first
    layers.
    """

    def __init__(
        self,
        model: ModelLike,
        settings: PassSettings,
        cached_info: ModelInfo | None = None,
        num_layers: int | None = None,
    ) -> None:
        self._idle: SimpleQueue[Engine] = SimpleQueue()
        # Another thread's run may have hooks on the caller's model, or have upcast its weights.
        with model_lock(model) if isinstance(model, torch.nn.Module) else nullcontext():
            models, revision = _prepare_replicas(model, settings, num_layers)
            engines = [Engine(replica, is_whole=num_layers is None) for replica in models]
            is_mixed = engines[0].head.mixed_precision
            info = cached_info or describe_model(models[0], model_name(model), revision, is_mixed)
        for engine in engines:
            engine.head.mixed_precision = info.mixed_precision  # All copies must agree.
            self._idle.put(engine)
        self.info = info
        self.count = len(models)
        """The number of batches that can run at once."""
        logger.debug(
            "Loaded %s in %s on %s (copies: %d).", info.name, info.dtype, info.device, self.count
        )
        self._threads = ThreadPoolExecutor(self.count, "aftertaste-model")

    def submit(self, method: str, *arguments: Any) -> "Future[Any]":
        """Call a method of whichever `Engine` is free next."""
        if self.count > 1 or self.info.device != "cpu":
            return self._threads.submit(self._call, method, arguments)
        # Each thread that computes on the CPU gets a team of OpenMP threads. With two teams there
        # are more threads than cores, so they sleep between operations and are slow to wake.
        finished: Future[Any] = Future()
        finished.set_result(self._call(method, arguments))
        return finished

    def close(self, *, cancel_queued: bool = True) -> None:
        self._threads.shutdown(cancel_futures=cancel_queued)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        engine = self._idle.get()
        try:
            return getattr(engine, method)(*arguments)
        finally:
            self._idle.put(engine)


def _prepare_replicas(
    model: ModelLike, settings: PassSettings, num_layers: int | None
) -> tuple[list[Any], str | None]:
    """Return the copies of the model to run, and their revision on the Hub."""
    if isinstance(model, torch.nn.Module):
        notice_unused("the model is already loaded", quantize=settings.quantize)
        return _replicate_loaded(model, settings), None
    name, revision = model_name(model), None
    devices = choose_devices(settings.device)
    folder = model_folder(name, settings.revision)
    if folder.parent.name == "snapshots":
        revision = folder.name
        settings = replace(settings, revision=revision)
    dtype = choose_dtype(settings.dtype, devices[0], stored_dtype(folder))
    return load_replicas(name, settings, dtype, devices, num_layers), revision


def _replicate_loaded(model: Any, settings: PassSettings) -> list[Any]:
    """Return a loaded model as it is, or copies of it for another device or dtype."""
    dtype = model.dtype if settings.dtype == "auto" else getattr(torch, settings.dtype)
    if settings.device == "auto" and dtype == model.dtype:
        return [model]
    devices = [model.device] if settings.device == "auto" else choose_devices(settings.device)
    return replicate(model, devices, dtype)
