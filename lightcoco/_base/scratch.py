"""Hidden folders for unfinished work, which the next run clears if their process was killed."""

from __future__ import annotations

import errno
import os
import re
import shutil
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

import psutil

from lightcoco._base.locks import heartbeat
from lightcoco._base.processes import is_alive, pid_space

SCRATCH = re.compile(r"\.staging-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{32}")
_ABANDONED_SECONDS = 600


@contextmanager
def scratch_in(parent: Path, mode: int = 0o700) -> Iterator[Path]:
    """A folder of this process, from which files can be renamed into `parent`."""
    clear_abandoned(parent)
    folder = _new_name(parent)
    folder.mkdir(mode)
    try:
        with heartbeat(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(parent: Path) -> bool:
    """Remove the scratch folders of dead processes, and tell whether any other is left."""
    alive = False
    with suppress(OSError):
        for match in filter(None, map(SCRATCH.fullmatch, os.listdir(parent))):
            with suppress(OSError):
                folder = parent / match.group()
                if _is_abandoned(match["machine"], int(match["pid"]), folder.stat().st_mtime):
                    discard(folder)
                else:
                    alive = True
    return alive


def discard(folder: Path) -> None:
    """Renamed first, so that nobody opens or publishes what is half gone."""
    if folder.exists() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):  # it could be renamed, but not emptied
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
    shutil.rmtree(folder.rename(_new_name(folder.parent)), ignore_errors=True)


def _is_abandoned(machine: str, pid: int, last_beat: float) -> bool:
    silent = time.time() - last_beat > _ABANDONED_SECONDS
    if machine != pid_space():
        return silent
    if not is_alive(pid):
        return True
    with suppress(psutil.Error):
        # A suspended owner is silent but alive. One that started after the last beat only reuses the number.
        return silent and psutil.Process(pid).create_time() > last_beat
    return silent


def _new_name(parent: Path) -> Path:
    return parent / f".staging-{pid_space()}-{os.getpid()}-{uuid.uuid4().hex}"
