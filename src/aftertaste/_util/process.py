"""Performance settings for the whole process. The command line applies them, the library never."""

import ctypes
import functools
import gc
import mmap
import os
from contextlib import suppress

# Roughly the working memory of a forward pass. It is address space, which takes no RAM until used.
_HUGE_PAGE_BYTES = 1 << 30
_COLLECTIONS_BETWEEN_FULL_ONES = 1000
# Enough for one batch's matrix multiplications, forward and backward. The next has other shapes.
_CACHED_KERNELS = 32


@functools.cache
def tune_process() -> None:
    """Tune the memory allocator, the garbage collector and oneDNN for fast inference on a CPU.

    A forward pass allocates and frees large tensors all the time. To avoid page faults, glibc is
    told to reuse freed pages, and Linux to use huge pages. This can't be undone: the process keeps
    its peak memory until it exits.

    Full garbage collections, which visit everything that PyTorch and transformers have imported,
    become rare. If oneDNN hasn't run yet, it also caches fewer compiled kernels. By default it
    keeps one for each of 1,024 shapes, which fragments the heap over gigabytes.
    """
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(_CACHED_KERNELS))
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_BETWEEN_FULL_ONES)
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # Option numbers from glibc's malloc.h.
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_max, 0)
        libc.mallopt(arena_max, 1)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.valloc.restype = ctypes.c_void_p
        size = ctypes.c_size_t(_HUGE_PAGE_BYTES)
        if address := libc.valloc(size):
            try:
                libc.madvise(ctypes.c_void_p(address), size, mmap.MADV_HUGEPAGE)
            finally:
                libc.free(ctypes.c_void_p(address))
