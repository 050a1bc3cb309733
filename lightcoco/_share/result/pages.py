"""Copy-on-write mappings of a result's file."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from pathlib import Path

from lightcoco._share.privacy import open_own

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_NORESERVE = 0x4000  # else a file larger than memory is refused, in case all of it were written to


def map_privately(path: Path) -> memoryview:
    """Python's own mmap would keep a descriptor, and pyarrow's cannot copy on write."""
    with open_own(path) as file:
        size = os.fstat(file.fileno()).st_size
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
        start = _libc.mmap(None, size, protection, flags, file.fileno(), 0)
    if start == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    pages = (ctypes.c_char * size).from_address(start)
    weakref.finalize(pages, _libc.munmap, start, size).atexit = False
    return memoryview(pages).cast("B")
