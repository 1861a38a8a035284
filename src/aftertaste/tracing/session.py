"""A model, its tokenizer and PyTorch, loaded only once something is missing from the store."""

import os
import threading
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.models.locating import (
    ModelInfo,
    ModelLike,
    adapter_base,
    checked_model,
    model_folder,
    model_name,
    stored_dtype,
)
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.store import Store, key_of

if TYPE_CHECKING:
    from aftertaste.tracing.runtime.workers import LocalWorkers, Workers

# Raised whenever the same files come to give another hash, so that the remembered one is dropped.
_LOADER_VERSION = 2
_DROPS_WHITESPACE = (
    "The tokenizer drops or changes whitespace, so the model doesn't see code as it is written. "
    "If the model was trained with another, name that one with --tokenizer."
)


class Session:
    """One model's workers and tokenizer.

    Hashing a model takes loading it, so the store remembers the hashes for unchanged files.
    """

    def __init__(self, model: ModelLike, settings: PassSettings, store: Store) -> None:
        self._model, self._settings = checked_model(model), settings
        self._workers: Workers | None = None
        self._shallow: tuple[int, LocalWorkers] | None = None
        self._encoder: Encoder | None = None
        self._loading = threading.RLock()
        self._stamped = stamp = self._stamp()
        known = store.get_json(stamp) if stamp else None
        if known is None:
            known = {
                "model": asdict(self.workers.info),
                "tokenizer": self.encoder.digest(),
                "keeps_whitespace": self.encoder.keeps_whitespace(),
            }
            if stamp:  # Loading may have downloaded files, so they are looked at again.
                store.put_json(self._stamp() or stamp, known)
        self.info = replace(ModelInfo(**known["model"]), name=model_name(model))
        self.tokenizer_digest: str = known["tokenizer"]
        if not known["keeps_whitespace"]:
            notice(_DROPS_WHITESPACE)

    @property
    def encoder(self) -> Encoder:
        with self._loading:
            if self._encoder is None:
                from aftertaste.tracing.models.tokenizer_loading import load_tokenizer

                self._encoder = Encoder(load_tokenizer(self._model, self._settings))
            return self._encoder

    @property
    def workers(self) -> "Workers":
        with self._loading:
            if self._workers is None:
                self._drop_shallow()
                self._workers = self._start_workers()
                if hasattr(self, "info") and self._workers.info.weights != self.info.weights:
                    raise AftertasteError("The model changed during the run. Run it again.")
            return self._workers

    def workers_for(self, depth: int) -> "Workers":
        """Workers that have at least the first `depth` blocks, and perhaps no more.

        A part of a model can't be hashed, so the files must be those that the store knows.
        """
        with self._loading:
            if self._workers is not None or not self._stamped or depth >= self.info.depth:
                return self.workers
            if self._shallow is None or self._shallow[0] < depth:
                folder = model_folder(model_name(self._model), self._settings.revision)
                if self._stamp() != self._stamped or adapter_base(folder):
                    return self.workers
                from aftertaste.tracing.runtime.workers import LocalWorkers

                self._drop_shallow()
                self._shallow = depth, LocalWorkers(self._model, self._settings, self.info, depth)
            return self._shallow[1]

    def local_device(self) -> str:
        """Return the device of the model's first copy, or "cpu" on a cluster and on MPS."""
        if self._settings.scheduler or self.info.device in ("cpu", "mps"):
            return "cpu"
        if self._workers is not None:
            return self._workers.device
        from aftertaste.tracing.models.hardware import choose_devices

        if self._settings.device == "auto" and not isinstance(self._model, str | os.PathLike):
            return str(self._model.device)
        return str(choose_devices(self._settings.device)[0])

    def close(self) -> None:
        for workers in (self._workers, self._shallow and self._shallow[1]):
            if workers:
                workers.close()
        self._workers = self._shallow = None

    def _drop_shallow(self) -> None:
        if self._shallow:
            self._shallow[1].finish()
            self._shallow = None

    def _start_workers(self) -> "Workers":
        if self._settings.scheduler:
            from aftertaste.tracing.runtime.cluster import ClusterWorkers

            return ClusterWorkers(self._model, self._settings)
        from aftertaste.tracing.runtime.workers import LocalWorkers

        return LocalWorkers(self._model, self._settings)

    def _stamp(self) -> str | None:
        """A key that changes with any of the model's files; None if there are none to look at."""
        settings = self._settings
        named = isinstance(self._model, str | os.PathLike)
        if not named or settings.tokenizer or settings.scheduler:
            return None
        files: list[Any] = []
        folder = model_folder(model_name(self._model), settings.revision)
        base = adapter_base(folder)
        for path in sorted([*folder.iterdir(), *(base.folder.iterdir() if base else ())]):
            if path.is_file():
                s = path.stat()
                files.append([str(path.resolve()), s.st_size, s.st_mtime_ns, s.st_ctime_ns])
        device, precision = _device_and_precision(settings, folder)
        versions = [metadata.version(package) for package in ("transformers", "tokenizers")]
        form = [settings.quantize, settings.adapter] if base or settings.quantize else []
        return key_of("model", _LOADER_VERSION, files, versions, precision, device, *form)


def _device_and_precision(settings: PassSettings, folder: Path) -> tuple[str, str]:
    """Without importing PyTorch where it has to be the CPU. There, "auto" always means the same."""
    asked = settings.device
    if asked == "cpu" or (asked == "auto" and metadata.version("torch").endswith("+cpu")):
        return "cpu", settings.dtype
    from aftertaste.tracing.models.hardware import choose_devices, choose_dtype

    first = choose_devices(asked)[0]
    if first.type == "cpu":
        return "cpu", settings.dtype
    return first.type, str(choose_dtype(settings.dtype, first, stored_dtype(folder)))
