"""Tuning how the process uses memory. `ulimit -v` counts all addresses that it reserves, even if they hold nothing."""

from __future__ import annotations

import ctypes
import errno
import functools
import gc
import math
import os
import resource

from lightcoco._base.errors import LightCocoError

_LIBRARIES_BYTES = 230 << 20  # with less, numpy or Arrow may end the process while it is imported
_M_ARENA_MAX = -8
_SIGNS = ("can't start new thread", "failed to map segment", os.strerror(errno.ENOMEM))

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def address_limit() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def fit_address_limit() -> None:
    """Have the allocators reserve only what is used. It changes the whole process, and must precede the imports."""
    if address_limit() < _LIBRARIES_BYTES:
        raise LightCocoError(f"numpy and Arrow alone need {_LIBRARIES_BYTES >> 20} MiB: {memory_advice()}")
    if address_limit() < math.inf:
        os.environ.update(
            OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system", JE_ARROW_MALLOC_CONF="background_thread:false"
        )
        if hasattr(libc, "mallopt"):
            libc.mallopt(_M_ARENA_MAX, 1)  # glibc would reserve 64 MiB for each thread


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed, even after the thread has ended."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


def memory_advice() -> str:
    if address_limit() == math.inf:
        return "the system has no more memory or threads to give. Free some, or pass --workers 1."
    return (
        f"`ulimit -v` allows only {int(address_limit()) >> 20:,} MiB of addresses, and it counts libraries and mapped "
        "files too. Raise it by 400 MiB and the size of the JSON."
    )


@functools.lru_cache(maxsize=None)  # once a process
def share_heap_with_forks() -> None:
    """Exempt what a child inherits from its garbage collector.

    Decoding records soon triggers a full collection, which writes to every inherited object and so copies the pages
    of all imported modules: about 75 MiB in each worker of a detectron2 job. The parent is not affected.
    """
    os.register_at_fork(after_in_child=gc.freeze)
