"""Borrowing a caller's model: whatever is done to it is undone, and other threads don't feel it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

_locks: "WeakKeyDictionary[torch.nn.Module, threading.RLock]" = WeakKeyDictionary()
_making_a_lock = threading.Lock()


class StopPass(Exception):
    """Raised by a hook once the pass has given all that is needed."""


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
    with lock_of(model):
        training = [module for module in model.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True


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
def in_float32(model: torch.nn.Module) -> Iterator[None]:
    """Widen each module only while it runs, since a whole float32 copy may not fit."""
    narrow: dict[torch.nn.Parameter, torch.Tensor] = {}

    @this_thread_only
    def widen(module: torch.nn.Module, _: Any) -> None:
        for parameter in module.parameters(recurse=False):
            if parameter.is_floating_point():
                narrow.setdefault(parameter, parameter.data)
                parameter.data = parameter.data.float()

    @this_thread_only
    def restore(module: torch.nn.Module, *_: Any) -> None:
        for parameter in module.parameters(recurse=False):
            parameter.data = narrow.pop(parameter, parameter.data)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
