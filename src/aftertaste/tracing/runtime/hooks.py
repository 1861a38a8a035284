"""Borrowing a caller's model: whatever is done to it is undone, and other threads don't feel it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

_locks: "WeakKeyDictionary[torch.nn.Module, threading.RLock]" = WeakKeyDictionary()
_making_a_lock = threading.Lock()


class StopPass(Exception):
    """Raised by a hook once the pass has given all that is needed."""


# With the second, bitsandbytes repacks 4-bit weights in place on a CPU that has bfloat16, for a
# kernel that gives other numbers and no gradients.
_SWITCHES = ("training", "support_avx512bf16_for_cpu")


def lock_of(model: torch.nn.Module) -> "threading.RLock":
    """Runs that share a model take turns with it, a batch at a time."""
    with _making_a_lock:
        return _locks.setdefault(model, threading.RLock())


def this_thread_only(
    hook: Callable[..., Any], otherwise: Callable[..., Any] = lambda *_, **__: None
) -> Callable[..., Any]:
    """The hook, but idle when another thread runs the model, as the caller's own code may."""
    owner = threading.get_ident()
    return lambda *args, **kwargs: (hook if threading.get_ident() == owner else otherwise)(
        *args, **kwargs
    )


@contextmanager
def borrowed(model: torch.nn.Module) -> Iterator[None]:
    """Hold the model in evaluation mode. Each module gets its own mode back."""
    with lock_of(model), _quiet_8_bit_casts():
        on = [(m, switch) for m in model.modules() for switch in _SWITCHES if vars(m).get(switch)]
        for module, switch in on:
            setattr(module, switch, False)
        try:
            yield
        finally:
            for module, switch in on:
                setattr(module, switch, True)


@contextmanager
def _quiet_8_bit_casts() -> Iterator[None]:
    """bitsandbytes logs a warning for every 8-bit product whose input isn't float16."""
    source, owner = logging.getLogger("bitsandbytes.autograd._functions"), threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.thread != owner or "inputs will be cast" not in str(record.msg)

    source.addFilter(is_shown)
    try:
        yield
    finally:
        source.removeFilter(is_shown)


@contextmanager
def with_gradients(weights: list[torch.nn.Parameter]) -> Iterator[None]:
    """Let frozen weights have gradients for a while."""
    frozen = [weight.requires_grad_(True) for weight in weights if not weight.requires_grad]
    try:
        with torch.enable_grad():
            yield
    finally:
        for weight in frozen:
            weight.requires_grad_(False)


@contextmanager
def in_float32(model: torch.nn.Module, blocks: torch.nn.ModuleList) -> Iterator[None]:
    """Widen each block, and each module outside them, only while it runs.

    A whole float32 copy may not fit. A block is widened as one, since its code may read its
    children's weights without calling them.
    """
    inside = set(blocks.modules())
    narrow: dict[torch.nn.Module, list[tuple[torch.nn.Parameter, torch.Tensor]]] = {}

    @this_thread_only
    def widen(module: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        weights = module.parameters(recurse=module in inside)
        narrow[module] = [(weight, weight.data) for weight in weights if weight.is_floating_point()]
        for weight, data in narrow[module]:
            weight.data = data.float()
        # The caller may have cast its input to the precision that the weights had.
        return tuple(
            each.float() if torch.is_tensor(each) and each.is_floating_point() else each
            for each in arguments
        )

    @this_thread_only
    def restore(module: torch.nn.Module, *_: Any) -> None:
        for weight, data in narrow.pop(module, ()):
            weight.data = data

    with ExitStack() as hooks:
        for module in {*blocks, *(set(model.modules()) - inside)}:
            hooks.callback(restore, module)  # Ctrl-C skips the hooks.
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        for module in inside:  # A 4-bit layer would narrow its input again.
            if dtype := getattr(module, "compute_dtype", None):
                hooks.callback(setattr, module, "compute_dtype", dtype)
                module.compute_dtype = torch.float32  # type: ignore[assignment]
        yield


@contextmanager
def forward_replaced(module: torch.nn.Module, wrapper: Callable[..., Any]) -> Iterator[None]:
    """In this thread, calls of the module go to `wrapper(forward, ...)`."""
    forward, patched = module.forward, vars(module).get("forward")
    module.forward = this_thread_only(partial(wrapper, forward), otherwise=forward)
    try:
        yield
    finally:
        del module.forward
        if patched is not None:
            module.forward = patched
