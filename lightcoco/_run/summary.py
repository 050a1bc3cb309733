"""What stays on the heap, and the line for each node at exit.

Each process notes its own figures on the board, and the last one to end adds them up. This loads at interpreter
start-up, so it imports more than the standard library only in a process that has much data.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, Iterator

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.patching import after_import
from lightcoco._move import heap
from lightcoco._move.heap import MIB
from lightcoco._run import job

_MUCH_BYTES = 32 * MIB

seconds: dict[str, float] = defaultdict(float)  # that lightcoco has added, by what it did
advice: list[str] = []
_figures: dict[str, Any] = {}


def install() -> None:
    os.register_at_fork(after_in_child=_forget)
    after_import("multiprocessing.process", _look_before_workers_start)
    atexit.register(_look_at_exit)


def _look_before_workers_start(module: ModuleType) -> None:
    """In a framework other than torch, that is the sign that loading is over."""
    original = module.BaseProcess.start

    @functools.wraps(original)
    def start(self: Any) -> None:
        # The look imports numpy, before which the script may have settings to make.
        if "numpy" in sys.modules and "torch.utils.data" not in sys.modules and "before" not in _figures:
            _look_for_data()
        original(self)

    module.BaseProcess.start = start


def _look_at_exit() -> None:
    if _look_for_data():
        from lightcoco._move import folders

        folders.run_exit_tasks()  # it is too late for atexit to take them


def _forget() -> None:
    seconds.clear()
    _figures.clear()


@contextmanager
def timing_a_move() -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds["moving"] += time.monotonic() - started


def note_build() -> None:
    """Before each builder."""
    if "before" not in _figures:
        _figures["before"] = heap.size()


def note_peak() -> None:
    """When this process may just have had its peak. That is added to what the job's other processes hold now."""
    from lightcoco._move import folders
    from lightcoco._move.board import open_board

    if "peak" not in _figures:
        folders.at_exit(_say_if_last)
    peak = heap.peak()
    own, _figures["peak"] = heap.size() if peak == _figures.get("peak") else peak, peak
    with suppress(OSError, LightCocoError), open_board() as board:
        others = sum(heap.size(pid) for pid in board.running_pids() if pid != os.getpid())
        board.job["peak"] = max(board.job.get("peak", 0), own + others)
        board.job.setdefault("figures", {}).setdefault(str(os.getpid()), None)


def note_first_batch() -> None:
    if "heap" not in _figures:
        _say_what_stays()
        _note_heap("at its first batch")


def _look_for_data() -> bool:
    """In a process that has iterated no DataLoader of torch's. It looks again only if there is much more to see."""
    if "heap" in _figures or heap.size() < _figures.get("searched", 0) + _MUCH_BYTES:
        return False
    is_found = _say_what_stays(". To have it mapped, name the function or method that builds it with --share")
    _figures["searched"] = heap.size()
    if is_found:
        _note_heap("after loading")
    return is_found


def _note_heap(when: str) -> None:
    _figures.update(heap=heap.size(), when=when)
    note_peak()


def _say_what_stays(cure: str = "") -> bool:
    from lightcoco._move import moving

    with timing_a_move():
        found = moving.largest_on_the_heap(_MUCH_BYTES)
        heap.trim()  # what the search itself took
    if found:
        job.met(job.SERVED)
        size, holder = found
        log.once(f"about {round(size / MIB, -1):,.0f} MiB stays on the heap, in {holder}{cure}")
    return bool(found)


def _say_if_last() -> None:
    from lightcoco._move.board import open_board

    if "heap" not in _figures:
        _say_what_stays()
        _note_heap("at its end")
    note_peak()
    with open_board() as board:
        processes = board.job.setdefault("figures", {})
        processes[str(os.getpid())] = {**_figures, "seconds": seconds, "advice": advice}
        if all(processes.get(str(pid), True) for pid in board.running_pids()):
            line = _line(board.job.get("peak", _figures["peak"]), list(filter(None, processes.values())))
            log.say(f"{line}")
            processes.clear()


def _line(peak: int, processes: list[dict[str, Any]]) -> str:
    largest = max(processes, key=lambda each: each["heap"])
    who = "1 process" if len(processes) == 1 else f"{len(processes)} processes together"
    kept = f"{largest['heap'] / MIB:,.0f} MiB on its heap {largest['when']}"
    if "before" in largest:
        kept += f", {max(0, largest['heap'] - largest['before']) / MIB:,.0f} MiB more than before its first dataset"
    moving, turns = (max(each["seconds"].get(name, 0) for each in processes) for name in ("moving", "turns"))
    sentences = [
        f"on {os.uname().nodename}, {who} peaked at about {peak / MIB:,.0f} MiB",
        f"{'It' if len(processes) == 1 else 'The largest'} had {kept}",
        f"Moving took {moving:.1f} s, and waiting for turns {turns:.1f} s",
        *dict.fromkeys(sentence for each in processes for sentence in each["advice"]),
    ]
    return ". ".join(sentences) + "."
