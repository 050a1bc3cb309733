"""Folders that the processes of one node use together, and that go when the last of them ends.

Each folder has a file named `users`, on which every process that uses the folder holds a shared lock. So a folder whose
file can be locked exclusively is unused, however its users ended. It still stays while a rank is awaited: an
empty file in `awaited/` has the name of that process, and counts while it lives.

The folders hold pickles, and whoever can write a pickle can run code. So they are their owner's alone.
"""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import glob
import mmap
import multiprocessing
import multiprocessing.util
import os
import pickle
import shutil
import socket
import stat
import time
import uuid
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterator, TextIO

import psutil

from lightcoco._base import holds
from lightcoco._base.errors import LightCocoError
from lightcoco._base.memory import libc
from lightcoco._base.paths import make_cache
from lightcoco._base.processes import boot_id, pid_space
from lightcoco._move import peers

# Under `top_name()` in the cache directory. Earlier releases use "nodes", with locks that do not see these.
NODES, KEPT, SIZES = "hosts", "kept", "sizes"
_OUT_OF_SIGHT_SECONDS = 86400  # for which an awaited process of another host or container is taken to live
_MAP_NORESERVE = 0x4000  # else a file larger than memory is refused, in case all of it were written to

_nodes: set[tuple[int, Path]] = set()  # those that a process has used, by its pid
_leases: weakref.WeakSet[Lease] = weakref.WeakSet()
_leases_until_exit: dict[Path, Lease] = {}
_exit_tasks: dict[int, list[Callable[[], None]]] = {}  # by pid, since a fork inherits this


def top_name() -> str:
    return f"share-{os.geteuid()}"


def private_folder(*names: str) -> Path:
    """A folder under the cache directory, made if need be."""
    folder = make_cache()
    for name in (top_name(), *names):
        folder = folder / name
        folder.mkdir(mode=0o700, exist_ok=True)
        check_private(folder)
    return folder


def check_private(folder: Path, cure: str = "Remove it, or set LIGHTCOCO_CACHE to another folder") -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise LightCocoError(f"{folder} must be a folder that you own and that nobody else may use (mode 700). {cure}")


def open_own(path: Path) -> BinaryIO:
    """Whoever can write to the cache directory could swap a folder after it was checked, but not forge an owner."""
    check_private(path.parent)
    file = open(path, "rb")  # noqa: SIM115
    if os.fstat(file.fileno()).st_uid != os.geteuid():
        file.close()
        raise LightCocoError(f"{path} belongs to another user, so lightcoco will not unpickle it. Remove it")
    return file


def unpickle(path: Path) -> Any:
    with open_own(path) as file:
        return pickle.load(file)


def map_privately(path: Path) -> memoryview:
    """A copy-on-write mapping. Python's own mmap would keep a descriptor, and pyarrow's cannot copy on write."""
    with open_own(path) as file:
        size = os.fstat(file.fileno()).st_size
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
        start = libc.mmap(None, size, protection, flags, file.fileno(), 0)
    if start == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    pages = (ctypes.c_char * size).from_address(start)
    weakref.finalize(pages, libc.munmap, start, size).atexit = False
    return memoryview(pages).cast("B")


def node_folder() -> Path:
    """This node's. A process's first call removes what killed jobs have left, on any node."""
    node = private_folder(NODES, f"{socket.gethostname()}@{boot_id()}")
    if (os.getpid(), node) not in _nodes:
        _nodes.add((os.getpid(), node))
        for each in node.parent.iterdir():
            if _sees_locks_of(each):
                tidy(each)
                if each != node:
                    with suppress(OSError):
                        each.rmdir()
    return node


def _sees_locks_of(node: Path) -> bool:
    host, _, boot = node.name.rpartition("@")
    return host == socket.gethostname() or boot == boot_id() or holds.sees_all_hosts(node)


class Lease:
    """The use of one folder, which lasts until `release`, until this object is dropped, or until the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        remove_if_unused(folder)  # what a killed job has left under this name
        while (let_go := _hold(folder)) is None:
            pass
        self.release = weakref.finalize(self, _give_up, let_go, folder)
        self.release.atexit = False
        _leases.add(self)
        at_exit(_leave)

    def until_exit(self) -> Lease:
        _leases_until_exit[self.folder] = self
        return self

    @contextmanager
    def locked(self, name: str) -> Iterator[TextIO]:
        """A file of the folder, to this process alone."""
        with open(self.folder / name, "a+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield file


def try_lock(file: TextIO) -> bool:
    """The kernel frees this lock if its holder dies. Unlike a `flock`, it is not inherited by a fork."""
    with suppress(BlockingIOError, PermissionError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _hold(folder: Path) -> Callable[[], object] | None:
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):  # it was unused, and another process has just removed it
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        (folder / "users").touch()
        return holds.take(folder / "users")
    return None


def _give_up(let_go: Callable[[], object], folder: Path) -> None:
    let_go()
    remove_if_unused(folder)


@contextmanager
def _if_unused(folder: Path) -> Iterator[bool]:
    """Whether nobody uses the folder. If so, nobody can start to within the block."""
    with suppress(OSError):  # a process may have been killed before it made the file
        (folder / "users").touch()
    with holds.if_unused([folder / "users"]) as is_unused:
        yield is_unused and not _is_awaited(folder)


def _is_awaited(folder: Path) -> bool:
    """By its own `awaited/`, or by a link to that of another folder."""
    for mark in map(Path, glob.glob(f"{glob.escape(str(folder))}/{peers.AWAITED}*/*")):
        with suppress(FileNotFoundError):
            is_recent = time.time() - mark.stat().st_mtime < _OUT_OF_SIGHT_SECONDS
            if peers.is_alive(mark.name) if mark.name.endswith(pid_space()) else is_recent:
                return True
    return False


def is_used(folder: Path) -> bool:
    with _if_unused(folder) as is_unused:
        return not (is_unused and _sees_locks_of(folder.parent))


def remove_if_unused(folder: Path) -> bool:
    with _if_unused(folder) as is_unused:
        if not is_unused:
            return False
        try:
            removed = folder.rename(folder.with_name(f"removed-{uuid.uuid4().hex}"))  # so that nobody joins a half
        except OSError:
            return False
    shutil.rmtree(removed, ignore_errors=True)
    return True


def tidy(parent: Path) -> None:
    with suppress(OSError):
        for folder in parent.iterdir():
            remove_if_unused(folder)


def at_exit(task: Callable[[], None]) -> None:
    """Run `task` once, when this process ends and its workers have. Tasks that were added later run first."""
    if os.getpid() not in _exit_tasks:
        _exit_tasks[os.getpid()] = [_leave]
        # multiprocessing's forked children skip atexit, and its spawned ones forget finalizers made while importing.
        atexit.register(_exit_after_workers)
        multiprocessing.util.Finalize(None, run_exit_tasks, exitpriority=-100)
    if task not in _exit_tasks[os.getpid()]:
        _exit_tasks[os.getpid()].append(task)


def _exit_after_workers() -> None:
    if multiprocessing.active_children():  # multiprocessing ends them later, and then runs its finalizers
        multiprocessing.util.Finalize(None, run_exit_tasks, exitpriority=-100)
    else:
        run_exit_tasks()


def run_exit_tasks() -> None:
    tasks = _exit_tasks.get(os.getpid(), [])
    while tasks:
        with suppress(OSError, LightCocoError):
            tasks.pop()()


def _leave() -> None:
    for _, node in _nodes:
        # Two processes that end together would otherwise each leave the folders for the other.
        for mark in node.glob(f"*/{peers.AWAITED}/{peers.name_of(psutil.Process())}"):
            mark.unlink(missing_ok=True)
    for lease in list(_leases):
        # Calling a finalizer does nothing once weakref's own exit handler has run, which may be before this one.
        if pending := lease.release.detach():
            _give_up(*pending[2])
    for _, node in _nodes:
        tidy(node)
