"""Settings for the whole process. The command line applies them; no library call does."""

import ctypes
import functools
import gc
import mmap
import os
from contextlib import suppress

# About what a pass holds at once. It is address space, and takes no memory until it is used.
_HUGE_BYTES = 1 << 30
_COLLECTIONS_BETWEEN_FULL_ONES = 1000
# Enough for the products of one batch, forward and backward. The next has other shapes.
_CACHED_KERNELS = 32


@functools.cache
def tune_process() -> None:
    """Ask glibc to reuse freed tensors' pages, and Linux to make those pages huge.

    A pass on the CPU makes and frees large tensors all the time, and this spares it page faults.
    It can't be undone: the process then keeps its peak memory until it ends.

    Python's full garbage collections, which walk all that PyTorch and transformers have imported,
    also become rare. oneDNN keeps fewer compiled kernels, if it hasn't run yet: by default it keeps
    one for each of 1,024 shapes, and they scatter the heap over gigabytes.
    """
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(_CACHED_KERNELS))
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_BETWEEN_FULL_ONES)
    trim_threshold, most_mappings, most_arenas = -1, -4, -8
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(most_mappings, 0)
        libc.mallopt(most_arenas, 1)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.valloc.restype = ctypes.c_void_p
        size = ctypes.c_size_t(_HUGE_BYTES)
        if address := libc.valloc(size):
            try:
                libc.madvise(ctypes.c_void_p(address), size, mmap.MADV_HUGEPAGE)
            finally:
                libc.free(ctypes.c_void_p(address))
