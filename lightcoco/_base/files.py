"""Mapping, checksumming and replacing files."""

from __future__ import annotations

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable

import pyarrow as pa
import xxhash

from lightcoco._base.memory import libc
from lightcoco._base.paths import is_unasked

_HASHED_AT_ONCE = 4 << 20


def release(pages: pa.Buffer) -> None:
    """Stop counting a mapping's pages against this process. They stay cached and readable."""
    libc.madvise(pages.address, pages.size, mmap.MADV_DONTNEED)


class Mapped:
    """A file's pages, and which copy of the file they are. Python's own mmap would keep a descriptor open.

    The kernel's read-ahead stays on, since MADV_RANDOM makes a cold shuffled epoch slower.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, stamp_of([path.stat()])
        with pa.memory_map(os.fsencode(path)) as mapped:
            self.pages = mapped.read_buffer()

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return stamp_of([self.path.stat()]) == self.stamp
        return False

    def hashed(self, digest: Any, size: int) -> Any:
        """Feed the first bytes to an xxhash object, without keeping them resident."""
        for start in range(0, size, _HASHED_AT_ONCE):
            digest.update(piece := self.pages.slice(start, min(_HASHED_AT_ONCE, size - start)))
            release(piece)
        return digest


def stamp_of(stats: Iterable[os.stat_result], prefix: str = "") -> str:
    """It changes when one of the files is written or replaced."""
    digest = xxhash.xxh3_64(os.fsencode(prefix))
    for stat in stats:
        digest.update(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino};".encode())
    return digest.hexdigest()


def size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def checksum(path: Path | str, start: int = 0, size: int = 2**63) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while size and (piece := file.read(min(size, 1 << 18))):
            digest.update(piece)
            size -= len(piece)
    return digest.hexdigest()


def sync(path: Path) -> None:
    if is_unasked(path):  # such a store is checked before use, and made again if a crash has damaged it
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # CIFS and FUSE cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def move(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except FileNotFoundError:
        # NFS reports failure when it retries a rename that had succeeded.
        if not (source.parent.exists() and target.exists()) or source.exists():
            raise


def install(source: Path, target: Path) -> None:
    """Give `target` the bytes of `source`. An equal file stays: on NFS, replacing it kills the jobs that map it.

    Nothing is synced: that is up to the caller.
    """
    try:
        os.link(source, target)  # unlike a rename, this cannot replace what a racing process has just put there
    except OSError:
        if not (target.exists() and checksum(target) == checksum(source)):
            move(source, target)
