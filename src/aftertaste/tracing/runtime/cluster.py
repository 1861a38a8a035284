"""Engines on other machines, through Dask. Only token ids and statistics cross the network."""

import asyncio
import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.tracing.models.locating import ModelInfo, ModelLike, model_name
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.workers import LocalWorkers
from aftertaste.tracing.store import key_of

SECONDS_TO_CONNECT = 15
SECONDS_FOR_A_WORKER = 600


class ClusterWorkers:
    """The scheduler runs again whatever a lost worker held; the store stays with the caller."""

    device = "cpu"

    def __init__(self, model: ModelLike, settings: PassSettings) -> None:
        if isinstance(model, torch.nn.Module):
            raise AftertasteError("Workers load the model themselves. Give its Hub id or folder.")
        self._client = _connect(str(settings.scheduler))
        self._executor = self._client.get_executor(pure=False)
        settings = replace(settings, tokenizer=None, cache=False, scheduler=None, progress=False)
        # A run has a key of its own, as a folder may hold other weights than in the last run.
        self._recipe = (key_of(self._client.id), model_name(model), settings)
        try:
            self._client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
            self.info: ModelInfo = self._executor.submit(_describe, self._recipe).result()
        except (TimeoutError, asyncio.TimeoutError) as error:
            self.close()
            raise AftertasteError("The scheduler has no workers. Start `dask worker`.") from error
        except BaseException:
            self.close()
            raise

    @property
    def count(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def submit(self, method: str, *arguments: Any) -> "Future[Any]":
        remote = self._executor.submit(_call, self._recipe, self.info.weights, method, arguments)
        explained: Future[Any] = Future()
        explained.set_running_or_notify_cancel()

        def relay(_: Any) -> None:
            try:
                explained.set_result(remote.result())
            except AftertasteError as error:
                explained.set_exception(error)
            except Exception as error:
                explained.set_exception(
                    AftertasteError(
                        f"The cluster lost a batch for good ({first_line(error)}). See the "
                        "workers' logs, then run the same command again to resume."
                    )
                )

        remote.add_done_callback(relay)
        return explained

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._client.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise AftertasteError("--scheduler needs Dask. Install the dask extra.") from error
    try:
        return Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, asyncio.TimeoutError) as error:
        raise AftertasteError(
            f"No Dask scheduler answers at {address} ({first_line(error)}). "
            "Start `dask scheduler`, or check the address."
        ) from error


Recipe = tuple[str, str, PassSettings]
_loaded: dict[str, LocalWorkers] = {}
_loading = threading.Lock()


def _resident(recipe: Recipe) -> LocalWorkers:
    """This worker process's model, loaded once for a run, in place of the last run's."""
    run, model, settings = recipe
    with _loading:
        if run not in _loaded:
            _loaded.clear()
            _loaded[run] = LocalWorkers(model, settings)
        return _loaded[run]


def _describe(recipe: Recipe) -> ModelInfo:
    return _resident(recipe).info


def _call(recipe: Recipe, weights: str, method: str, arguments: tuple[Any, ...]) -> Any:
    workers = _resident(recipe)
    if workers.info.weights != weights:
        raise AftertasteError(
            "The workers hold different weights or precisions. "
            "Give them the same model files, and set --dtype and --revision."
        )
    return workers.submit(method, *arguments).result()
