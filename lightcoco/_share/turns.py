"""Letting only as many processes build at once as fit in memory.

Turns are advice. Whenever there is a doubt, a process is let in, so the worst case is the peak that the job has without
lightcoco. Three rules keep a wait from becoming a hang:

- A builder that calls a collective ends its turn there, since the other ranks have to join it.
- A builder that has stalled holds nobody back. It is judged from outside, since it may hold the GIL.
- A process that ends its turn waits for those of its job that were delayed, or its next collective might time out.
"""

from __future__ import annotations

import logging
import math
import os
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import Iterator

import psutil

from lightcoco._base.errors import LightCocoError
from lightcoco._share import board as boards
from lightcoco._share import heap, watching
from lightcoco._share.board import SMALL_BUILD_BYTES, Board, Record, open_board
from lightcoco._share.heap import MIB

_IDLE_SECONDS = 1.5  # without growing or computing
_SPINNING_SECONDS = 120.0  # computing without growing, as in a loop that waits for another rank
_BUSY = 0.05  # of a core
_ANNOUNCE_SECONDS = 5.0
_TRIALS = 8  # small builds in a row, after which a builder takes no more turns

logger = logging.getLogger("lightcoco")
memory_limit: float | None = None  # `lightcoco run --memory`

_calls: Counter[str] = Counter()
_small_builds: Counter[str] = Counter()
_current: list[Turn] = []  # a builder inside another is part of its turn


def pauses() -> Iterator[None]:
    """For a loop that waits: the pauses are short at first, and then a fifth of a second."""
    seconds = 0.0005
    while True:
        yield
        time.sleep(seconds)
        seconds = min(2 * seconds, 0.2)


def next_key(name: str) -> str:
    """A process's nth call of a builder is taken to be the same as the nth call in the job's other processes."""
    _calls[name] += 1
    return f"{name} {_calls[name]}"


@contextmanager
def turn(name: str) -> Iterator[Turn]:
    """The block calls `wait` before it builds."""
    mine = Turn(name, is_needed=not _current and _small_builds[name] < _TRIALS)
    _current.append(mine)
    try:
        with mine.watches:
            yield mine
    except BaseException:
        mine.abandon()
        raise
    finally:
        _current.remove(mine)
    mine.finish()


class Turn:
    def __init__(self, name: str, is_needed: bool) -> None:
        self.name, self.key = name, next_key(name)
        self.watches = ExitStack()
        self._growth: heap.Growth | None = None  # since it began to build
        self.waited = 0.0
        self._pid, self._is_needed, self._is_on_board = str(os.getpid()), is_needed, False
        self._started = time.monotonic()
        self._progress = _Progress()

    def queue(self) -> None:
        """Tell the others that this process is held up, and may yet have to build."""
        if self._is_needed and not self._is_on_board:
            with suppress(OSError, LightCocoError), open_board() as board:
                self._post(board, is_building=False)

    def wait(self) -> None:
        if self._is_needed:
            with suppress(OSError, LightCocoError):
                self._wait_for_room()
            self.watches.enter_context(watching.on_collective(self._let_others_in))
        self.watches.enter_context(heap.quick_json())
        self.waited, self._started = time.monotonic() - self._started, time.monotonic()
        self._growth = heap.Growth()

    def has_grown(self, size: int) -> bool:
        return self._growth is not None and self._growth.peak() > size

    def _post(self, board: Board, is_building: bool) -> None:
        board.builds[self._pid] = {
            "job": board.job_name,
            "name": self.name,
            "key": self.key,
            "is_building": is_building,
            "was_delayed": self._is_on_board or not is_building,
            "heap": heap.size(),
        }
        self._is_on_board = True

    def _wait_for_room(self) -> None:
        ignored: set[str] = set()
        has_said = False
        for _ in pauses():
            with open_board() as board:
                building = {pid: each for pid, each in board.builds.items() if each["is_building"] and pid != self._pid}
                obstacle = self._obstacle(board, {pid: each for pid, each in building.items() if pid not in ignored})
                self._post(board, is_building=obstacle is None)
                is_long = board.cost(self.key) is not None or time.monotonic() - self._started > _ANNOUNCE_SECONDS
            if obstacle is None:
                return
            if is_long and not has_said:
                has_said = True
                logger.warning("lightcoco: process %s waits to build %s: %s", self._pid, self.name, obstacle)
            ignored = self._progress.stalled(building)

    def _obstacle(self, board: Board, building: dict[str, Record]) -> str | None:
        """Why this process may not build beside these."""
        cost = board.cost(self.key)
        if cost is None:
            related = [
                pid for pid, each in building.items() if board.job_name == each["job"] or self.name == each["name"]
            ]
            return f"its size is not known yet, so process {related[0]} builds alone" if related else None
        size, seconds = cost
        if not building or size <= SMALL_BUILD_BYTES:
            return None
        sizes = {pid: (board.cost(each["key"], each["job"]) or (0, 0))[0] for pid, each in building.items()}
        to_come = sum(max(0, sizes[pid] - (heap.size(pid) - each["heap"])) for pid, each in building.items())
        room = 0.9 * heap.free_memory() - to_come
        if memory_limit is not None:
            room = min(room, memory_limit - sum(sizes.values()))
        if size <= room:
            return None
        queued = len({self._pid, *(pid for pid, each in board.builds.items() if not each["is_building"])})
        expected = seconds * math.ceil(queued / len(building))
        return f"it takes {size // MIB:,} MiB, and only {len(building)} can run at once. Expect up to {expected:.0f} s"

    def _let_others_in(self) -> None:
        if self._is_on_board and self._pid == str(os.getpid()):
            self._leave_board()

    def abandon(self) -> None:
        if self._is_on_board and self._pid == str(os.getpid()):
            with suppress(OSError, LightCocoError), open_board() as board:
                board.builds.pop(self._pid, None)

    def finish(self) -> None:
        if self._growth is not None:
            _small_builds[self.name] = 0 if self.has_grown(SMALL_BUILD_BYTES) else _small_builds[self.name] + 1
        if self._is_needed and self._pid == str(os.getpid()):
            boards.measured_here.add(self.key)
            self._leave_board()

    def _leave_board(self) -> None:
        self._is_on_board = False
        with suppress(OSError, LightCocoError):
            with open_board() as board:
                board.builds.pop(self._pid, None)
                if self._growth is not None:
                    record = board.record(self.key)
                    size, seconds = record.get("measured", (0, 0))
                    record["measured"] = max(size, self._growth.peak()), max(seconds, time.monotonic() - self._started)
                of_job = {pid: each for pid, each in board.builds.items() if each["job"] == board.job_name}
            self._wait_for({(pid, each["key"]) for pid, each in of_job.items() if each["was_delayed"]})

    def _wait_for(self, delayed: set[tuple[str, str]]) -> None:
        last_work = time.monotonic()
        for _ in pauses() if delayed else ():
            with open_board() as board:
                building = {pid: each for pid, each in board.builds.items() if each["is_building"]}
                delayed &= {(pid, each["key"]) for pid, each in board.builds.items()}
            stalled = self._progress.stalled(building)
            if len(stalled) < len(building):
                last_work = time.monotonic()
            if all(pid in stalled for pid, _ in delayed) or time.monotonic() - last_work > 2 * _IDLE_SECONDS:
                return


class _Progress:
    """Follows building processes from outside, each with its children, since a builder may use a pool."""

    def __init__(self) -> None:
        self._samples: dict[str, tuple[float, float, int]] = {}  # when, processor seconds, and the largest heap so far
        self._last_growth: dict[str, float] = {}
        self._stalled: set[str] = set()

    def stalled(self, building: dict[str, Record]) -> set[str]:
        for pid in building:
            if pid not in self._samples or time.monotonic() - self._samples[pid][0] > _IDLE_SECONDS:
                (self._stalled.add if self._has_stalled(pid) else self._stalled.discard)(pid)
        return self._stalled & set(building)

    def _has_stalled(self, pid: str) -> bool:
        now, seconds, size, is_reading = time.monotonic(), 0.0, 0, False
        try:
            process = psutil.Process(int(pid))
            tree = [process, *process.children(recursive=True)] if pid in self._samples else [process]
        except psutil.Error:
            return True
        for each in tree:
            with suppress(psutil.Error):
                seconds += sum(each.cpu_times()[:4])
                size += heap.size(each.pid)
                is_reading |= each.status() == psutil.STATUS_DISK_SLEEP
        then, seconds_then, size_then = self._samples.get(pid, (now, seconds, -2 * MIB))
        self._samples[pid] = now, seconds, max(size, size_then)
        if any(each.pid == os.getpid() for each in tree):  # the builder has started this process, and may wait for it
            return True
        if size > size_then + MIB:
            self._last_growth[pid] = now
            return False
        is_working = is_reading or abs(seconds - seconds_then) > _BUSY * (now - then)
        return not is_working or now - self._last_growth[pid] > _SPINNING_SECONDS
