"""Mapping, checksumming and replacing files."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
from pathlib import Path

import pyarrow as pa
import xxhash

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def map_file(path: Path) -> pa.Buffer:
    """The file's pages, with no descriptor left open. Python's own mmap would keep one.

    The kernel's read-ahead stays on: MADV_RANDOM makes a cold shuffled epoch slower (benchmarks/cold.py).
    """
    with pa.memory_map(os.fsencode(path)) as mapped:
        return mapped.read_buffer()


def advise(mapping: pa.Buffer, advice: int) -> None:
    """Give the kernel a hint about a whole mapping."""
    _madvise(mapping.address, mapping.size, advice)


def release(mapping: pa.Buffer) -> None:
    """Stop counting a mapping's pages against this process. They stay cached and readable."""
    advise(mapping, mmap.MADV_DONTNEED)


def checksum(path: Path | str, start: int = 0, size: int = 2**63) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while size and (piece := file.read(min(size, 1 << 18))):
            digest.update(piece)
            size -= len(piece)
    return digest.hexdigest()


def sync(path: Path) -> None:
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
    """Give `target` the bytes of `source`. An equal file stays: on NFS, replacing it kills the jobs that map it."""
    sync(source)
    try:
        os.link(source, target)  # unlike a rename, this cannot replace what a racing process has just put there
    except OSError:
        if not (target.exists() and checksum(target) == checksum(source)):
            move(source, target)
