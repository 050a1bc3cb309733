"""A result's file: a pickle for each record, then the blobs (arrays and indexes), then a table of contents.

A file is named by a digest of its bytes. So processes that have written equal bytes end up mapping one file.
"""

from __future__ import annotations

import os
import pickle
import struct
import tempfile
import uuid
import weakref
from array import array
from itertools import accumulate
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
import xxhash

from lightcoco._base.errors import LightCocoError
from lightcoco._base.memory import share_heap_with_forks
from lightcoco._containers import Source
from lightcoco._containers.codec import PROTOCOL
from lightcoco._move import folders

RESULT = "result"
_ALIGNMENT = 64
_FOOTER = struct.Struct("<q")  # the size of the table of contents

_mapped: weakref.WeakSet[MappedFile] = weakref.WeakSet()
# A worker opens its files some time after it was started, by when this process may have dropped them.
_given_to_workers: weakref.WeakKeyDictionary[Any, list[MappedFile]] = weakref.WeakKeyDictionary()


class Unshareable(Exception):
    """Why a result cannot be written, or may not serve another rank."""


class Column(NamedTuple):
    """The items of a container: record numbers, or the integers themselves. As a range, or in a numbered blob."""

    codes: Any
    is_integers: bool = False


class Contents(NamedTuple):
    root: bytes
    blobs: list[tuple[int, int]]  # start and size. The last holds the records' offsets
    first_linked: int | None
    arrays: list[tuple[Any, ...]]
    containers: list[tuple[Any, ...]]
    inner_links: list[Any]  # what records link to, apart from one another
    needs: list[str]  # the names of other files, whose stand-ins are a part of the result


class MappedFile(Source):
    """No descriptor stays open. The file is removed once no process has one of these."""

    def __init__(self, folder: Path, in_memory: Path | None = None) -> None:
        share_heap_with_forks()
        self.name, self.path = folder.name, in_memory or folder / RESULT
        self.companions: list[MappedFile] = []  # which stay as long as this one does
        try:
            self._lease = None if in_memory else folders.Lease(folder)
            self._bytes = folders.map_privately(self.path)
        except FileNotFoundError:
            raise LightCocoError(f"{self.path} was removed just as this process was about to open it") from None
        _mapped.add(self)
        self.size = len(self._bytes)
        (size,) = _FOOTER.unpack(self._bytes[-_FOOTER.size :])
        self.contents: Contents = pickle.loads(self._bytes[-_FOOTER.size - size :])
        self._offsets = self.blob(-1).cast("q")
        if self.contents.first_linked is not None:
            self.first_linked = self.contents.first_linked

    def keep_until_exit(self) -> None:
        """For a file that another process may ask for at any time."""
        if self._lease:
            self._lease.until_exit()

    def keep_with_its_parts(self) -> None:
        """The stand-ins of other files may be all that a result consists of."""
        for each in list(_mapped):
            if each.name in self.contents.needs:
                each.companions.append(self)

    def __reduce__(self) -> Any:
        if (worker := get_spawning_popen()) is not None:
            _given_to_workers.setdefault(worker, []).append(self)
        if not self.path.exists():
            self._write_again()
        return MappedFile, (self.path.parent,) if self._lease else (Path(self.name), self.path)

    def _write_again(self) -> None:
        """The cache was emptied, as people do when a disk fills. The mapping still has every byte."""
        try:
            scratch = scratch_folder()
            (scratch.folder / RESULT).write_bytes(self._bytes)
            again = publish(scratch.folder / RESULT, self.name)
        except OSError:
            with tempfile.TemporaryFile(dir="/dev/shm") as file:  # conda's Python has no `memfd_create`
                file.write(self._bytes)
                descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, descriptor)
            again = MappedFile(Path(self.name), Path(f"/proc/{os.getpid()}/fd/{descriptor}"))
        self.path, self._lease = again.path, again._lease

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self._bytes[self._offsets[number] : self._offsets[number + 1]])

    def pickled(self, number: int) -> Any:
        return self._bytes[self._offsets[number] : self._offsets[number + 1]].tobytes()

    def blob(self, number: int) -> memoryview:
        start, size = self.contents.blobs[number]
        return self._bytes[start : start + size]


def open_file(name: str) -> MappedFile:
    return MappedFile(folders.node_folder() / name)


def open_with_parts(name: str) -> list[MappedFile]:
    file = open_file(name)
    return [file, *map(open_file, file.contents.needs)]


def publish(path: Path, name: str) -> MappedFile:
    """Move a finished file to the folder of its name, unless another process has put the same bytes there."""
    lease = folders.Lease(folders.node_folder() / name)
    with lease.locked("lock"):
        if not (lease.folder / RESULT).exists():
            path.rename(lease.folder / RESULT)
    return MappedFile(lease.folder)


def scratch_folder() -> folders.Lease:
    return folders.Lease(folders.node_folder() / f"partial-{uuid.uuid4().hex}")


class Output:
    """A file that is being written. It is removed on leaving the `with` block, unless `close` has published it."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._scratch, self._limit = scratch_folder(), limit
        self._path = self._scratch.folder / RESULT
        self._file = open(self._path, "w+b", buffering=0)  # noqa: SIM115
        self._digest = xxhash.xxh3_128()
        self._offsets = array("q", [0])
        self._size = 0
        self._first_linked: int | None = None
        self._blobs: list[np.ndarray] = []
        self._arrays: list[tuple[Any, ...]] = []
        self.containers: list[tuple[Any, ...]] = []
        self.inner_links: set[Any] = set()
        self.needs: set[str] = set()

    def __enter__(self) -> Output:
        return self

    def __exit__(self, *error: Any) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)  # a fork that was made meanwhile would keep the folder
        self._scratch.release()

    @property
    def count(self) -> int:
        return len(self._offsets) - 1

    def add_records(self, pickles: list[bytes], is_linked: bool = False) -> range:
        first, start = self.count, self._size
        self._write(b"".join(pickles))
        if is_linked and self._first_linked is None:
            self._first_linked = first
        self._offsets[-1:] = array("q", accumulate(map(len, pickles), initial=start))
        return range(first, self.count)

    def records(self) -> Iterator[bytes]:
        """Those that have been added, read back."""
        for start, end in zip(self._offsets, self._offsets[1:]):
            yield os.pread(self._file.fileno(), end - start, start)

    def add_column(self, codes: np.ndarray, is_integers: bool) -> Column:
        if (np.diff(codes) == 1).all():
            return Column(range(int(codes[0]), int(codes[-1]) + 1), is_integers)
        self._blobs.append(codes)
        return Column(len(self._blobs) - 1, is_integers)

    def add_array(self, value: np.ndarray) -> int:
        """The array stays referred to from here, so its id is not used again."""
        order = "F" if value.flags.fnc else "C"
        self._arrays.append((len(self._blobs), value.shape, value.dtype, order, value.flags.writeable))
        self._blobs.append(value)
        return len(self._arrays) - 1

    def close(self, root: bytes) -> MappedFile:
        spans = []
        for blob in [*self._blobs, np.asarray(self._offsets)]:
            self._write(bytes(-self._size % _ALIGNMENT))
            spans.append((self._size, blob.nbytes))
            self._write(blob.ravel("F" if blob.flags.fnc else "C").view(np.uint8).data)
        tables = (self._first_linked, self._arrays, self.containers, sorted(self.inner_links))
        contents = pickle.dumps(Contents(root, spans, *tables, sorted(self.needs)), PROTOCOL)
        self._write(contents + _FOOTER.pack(len(contents)))
        os.close(os.dup(self._file.fileno()))  # NFS reports a full disk only when a descriptor is closed
        return publish(self._path, self._digest.hexdigest())

    def _write(self, data: Any) -> None:
        rest = memoryview(data)
        if self._size + len(rest) > self._limit:
            raise Unshareable("it would be larger than the heap, perhaps because its records share a long string")
        self._digest.update(rest)
        while rest:
            written = self._file.write(rest)
            self._size, rest = self._size + written, rest[written:]
