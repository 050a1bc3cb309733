"""Telling whether files are in use: each user holds a shared lock on one, which goes however the process ends.

The locks are Linux's open file description locks. As with `flock`, a forked child shares them. Unlike with `flock`, an
NFS server and its clients see each other's.
"""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import struct
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Callable, Iterable, Iterator

import psutil

from lightcoco._base.memory import libc

_TEST, _TRY, _WAIT = 36, 37, 38  # F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW, which Python 3.8 does not name
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
_RANGE = struct.Struct("hhqqi4x")  # struct flock
_ALWAYS_SEEN = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "apfs", "tmpfs", "overlay", "ceph", "gpfs"}


def take(path: Path) -> Callable[[], object]:
    """Hold a file until the returned function is called, once. Raises FileNotFoundError if it is gone.

    A lock lasts as long as a mapping of its file, so no descriptor is kept, except on overlayfs, where it does not.
    """
    byte = int.from_bytes(os.urandom(3), "little")  # this lock's own, so that it can be told from the others
    with _held(path, byte) as descriptor:
        address = libc.mmap(None, 1, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
    unmap = partial(libc.munmap, address, 1)
    if not _is_lost(path, byte):
        return unmap
    unmap()
    with _held(path, byte) as descriptor:
        return partial(os.close, os.dup(descriptor))


@contextmanager
def _held(path: Path, byte: int) -> Iterator[int]:
    with open(path, "rb") as file:
        with suppress(OSError):  # where locks do not work, `if_unused` knows that it cannot tell
            _lock(file.fileno(), _WAIT, fcntl.F_RDLCK, byte, 1)
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise FileNotFoundError(f"{path} has just been replaced")
        yield file.fileno()


def _is_lost(path: Path, byte: int) -> bool:
    with open(path, "rb") as file, suppress(OSError):
        return sys.platform != "linux" or _lock(file.fileno(), _TEST, fcntl.F_WRLCK, byte, 1) == fcntl.F_UNLCK
    return False


@contextmanager
def if_unused(paths: Iterable[Path], without_locks: bool = False) -> Iterator[bool]:
    """Whether nobody holds any of the files. If so, nobody can begin to within the block.

    `without_locks` is the answer on a file system that has none.
    """
    with ExitStack() as stack:
        try:
            for path in paths:
                file = stack.enter_context(open(path, "r+b"))
                _lock(file.fileno(), _TRY, fcntl.F_WRLCK)
                stack.callback(_lock, file.fileno(), _TRY, fcntl.F_UNLCK)  # a child may be forked meanwhile
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    raise FileNotFoundError
            is_unused = True
        except OSError as error:
            is_unused = without_locks and error.errno in _NO_LOCKS
        yield is_unused


def _lock(descriptor: int, command: int, kind: int, start: int = 0, length: int = 0) -> int:
    """By default the whole file. With `_TEST`, returns the kind of lock that is in the way."""
    if sys.platform == "linux":
        return _RANGE.unpack(fcntl.fcntl(descriptor, command, _RANGE.pack(kind, os.SEEK_SET, start, length, 0)))[0]
    operation = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}[kind]
    fcntl.flock(descriptor, operation | fcntl.LOCK_NB * (command == _TRY))
    return kind


def sees_all_hosts(path: Path) -> bool:
    """Some network file systems keep each host's locks to itself. Removing a file there could kill a running job."""
    place = os.path.join(os.path.realpath(path), "")
    above = [each for each in psutil.disk_partitions(all=True) if place.startswith(os.path.join(each.mountpoint, ""))]
    mount = max(reversed(above), key=lambda each: len(each.mountpoint), default=None)  # a later mount hides an earlier
    return mount is not None and _has_global_locks(mount.fstype, mount.opts.split(","))


def _has_global_locks(kind: str, options: list[str]) -> bool:
    if kind.startswith("nfs"):
        return not {"nolock", "local_lock=all", "local_lock=posix"}.intersection(options)
    return kind in _ALWAYS_SEEN or (kind == "lustre" and "flock" in options)
