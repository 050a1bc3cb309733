"""Where the ranks that make one call find out who builds, and what became of the build."""

from __future__ import annotations

import fcntl
import logging
import os
import pickle
import time
from contextlib import suppress
from typing import Any, Callable, NamedTuple, TextIO

from lightcoco._base.errors import LightCocoError
from lightcoco._share import folders, turns
from lightcoco._share.job import Job
from lightcoco._share.once.effects import Effects

_ANNOUNCE_SECONDS = 2.0
_REMIND_SECONDS = 60.0

logger = logging.getLogger("lightcoco")


class Outcome(NamedTuple):
    """It has one of a file, a reason and an error."""

    file: str = ""  # the name of the result
    reason: str = ""  # why each rank must build for itself
    error: bytes = b""  # a pickled exception
    traceback: str = ""
    effects: Effects = Effects()
    stamps: dict[tuple[str, str], Any] = {}  # of what the builder read, as it left them  # noqa: RUF012


class Meeting:
    """A folder that lasts as long as any process that has made the call. Whoever holds its lock builds."""

    def __init__(self, key: str) -> None:
        self.folder = folders.Lease(folders.node_folder() / f"call-{key}").until_exit().folder
        self.outcome: Outcome | None = None
        self._lock: TextIO | None = None
        self._pid = os.getpid()

    def __enter__(self) -> Meeting:
        return self

    def __exit__(self, *error: Any) -> None:
        self.publish(Outcome(reason="the process that was building it was interrupted"))

    def admits(self, job: Job) -> bool:
        """False if another process has come here as the same rank, and so belongs to another job."""
        claim = self.folder / f"rank-{job.rank}"
        with suppress(FileExistsError):
            claim.symlink_to(job.task or "any")
        return os.readlink(claim) == (job.task or "any")

    def wait(self, name: str, on_delay: Callable[[], None]) -> None:
        """Until there is an outcome, or this process holds the lock."""
        announce, has_waited = time.monotonic() + _ANNOUNCE_SECONDS, False
        file = open(self.folder / "lock", "a+")  # noqa: SIM115
        try:
            for _ in turns.pauses():
                is_locked = _try_lock(file)
                if (self.folder / "outcome").exists():
                    self.outcome = folders.unpickle(self.folder / "outcome")
                    return
                file.seek(0)
                builder = file.read()
                if is_locked and builder and has_waited:
                    hint = "perhaps for lack of memory: one load must fit on the node"
                    raise LightCocoError(f"process {builder} was killed while it was building {name}, {hint}")
                if is_locked:
                    file.truncate(0)
                    print(os.getpid(), end="", file=file, flush=True)
                    self._lock = file
                    return
                on_delay()
                has_waited = True
                if time.monotonic() > announce:
                    announce += _REMIND_SECONDS
                    logger.warning("lightcoco: process %d waits for process %s to build %s", self._pid, builder, name)
        finally:
            if self._lock is None:
                file.close()

    def publish(self, outcome: Outcome) -> None:
        """Lets the other ranks go on. Only the first outcome counts, and none of a fork that the builder has made."""
        if self._lock is None or os.getpid() != self._pid:
            return
        lock, self._lock, self.outcome = self._lock, None, outcome
        with suppress(OSError), lock:  # on a full disk, the next rank finds no outcome and builds
            lock.truncate(0)
            (self.folder / "partial").write_bytes(pickle.dumps(outcome))
            (self.folder / "partial").replace(self.folder / "outcome")

    def is_first_to_say(self) -> bool:
        with suppress(OSError):
            (self.folder / "said").touch(exist_ok=False)
            return True
        return False


def _try_lock(file: TextIO) -> bool:
    """The kernel frees this lock if its holder dies, and a fork does not inherit it."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
