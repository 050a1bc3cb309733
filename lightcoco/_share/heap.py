"""This process's heap: measuring it, pausing its collector, and giving memory back."""

from __future__ import annotations

import ctypes
import gc
import mmap
import re
import resource
from contextlib import contextmanager, suppress
from typing import Iterator

from lightcoco._share import loading

MIB = 1 << 20
_FIGURES = re.compile(rb"(VmHWM|VmRSS|RssAnon):\s*(\d+)")


def _figures(pid: int | str = "self") -> dict[bytes, int]:
    found = {b"VmRSS": 0}
    with suppress(OSError), open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        found.update((name, int(kib) << 10) for name, kib in _FIGURES.findall(file.read()))
    # gVisor gives only VmRSS there.
    found.setdefault(b"RssAnon", found[b"VmRSS"])
    found.setdefault(b"VmHWM", found[b"VmRSS"] and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
    return found


def size(pid: int | str = "self") -> int:
    """A process's anonymous memory: what the kernel cannot drop and read again."""
    return _figures(pid)[b"RssAnon"]


class Growth:
    """How much more memory this process has needed, at most, since this object was made."""

    def __init__(self) -> None:
        self._before, self._faults = _figures(), _page_faults()

    def peak(self) -> int:
        now, start = _figures(), self._before[b"VmRSS"]
        if now[b"VmHWM"] > self._before[b"VmHWM"]:
            return now[b"VmHWM"] - start
        # An earlier peak hides this one. But each page that was taken meanwhile has cost a fault.
        taken = min((_page_faults() - self._faults) * mmap.PAGESIZE, now[b"VmHWM"] - start)
        return max(taken, now[b"VmRSS"] - start)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def trim() -> None:
    """glibc keeps freed memory for later, unless it is asked to return it."""
    loading.forget()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only for code that makes no cyclic garbage. A builder may, and would then grow without bound."""
    if was_enabled := gc.isenabled():  # if not, another thread may be about to enable it again
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
