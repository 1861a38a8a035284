"""Simulated T4 GPUs for a PyTorch build without CUDA, so that the GPU code runs unchanged.

A simulated tensor reports a CUDA device and keeps its values on the CPU. For full-size models, only
integer tensors keep their values. Operations refuse to mix devices, and each GPU's memory is
counted and can run out. As on a real T4, grouped-query attention is not fused, and allocates every
head's attention matrix.
"""

import ctypes
import sys
import threading
import weakref
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import accelerate
import pytest
import torch
import torch.utils._device
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
GIB = 2**30
T4 = int(14.56 * GIB)

needs_cpu_build = pytest.mark.skipif(
    torch.version.cuda is not None or sys.platform != "linux",
    reason="GPUs are simulated only on Linux, with PyTorch's CPU build",
)


class GpuTensor(torch.Tensor):
    gpus = None
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held, device):
        device = torch.device("cuda", torch.device(device).index or 0)
        cls.gpus.allocate(held.untyped_storage(), device.index)
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=device, **layout
        )
        self.held = held
        return self

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def __repr__(self):
        return f"GpuTensor({self.held}, {self.device})"

    def data_ptr(self):
        """Return a unique address, which accelerate uses to find tied weights."""
        return self.held.untyped_storage()._cdata + self.storage_offset()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if function is aten.copy_.default:
            target, source = args[:2]
            _held(target).copy_(_held(source) if _held(target).is_meta else _values(source))
            return target
        device = next(each.device for each in tensors if isinstance(each, cls))
        for each in tensors:
            may_be_on_cpu = each.dim() == 0 or function is aten.index.Tensor
            if each.device != device and not (each.is_cpu and may_be_on_cpu):
                raise RuntimeError(f"{function} found two devices, {device} and {each.device}")
        if function in (aten._local_scalar_dense.default, aten.equal.default):
            return function(*map(_values, args))
        device = kwargs.pop("device", None) or device
        if device.type == "cpu":
            return function(_values(args[0]), *args[1:], **kwargs)
        if device.type == "meta":
            return function(*tree_map(_held, args), **kwargs, device=device)
        given = {id(_held(each)): each for each in tensors}

        def placed(result):
            if not isinstance(result, torch.Tensor):
                return result
            return given[id(result)] if id(result) in given else cls(result, device)

        args, kwargs = tree_map(_held, (args, kwargs))
        if any(_held(each).is_meta for each in tensors):
            args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
        return tree_map(placed, function(*args, **kwargs))


def _held(value):
    return value.held if isinstance(value, GpuTensor) else value


def _values(tensor):
    """Return a tensor's values on the CPU, or zeros if it keeps none."""
    held = _held(tensor)
    return torch.zeros(held.shape, dtype=held.dtype) if held.is_meta else held


def _create_via_cpu(make, *args, device=None, **kwargs):
    """Create a tensor on the CPU and move it, since `torch.tensor` would bypass the dispatcher."""
    if device is None or torch.device(device).type != "cuda":
        return make(*args, device=device, **kwargs)
    return make(*args, **kwargs).to(device)


def _device_guards():
    """Return PyTorch's registry of device guards: the CPU's, which does nothing, and CUDA's."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
    return (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")


class Gpus:
    """A context manager that simulates the GPUs. `used` and `peak` count bytes for each GPU."""

    def __init__(self, count=2, capacity=T4, capability=(7, 5), with_values=True):
        self.count, self.capacity, self.capability = count, capacity, capability
        self.used, self.peak, self.cached = Counter(), Counter(), Counter()
        self.fraction, self.unfused_calls, self.failures = defaultdict(lambda: 1.0), 0, 0
        self._with_values = with_values
        self._known, self._lock = set(), threading.RLock()

    def allocate(self, storage, gpu):
        with self._lock:
            key, size = storage._cdata, storage.nbytes()
            if key in self._known:
                return
            if self.used[gpu] + size > self.capacity * self.fraction[gpu]:
                self.failures += 1
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size}.")
            self._known.add(key)
            self.used[gpu] += size
            self.peak[gpu] = max(self.peak[gpu], self.used[gpu])
            weakref.finalize(storage, self._free, key, size, gpu)

    def _free(self, key, size, gpu):
        with self._lock:
            self._known.remove(key)
            self.used[gpu] -= size

    def __enter__(self):
        _device_guards()[1] = _device_guards()[0]
        self._patch, self._kernels = pytest.MonkeyPatch(), torch.library.Library("aten", "IMPL")
        self._patch.setattr(GpuTensor, "gpus", self)
        self._patch.setattr(accelerate.big_modeling, "check_cuda_p2p_ib_support", lambda: True)
        torch.utils._device._device_constructors()  # This list is cached, and must not hold ours.
        self._patch.setattr(torch, "tensor", partial(_create_via_cpu, torch.tensor))
        # A CPU parameter can't become a `GpuTensor` in place, so `to` has to replace it.
        self._patch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
        for name, function in self._cuda_functions().items():
            self._patch.setattr(torch.cuda, name, function)
        for factory in (
            aten.empty.memory_format,
            aten.empty_strided.default,
            aten.arange.default,
            aten.arange.start,
            aten.arange.start_step,
        ):
            self._kernels.impl(factory, self._on_gpu(factory), "CUDA")
        self._kernels.impl(aten.scaled_dot_product_attention.default, self._attend, "AutogradCUDA")
        return self

    def __exit__(self, *_):
        self._kernels._destroy()
        self._patch.undo()
        _device_guards()[1] = None

    def _on_gpu(self, factory):
        def make(*args, device, **kwargs):
            shape = factory(*args, device="meta", **kwargs)
            if self._with_values or not shape.is_floating_point():
                return GpuTensor(factory(*args, device="cpu", **kwargs), device)
            return GpuTensor(shape, device)

        return make

    def _attend(self, query, key, value, *args, **kwargs):
        if key.shape[1] != query.shape[1] and query.shape[2] > 1:
            self.unfused_calls += 1
            query.new_empty((2, *query.shape[:3], key.shape[2]), dtype=torch.float32)
        if not self._with_values:
            return torch.empty_like(query)
        held = tree_map(_held, (query, key, value, *args))
        return GpuTensor(aten.scaled_dot_product_attention(*held, **kwargs), query.device)

    def _cuda_functions(self):
        def index(device=None):
            return device if isinstance(device, int) else torch.device(device or "cuda").index or 0

        def reserved(device=None):
            return max(self.used[index(device)], self.cached[index(device)])

        def reset_peak(device=None):
            self.peak[index(device)] = self.used[index(device)]

        def set_fraction(fraction, device=None):
            self.fraction[index(device)] = fraction

        properties = SimpleNamespace(
            name="Simulated T4", total_memory=self.capacity, major=7, minor=5
        )
        return {
            "_lazy_init": lambda: None,
            "synchronize": lambda device=None: None,
            "empty_cache": self.cached.clear,
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "current_device": lambda: 0,
            "device_count": lambda: self.count,
            "get_device_capability": lambda device=None: self.capability,
            "get_device_properties": lambda device=None: properties,
            "mem_get_info": lambda device=None: (self.capacity - reserved(device), self.capacity),
            "memory_reserved": reserved,
            "memory_allocated": lambda device=None: self.used[index(device)],
            "max_memory_allocated": lambda device=None: self.peak[index(device)],
            "reset_peak_memory_stats": reset_peak,
            "memory_stats": lambda device=None: {"num_ooms": self.failures},
            "get_per_process_memory_fraction": lambda device=None: self.fraction[index(device)],
            "set_per_process_memory_fraction": set_fraction,
        }
