"""Temporary changes to a model, which are undone afterwards and don't affect other threads.

The model may belong to the caller, who can go on using it during and after a run.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

_locks: "WeakKeyDictionary[torch.nn.Module, threading.RLock]" = WeakKeyDictionary()
_acting_for = threading.local()


class StopPass(Exception):
    """Raised by a hook to end the forward pass once it has given all that is needed."""


# Module flags that are turned off during a pass. With the second on, bitsandbytes repacks 4-bit
# weights in place on a CPU that has bfloat16, for a kernel with other results and no gradients.
_DISABLED_FLAGS = ("training", "support_avx512bf16_for_cpu")


def model_lock(model: torch.nn.Module) -> "threading.RLock":
    """Return the model's lock. Runs that share a model take turns with it, a batch at a time."""
    return _locks.setdefault(model, threading.RLock())


def this_thread_only(
    hook: Callable[..., Any], otherwise: Callable[..., Any] = lambda *_, **__: None
) -> Callable[..., Any]:
    """Wrap `hook` so that it runs only in this thread. Other threads get `otherwise` instead."""
    owner = current_thread()
    return lambda *args, **kwargs: (hook if current_thread() == owner else otherwise)(
        *args, **kwargs
    )


def current_thread() -> int:
    """Return the id of this thread, or of the one that it is `acting_for`."""
    return getattr(_acting_for, "thread", threading.get_ident())


@contextmanager
def acting_for(thread: int) -> Iterator[None]:
    """Run the hooks of another thread in this one.

    On CUDA, the backward pass has a thread of its own, in which it recomputes checkpointed layers.
    """
    before, _acting_for.thread = current_thread(), thread
    try:
        yield
    finally:
        _acting_for.thread = before


@contextmanager
def borrow_model(model: torch.nn.Module) -> Iterator[None]:
    """Lock the model and put it in evaluation mode. Each module's mode is restored afterwards."""
    with model_lock(model), _silence_8_bit_warnings():
        enabled = [
            (m, flag) for m in model.modules() for flag in _DISABLED_FLAGS if vars(m).get(flag)
        ]
        for module, flag in enabled:
            setattr(module, flag, False)
        try:
            yield
        finally:
            for module, flag in enabled:
                setattr(module, flag, True)


@contextmanager
def _silence_8_bit_warnings() -> Iterator[None]:
    """Hide the warning that bitsandbytes logs for every 8-bit matmul on input not in float16."""
    logger, owner = logging.getLogger("bitsandbytes.autograd._functions"), threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.thread != owner or "inputs will be cast" not in str(record.msg)

    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)


@contextmanager
def enable_gradients(weights: list[torch.nn.Parameter]) -> Iterator[None]:
    """Enable gradients temporarily, also for those of `weights` that are frozen."""
    frozen = [weight.requires_grad_(True) for weight in weights if not weight.requires_grad]
    try:
        with torch.enable_grad():
            yield
    finally:
        for weight in frozen:
            weight.requires_grad_(False)


@contextmanager
def upcast_to_float32(model: torch.nn.Module, layers: torch.nn.ModuleList) -> Iterator[None]:
    """Run the model in float32, upcasting each layer or other module only while it runs.

    A whole float32 copy may not fit in memory. A layer is upcast as a unit, because its code may
    use its children's weights without calling them.
    """
    in_layers = set(layers.modules())
    originals: dict[torch.nn.Module, list[tuple[torch.nn.Parameter, torch.Tensor]]] = {}

    @this_thread_only
    def upcast(module: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        weights = module.parameters(recurse=module in in_layers)
        originals[module] = [
            (weight, weight.data) for weight in weights if weight.is_floating_point()
        ]
        for weight, data in originals[module]:
            weight.data = data.float()
        # The caller may have cast its input to the precision that the weights had.
        return tuple(
            each.float() if torch.is_tensor(each) and each.is_floating_point() else each
            for each in arguments
        )

    @this_thread_only
    def restore(module: torch.nn.Module, *_: Any) -> None:
        for weight, data in originals.pop(module, ()):
            weight.data = data

    with ExitStack() as hooks:
        for module in {*layers, *(set(model.modules()) - in_layers)}:
            hooks.callback(restore, module)  # Ctrl-C skips the hooks.
            hooks.enter_context(module.register_forward_pre_hook(upcast))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        for module in in_layers:  # A 4-bit module would cast its input back down.
            if dtype := getattr(module, "compute_dtype", None):
                hooks.callback(setattr, module, "compute_dtype", dtype)
                module.compute_dtype = torch.float32  # type: ignore[assignment]
        yield


@contextmanager
def replace_forward(module: torch.nn.Module, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of `module` to `wrapper(forward, *args, **kwargs)`."""
    forward, patched = module.forward, vars(module).get("forward")
    module.forward = this_thread_only(partial(wrapper, forward), otherwise=forward)
    try:
        yield
    finally:
        del module.forward
        if patched is not None:
            module.forward = patched
