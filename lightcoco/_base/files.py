"""Mapping, checksumming and replacing files."""

from __future__ import annotations

import ctypes
import mmap
import os
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Iterator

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
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: readers see the old file or the whole new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
