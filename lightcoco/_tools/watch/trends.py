"""Telling a steady climb from a start-up, a step or a sawtooth."""

from __future__ import annotations

from collections import deque
from typing import Any, Iterator

from lightcoco._base.errors import shown
from lightcoco._base.log import MIB, size_text
from lightcoco._tools.watch.sampler import Sample

_STRETCHES, _STRETCH = 6, 5  # a window is six stretches of five values
_COARSER = 4
_LEAST_DESCRIPTORS = 10
_LEAST_MEMORY, _LEAST_MEMORY_SHARE = 32 * MIB, 0.05
_NEAR_LIMIT = 0.8


class Trend:
    """The latest 30 values of a series. The least of every four feeds a coarser Trend, where a slow leak shows."""

    def __init__(self) -> None:
        self._window: deque[tuple[int, float]] = deque(maxlen=_STRETCHES * _STRETCH)
        self._count = 0
        self._coarser: Trend | None = None

    def add(self, value: int, time: float, least: float) -> tuple[int, float] | None:
        """If the series has climbed steadily by at least `least`: from what value, and since when."""
        self._window.append((value, time))
        self._count += 1
        window, climb = list(self._window), None
        if self._count % _COARSER == 0:
            self._coarser = self._coarser or Trend()
            climb = self._coarser.add(*min(window[-_COARSER:]), least)
        if len(window) == self._window.maxlen:
            # Memory that is freed again does not raise the minimum of a stretch, whereas a leak raises every one.
            floors = [min(window[low : low + _STRETCH]) for low in range(0, len(window), _STRETCH)]
            rises = [after[0] - before[0] for before, after in zip(floors, floors[1:])]
            if sum(rises) >= least and min(rises) >= sum(rises) / (4 * len(rises)):
                return floors[0]
        return climb


class Alarms:
    """Warns once for each process and kind."""

    def __init__(self) -> None:
        self._processes: dict[int, tuple[Trend, Trend, set[str]]] = {}

    def check(self, time: float, samples: list[Sample]) -> Iterator[dict[str, Any]]:
        self._processes = {each.pid: self._processes.get(each.pid) or (Trend(), Trend(), set()) for each in samples}
        for sample in samples:
            descriptors, memory, raised = self._processes[sample.pid]
            for kind, text in _warnings(time, sample, descriptors, memory):
                if kind not in raised:
                    raised.add(kind)
                    message = f"process {sample.pid} ({shown(sample.name)}): {text}"
                    yield {"kind": kind, "pid": sample.pid, "seconds": round(time, 3), "message": message}


def _warnings(time: float, sample: Sample, descriptors: Trend, memory: Trend) -> Iterator[tuple[str, str]]:
    count, limit = sample.descriptors, sample.descriptor_limit
    if start := descriptors.add(count, time, _LEAST_DESCRIPTORS):
        climb = f"from {start[0]:,} to {count:,} in {time - start[1]:,.0f} s, and the limit is {limit:,}"
        yield "descriptors-climb", f"open descriptors climbed {climb}. Look for files, or shared tensors, that are kept"
    if count >= _NEAR_LIMIT * limit > 0:
        yield "descriptors-near-limit", f"{count:,} of {limit:,} descriptors are open. Close some, or raise `ulimit -n`"
    if start := memory.add(sample.private, time, max(_LEAST_MEMORY, _LEAST_MEMORY_SHARE * sample.private)):
        climb = f"from {size_text(start[0])} to {size_text(sample.private)} in {time - start[1]:,.0f} s"
        yield "memory-climbs", f"private memory climbed {climb}. Look for a leak, or workers that copy Python objects"
