"""This process's heap: measuring it, pausing its collector, and giving memory back."""

from __future__ import annotations

import gc
import mmap
import re
import resource
import sys
from contextlib import contextmanager, suppress
from typing import Iterator

from lightcoco._base.log import MIB
from lightcoco._base.memory import return_freed_memory
from lightcoco._move import loading

MUCH = 32 * MIB  # less is not worth a word in the log
_FROZEN_BY_PYTHON = 1000  # Python 3.12 freezes a few hundred objects itself, and a program's `gc.freeze` many thousands
_FIGURES = re.compile(rb"(VmHWM|VmRSS|RssAnon):\s*(\d+)")

_reserve: list[object] = []
_spacers: list[object] = []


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


def peak() -> int:
    return _figures()[b"VmHWM"]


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


def is_frozen() -> bool:
    """Whether the program has called `gc.freeze`, which `gc.unfreeze` would undo."""
    return gc.get_freeze_count() > _FROZEN_BY_PYTHON


def trim() -> None:
    """Give freed memory back to the system. Python returns a block only when nothing at all is left in it."""
    loading.forget()
    # A full collection empties Python's lists of spare floats and the like. With all objects frozen, it takes no time.
    was_frozen = is_frozen()
    if not was_frozen:
        gc.freeze()
    gc.collect()
    if not was_frozen:
        gc.unfreeze()
    # Python's cache of attributes keeps each name that was looked up, and with it the block in which the name lies.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    return_freed_memory()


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


def reserve() -> None:
    """Before the first load, take a megabyte of small objects of every size. See `use_reserve`."""
    if not (_reserve or _spacers):
        _reserve.extend(bytes(size - sys.getsizeof(b"")) for size in range(48, 513, 16) for _ in range(32768 // size))
        _reserve.extend(range(1000, 17_000))


def use_reserve() -> None:
    """Before a move, make holes in the reserve, since Python puts a new object where there was last a hole.

    Among the records, each object that outlives them would keep a megabyte from the system.
    """
    if _reserve:
        _spacers.extend(_reserve[::7])  # without these, the holes would merge with all other free memory
        _reserve.clear()
