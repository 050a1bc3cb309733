"""Where the ranks of a job find a result: a folder that lasts while a process that has joined it is alive.

Each process locks one file for life, and leaves that file's name in the folders that it joins.
"""

from __future__ import annotations

import atexit
import fcntl
import glob
import logging
import multiprocessing.util
import os
import shutil
import socket
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterable, Iterator

from lightcoco._share.privacy import private_folder

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_TIDY = "tidy the cache directory"
_POLL_SECONDS = 0.01
_ANNOUNCE_SECONDS = 2.0
_REMIND_SECONDS = 60.0

logger = logging.getLogger("lightcoco")
_lives: dict[tuple[int, Path], Path] = {}
_turns: set[int] = set()  # descriptors


def _give_up_turns() -> None:
    """A fork that outlived a killed rank would keep its turn from the others."""
    while _turns:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), _turns.pop())


os.register_at_fork(after_in_child=_give_up_turns)


def join(key: str) -> Path:
    host, boot = socket.gethostname(), _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else "boot"
    node = private_folder("jobs", f"{host}@{boot}")
    folder = node / key
    if (os.getpid(), node) not in _lives:
        # Only these are sure to see the same locks: this host before a reboot, and its other containers.
        for each in {*node.parent.glob(f"{glob.escape(host)}@*"), *node.parent.glob(f"*@{boot}")}:
            with turn(each, _TIDY):
                _remove_abandoned(each)
    with turn(node, _TIDY):
        life = _life(node)
        if folder.exists():
            _remove_abandoned(node, [folder])
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / life.name).touch()
    return folder


@contextmanager
def turn(folder: Path, purpose: str) -> Iterator[None]:
    """Unlike a lock that only saves work, this one is never given up on: the kernel frees it if its holder dies."""
    path, announce = folder / "turn", time.monotonic() + _ANNOUNCE_SECONDS
    while True:
        with open(path, "a+") as file:
            if _try_lock(file.fileno()) and _is_still_at(file.fileno(), path):
                try:
                    _turns.add(file.fileno())
                    file.truncate(0)
                    print(os.getpid(), end="", file=file, flush=True)
                    yield
                finally:
                    _turns.discard(file.fileno())
                    path.unlink(missing_ok=True)
                return
            if time.monotonic() > announce:
                announce += _REMIND_SECONDS
                file.seek(0)
                logger.warning("lightcoco: process %d waits for process %s to %s", os.getpid(), file.read(), purpose)
        time.sleep(_POLL_SECONDS)


def _is_still_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _life(node: Path) -> Path:
    key = (os.getpid(), node)
    if key not in _lives or not _lives[key].exists():
        life = node / f"{uuid.uuid4().hex}.life"
        fcntl.flock(os.open(life, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
        _lives[key] = life
        # multiprocessing's forked children skip atexit, and its spawned ones forget finalizers made while importing.
        atexit.register(_leave, key)
        multiprocessing.util.Finalize(None, _leave, (key,), exitpriority=-100)
    return _lives[key]


def _leave(key: tuple[int, Path]) -> None:
    pid, node = key
    if pid == os.getpid() and key in _lives:
        with suppress(OSError), turn(node, _TIDY):
            _lives.pop(key).unlink()
            _remove_abandoned(node)


def _remove_abandoned(node: Path, folders: Iterable[Path] = ()) -> None:
    alive = set()
    for life in node.glob("*.life"):
        with open(life, "a") as file:
            if _try_lock(file.fileno()):
                life.unlink()
            else:
                alive.add(life.name)
    for folder in folders or filter(Path.is_dir, node.iterdir()):
        if alive.isdisjoint(os.listdir(folder)):
            shutil.rmtree(folder, ignore_errors=True)
