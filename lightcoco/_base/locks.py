"""A lock that only saves work. Safety comes from atomic renames, so giving up on it is always correct."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator

from lightcoco._base import log

HEARTBEAT_SECONDS = 5.0
PATIENCE_SECONDS = 120.0  # longer than NFS caches a file's times
_POLL_SECONDS = (0.02, 1.0)  # at first, and at most
_ANNOUNCE_SECONDS = 0.5


@contextmanager
def heartbeat(path: Path) -> Iterator[None]:
    """Keep touching `path`, to show processes on any host that its owner is alive."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def exclusive(path: Path, purpose: str) -> Iterator[None]:
    """Wait for the lock file, unless locks do not work here or its holder has stopped beating."""
    with ExitStack() as stack:
        with suppress(OSError):
            _acquire(path, purpose, stack)
        yield


def _acquire(path: Path, purpose: str, stack: ExitStack) -> None:
    started = last_change = time.monotonic()
    last_beat, announced = None, False
    while time.monotonic() - last_change < PATIENCE_SECONDS:
        # NFS locks only what is open for writing, and asks for a file's times when it is opened.
        with open(path, "ab", buffering=0) as file, suppress(BlockingIOError):
            beat = os.fstat(file.fileno()).st_mtime_ns
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(os.close, held := os.dup(file.fileno()))
            stack.callback(fcntl.flock, held, fcntl.LOCK_UN)  # closing would leave it with a child forked meanwhile
            stack.enter_context(heartbeat(path))
            return
        if beat != last_beat:
            last_beat, last_change = beat, time.monotonic()
        if not announced and time.monotonic() - started > _ANNOUNCE_SECONDS:
            announced = True
            log.warn(f"waiting for another process to {purpose}")
        time.sleep(min(_POLL_SECONDS[0] + (time.monotonic() - started) / 4, _POLL_SECONDS[1]))
    log.warn(f"the process that holds {path} shows no sign of life; going on without it")
