"""This process's heap: measuring it and the memory that is free, pausing its collector, and giving memory back."""

from __future__ import annotations

import ctypes
import gc
import json
import mmap
import re
import resource
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ContextManager, Iterator

import psutil

from lightcoco._base.patching import replaced

MIB = 1 << 20
_CGROUPS = Path("/sys/fs/cgroup")
_FIGURES = re.compile(rb"(VmHWM|VmRSS|RssAnon):\s*(\d+)")


def _figures(pid: int | str = "self") -> dict[bytes, int]:
    found = {b"VmHWM": 0, b"VmRSS": 0, b"RssAnon": 0}
    with suppress(OSError), open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        found.update((name, int(kib) << 10) for name, kib in _FIGURES.findall(file.read()))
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
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def free_memory() -> int:
    """What this process could still take: the machine's free memory, within the limits of its cgroups."""
    free = psutil.virtual_memory().available
    with suppress(OSError):
        free = min([free, *_room_in_cgroups(Path("/proc/self/cgroup").read_text(), _CGROUPS)])
    return free


def _room_in_cgroups(membership: str, root: Path) -> Iterator[int]:
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            top, limit_file, used_keys = root, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):
            top, limit_file, used_keys = root / "memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
        else:
            continue
        for group in (Path(path), *Path(path).parents):
            folder = top / str(group).lstrip("/")
            with suppress(OSError, ValueError):  # a container does not see its parents, and "max" is no limit
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit_file).read_text()) - sum(int(stat.get(key, 0)) for key in used_keys)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only for code that makes no cyclic garbage. A builder may, and would then grow without bound."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def quick_json() -> ContextManager[None]:
    """Within the block, `json` parses with the collector paused, which would otherwise take half of the time.

    `json.loads` itself stays, since a builder may keep it or send it to a pool. Calls with options, whose hooks could
    make cyclic garbage, do not use the default decoder.
    """

    def pausing(original: Any) -> Any:
        def decode(text: str) -> Any:
            if len(text) < MIB:
                return original(text)
            with collector_paused():
                return original(text)

        return decode

    return replaced(json._default_decoder, "decode", pausing)  # type: ignore[attr-defined]
