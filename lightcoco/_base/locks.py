"""A lock that only saves work. Safety comes from atomic renames, so giving up on it is always correct."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from contextlib import contextmanager, suppress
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
    descriptor = _acquire(path, purpose)
    if descriptor is None:
        yield
        return
    try:
        with heartbeat(path):
            yield
    finally:
        # Closing alone would leave the lock with a child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _acquire(path: Path, purpose: str) -> int | None:
    started = last_change = time.monotonic()
    last_beat, announced = None, False
    while time.monotonic() - last_change < PATIENCE_SECONDS:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
        except OSError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            beat = os.fstat(descriptor).st_mtime_ns
            os.close(descriptor)
        except OSError:
            os.close(descriptor)
            return None
        if beat != last_beat:
            last_beat, last_change = beat, time.monotonic()
        if not announced and time.monotonic() - started > _ANNOUNCE_SECONDS:
            announced = True
            log.warn(f"waiting for another process to {purpose}")
        time.sleep(min(_POLL_SECONDS[0] + (time.monotonic() - started) / 4, _POLL_SECONDS[1]))
    log.warn(f"the process that holds {path} shows no sign of life; going on without it")
    return None
