"""Judging from outside whether the processes that build are still at work."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Collection

import psutil

from lightcoco._move import heap
from lightcoco._move.heap import MIB

IDLE_SECONDS = 1.5  # without growing or computing
_PATIENCE_SECONDS = 120.0  # without growing. Slow storage looks the same as a wait for another rank
_BUSY = 0.05  # of a core


class Progress:
    """Follows each process with its children, since a builder may use a pool."""

    def __init__(self) -> None:
        self._samples: dict[str, tuple[float, float, int]] = {}  # when, processor seconds, and the largest heap so far
        self._last_growth: dict[str, float] = {}
        self._stalled: set[str] = set()
        self.given_up: set[str] = set()  # those of the stalled that seem unable to go on by themselves

    def stalled(self, building: Collection[str]) -> set[str]:
        for pid in building:
            if pid not in self._samples or time.monotonic() - self._samples[pid][0] > IDLE_SECONDS:
                (self._stalled.add if self._has_stalled(pid) else self._stalled.discard)(pid)
        return self._stalled & set(building)

    def _has_stalled(self, pid: str) -> bool:
        now, seconds, size, is_reading = time.monotonic(), 0.0, 0, False
        try:
            process = psutil.Process(int(pid))
            tree = [process, *process.children(recursive=True)] if pid in self._samples else [process]
            is_stopped = process.status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return True
        for each in tree:
            with suppress(psutil.Error):
                seconds += sum(each.cpu_times()[:4])
                size += heap.size(each.pid)
                is_reading |= each.status() == psutil.STATUS_DISK_SLEEP
        then, seconds_then, size_then = self._samples.get(pid, (now, seconds, -2 * MIB))
        self._samples[pid] = now, seconds, max(size, size_then)
        if has_grown := size > size_then + MIB:
            self._last_growth[pid] = now
        is_waiting = any(each.pid == os.getpid() for each in tree)  # for this process, which it has started
        if is_stopped or is_waiting or now - self._last_growth[pid] > _PATIENCE_SECONDS:
            self.given_up.add(pid)
            return True
        self.given_up.discard(pid)
        return not (has_grown or is_reading or abs(seconds - seconds_then) > _BUSY * (now - then))
