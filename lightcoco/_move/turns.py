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
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import Iterator

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._move import board as boards
from lightcoco._move import heap, loading, progress, room, watching
from lightcoco._move.board import SMALL_BUILD_BYTES, Board, Record, open_board
from lightcoco._move.heap import MIB

_ANNOUNCE_SECONDS = 5.0
_TRIALS = 8  # small builds in a row, after which a builder takes no more turns

memory_limit: float | None = None  # `lightcoco run --memory`

_calls: Counter[str] = Counter()
_small_builds: Counter[str] = Counter()
_builders: list[
    Turn
] = []  # that are running. What a process builds or loads meanwhile, in any thread, is in their turn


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
    except BaseException:
        mine.withdraw()
        raise
    finally:
        _builders.remove(mine)
    mine.finish()


@contextmanager
def turn_to_load(name: str, size: int) -> Iterator[Turn]:
    """For a load of JSON, which may take `size` bytes. A DataLoader's worker takes none, since training has begun.

    It does not wait for the processes that it has delayed, since they may need the memory that it is about to drop.
    """
    torch_data = sys.modules.get("torch.utils.data")
    is_worker = getattr(torch_data, "get_worker_info", lambda: None)() is not None
    mine = Turn(name, is_needed=not (_builders or is_worker), load_size=size)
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
        self._progress = progress.Progress()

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
            log.once(f"ranks take no turns{'' if memory_limit is None else ', and --memory has no effect'}: {error}")
        self.waited, self._started = time.monotonic() - self._started, time.monotonic()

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
        is_patient = self._progress.given_up.isdisjoint(building)
        return {
            pid: each
            for pid, each in building.items()
            if pid not in stalled or (is_patient and (each.get("load_size") or _held_by(pid, each) > SMALL_BUILD_BYTES))
        }

    def _cost(self, board: Board) -> tuple[int, float] | None:
        return (self._load_size, 0) if self._load_size else board.cost(self.key)

    def _obstacle(self, board: Board, building: dict[str, Record], stalled: set[str], free: float) -> str | None:
        """Why this process may not build beside these."""
        held = {pid: _held_by(pid, each) for pid, each in building.items()}
        cost = self._cost(board)
        if cost is None:
            builders = {pid: each for pid, each in building.items() if not each.get("load_size")}
            related = [
                pid for pid, each in builders.items() if board.job_name == each["job"] or self.name == each["name"]
            ]
            if at_work := set(related) - stalled:
                return f"its size is not known yet, so process {min(at_work)} builds alone"
            cost = max((held[pid] for pid in related), default=0), 0
        size, seconds = cost
        if not building or size <= SMALL_BUILD_BYTES:
            return None
        sizes = sum(
            max(held[pid], each.get("load_size") or (board.cost(each["key"], each["job"]) or (0, 0))[0])
            for pid, each in building.items()
        )
        free = 0.9 * free - (sizes - sum(held.values()))
        if size <= (free if memory_limit is None else min(free, memory_limit - sizes)):
            return None
        queued = len({self._pid, *(pid for pid, each in board.builds.items() if not each["is_building"])})
        expected = f". Expect up to {seconds * math.ceil(queued / len(building)):.0f} s" if seconds else ""
        takes = "may take" if self._load_size else "takes"
        return f"it {takes} {size // MIB:,} MiB, and only {len(building)} can run at once{expected}"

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
            if all(pid in stalled for pid, _ in delayed) or time.monotonic() - last_work > 2 * progress.IDLE_SECONDS:
                return


def _held_by(pid: str, build: Record) -> int:
    return max(0, heap.size(pid) - build["heap"])
