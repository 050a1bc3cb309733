"""Letting only as many processes build at once as fit in memory.

Turns are advice. Whenever there is a doubt, a process is let in, so the worst case is the peak that the job has without
lightcoco. Three rules keep a wait from becoming a hang:

- A builder that calls a collective ends its turn there, since the other ranks have to join it.
- A builder that has stalled may be waiting for another rank. It holds others back only if it has data beside which
  theirs would not fit, and then not for long. It is judged from outside, since it may hold the GIL.
- A builder that ends its turn waits for those of its job that were delayed, or its next collective might time out.
"""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import Collection, Iterator

import psutil

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.log import MIB
from lightcoco._move import heap, job, loading, peers, room, summary, watching
from lightcoco._move.board import SMALL_BUILD_BYTES, Board, Record, measured_here, open_board

_ANNOUNCE_SECONDS = 5.0
_TRIALS = 8  # small builds in a row, after which a builder takes no more turns
_IDLE_SECONDS = 1.5  # without growing or computing, after which a builder has stalled
_PATIENCE_SECONDS = 120.0  # without growing. Slow storage looks the same as a wait for another rank
_BUSY = 0.05  # of a core

_calls: Counter[str] = Counter()
_small_builds: Counter[str] = Counter()
_builders: list[Turn] = []  # that are running. What any thread builds or loads meanwhile is in their turn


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
    mine = Turn(name, is_needed=not _builders and _small_builds[name] < _TRIALS)
    _builders.append(mine)
    try:
        with mine.watches:
            yield mine
        mine.finish()
    finally:
        _builders.remove(mine)
        mine.withdraw()


@contextmanager
def turn_to_load(name: str, size: int) -> Iterator[Turn]:
    """For a load of JSON, which may take `size` bytes. A DataLoader's worker takes none, since training has begun.

    It does not wait for the processes that it has delayed, since they may need the memory that it is about to drop.
    """
    mine = Turn(name, is_needed=not (_builders or peers.is_loader_worker()), load_size=size)
    try:
        mine.wait_for_room()
        yield mine
    finally:
        mine.withdraw()


class Turn:
    def __init__(self, name: str, is_needed: bool, load_size: int | None = None) -> None:
        """Only a load of JSON has a `load_size`. A builder is measured by the first process that runs it."""
        self.name, self.key, self._load_size = name, next_key(name), load_size
        self.watches = ExitStack()
        self._growth: heap.Growth | None = None  # since it began to build
        self.waited = 0.0
        self._pid, self._is_needed, self._is_on_board = str(os.getpid()), is_needed, False
        self._started = time.monotonic()
        self._progress = _Progress()
        summary.note_turn(0)

    def queue(self) -> None:
        """Tell the others that this process is held up, and may yet have to build."""
        if self._is_needed and not self._is_on_board:
            with suppress(OSError, LightCocoError), open_board() as board:
                self._post(board, is_building=False)

    def wait(self) -> None:
        """For a builder: waits for room, and then begins to watch and measure it."""
        self.wait_for_room()
        if self._is_needed:
            self.watches.enter_context(watching.on_collective(self._let_others_in))
            self.watches.enter_context(loading.of_every_text())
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
            "load_size": self._load_size,
        }
        self._is_on_board = True

    def wait_for_room(self) -> None:
        try:
            if self._is_needed:
                self._ask_until_let_in()
        except (OSError, LightCocoError) as error:
            of_option = "" if job.options.memory is None else ", and --memory has no effect"
            log.once(f"ranks take no turns{of_option}: {error}")
        self.waited, self._started = time.monotonic() - self._started, time.monotonic()
        summary.note_turn(self.waited)

    def _ask_until_let_in(self) -> None:
        stalled: set[str] = set()
        has_said = False
        for _ in pauses():
            if self._load_size and _builders:  # another thread has begun one meanwhile
                return
            free = room.free_memory()  # not under the board's lock, since this may be slow
            with open_board() as board:
                building = {pid: each for pid, each in board.builds.items() if each["is_building"] and pid != self._pid}
                obstacle = self._obstacle(board, self._that_count(building, stalled), stalled, free)
                self._post(board, is_building=obstacle is None)
                is_long = self._cost(board) or stalled or time.monotonic() - self._started > _ANNOUNCE_SECONDS
            if obstacle is None:
                return
            if is_long and not has_said:
                has_said = True
                verb = "load" if self._load_size else "build"
                log.warn(f"process {self._pid} waits to {verb} {self.name}: {obstacle}")
            stalled = self._progress.stalled(building)

    def _that_count(self, building: dict[str, Record], stalled: set[str]) -> dict[str, Record]:
        """A stalled process counts while it holds memory or loads JSON. But once one is given up, none of them does."""
        is_patient = not any(map(self._progress.is_given_up.get, building))
        return {
            pid: each
            for pid, each in building.items()
            if pid not in stalled or (is_patient and (each["load_size"] or _held_by(pid, each) > SMALL_BUILD_BYTES))
        }

    def _cost(self, board: Board) -> tuple[int, float] | None:
        return (self._load_size, 0) if self._load_size else board.cost(self.key)

    def _is_related(self, board: Board, build: Record) -> bool:
        """Whether that build may be about to measure this one's size."""
        return not build["load_size"] and (board.job_name == build["job"] or self.name == build["name"])

    def _obstacle(self, board: Board, building: dict[str, Record], stalled: set[str], free: float) -> str | None:
        """Why this process may not build beside these."""
        held = {pid: _held_by(pid, each) for pid, each in building.items()}
        cost = self._cost(board)
        if cost is None:
            related = {pid for pid, each in building.items() if self._is_related(board, each)}
            if at_work := related - stalled:
                return f"its size is not known yet, so process {min(at_work)} builds alone"
            cost = max((held[pid] for pid in related), default=0), 0
        size, seconds = cost
        if not building or size <= SMALL_BUILD_BYTES:
            return None
        sizes = sum(
            max(held[pid], each["load_size"] or (board.cost(each["key"], each["job"]) or (0, 0))[0])
            for pid, each in building.items()
        )
        free = 0.9 * free - (sizes - sum(held.values()))
        if size <= (free if job.options.memory is None else min(free, job.options.memory - sizes)):
            return None
        queued = len({self._pid, *(pid for pid, each in board.builds.items() if not each["is_building"])})
        expected = f". Expect up to {seconds * math.ceil(queued / len(building)):.0f} s" if seconds else ""
        takes = "may take" if self._load_size else "takes"
        return f"it {takes} {log.size_text(size)}, and only {len(building)} can run at once{expected}"

    def _let_others_in(self) -> None:
        if self._is_on_board and self._pid == str(os.getpid()):
            self._leave_board()

    def withdraw(self) -> None:
        """Leave the board without a measurement, and without waiting for anybody."""
        if self._is_on_board and self._pid == str(os.getpid()):
            with suppress(OSError, LightCocoError), open_board() as board:
                if board.builds.get(self._pid, {}).get("key") == self.key:  # else another thread has the place now
                    del board.builds[self._pid]

    def finish(self) -> None:
        if self._growth is not None:
            _small_builds[self.name] = 0 if self.has_grown(SMALL_BUILD_BYTES) else _small_builds[self.name] + 1
        if self._is_needed and self._pid == str(os.getpid()):
            measured_here.add(self.key)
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
            self._wait_for_delayed({(pid, each["key"]) for pid, each in of_job.items() if each["was_delayed"]})

    def _wait_for_delayed(self, delayed: set[tuple[str, str]]) -> None:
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
    """Judges whether the processes that build are at work. Each counts with its children, since it may use a pool."""

    def __init__(self) -> None:
        self._samples: dict[str, tuple[float, float, int]] = {}  # when, processor seconds, and the largest heap so far
        self._last_growth: dict[str, float] = {}
        self._is_stalled: dict[str, bool] = {}
        self.is_given_up: dict[str, bool] = {}  # whether it seems unable to go on by itself

    def stalled(self, building: Collection[str]) -> set[str]:
        for pid in building:
            if pid not in self._samples or time.monotonic() - self._samples[pid][0] > _IDLE_SECONDS:
                self._is_stalled[pid] = self._has_stalled(pid)
        return {pid for pid in building if self._is_stalled[pid]}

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
        self.is_given_up[pid] = is_stopped or is_waiting or now - self._last_growth[pid] > _PATIENCE_SECONDS
        is_at_work = has_grown or is_reading or abs(seconds - seconds_then) > _BUSY * (now - then)
        return self.is_given_up[pid] or not is_at_work


def _held_by(pid: str, build: Record) -> int:
    return max(0, heap.size(pid) - build["heap"])
