"""A result's file: a pickle for each record, then the blobs (arrays and indexes), then a table of contents."""

from __future__ import annotations

import pickle
import shutil
import struct
import tempfile
import uuid
from array import array
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lightcoco._share.containers.codec import PROTOCOL

_ALIGNMENT = 64
FOOTER = struct.Struct("<q")  # the size of the table of contents


class Column(NamedTuple):
    """The items of a container: record numbers, or the integers themselves. As a range, or in a numbered blob."""

    codes: Any
    is_integers: bool = False


class Contents(NamedTuple):
    stamp: str  # tells this result from a later one at the same path
    root: bytes
    blobs: list[tuple[int, int]]  # start and size. The last holds the records' offsets
    first_linked: int | None
    depth: int
    arrays: list[tuple[Any, ...]]
    containers: list[tuple[Any, ...]]
    inner_links: set[Any]  # what records link to, apart from one another


class Output:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets = tempfile.TemporaryFile(dir=Path(file.name).parent)  # noqa: SIM115
        self._offsets.write(bytes(8))
        self._size = self.count = self.depth = 0
        self._first_linked: int | None = None
        self._blobs: list[np.ndarray] = []
        self._arrays: list[tuple[Any, ...]] = []
        self.containers: list[tuple[Any, ...]] = []
        self.inner_links: set[Any] = set()

    def add_records(self, pickles: list[bytes], is_linked: bool = False) -> range:
        if is_linked and self._first_linked is None:
            self._first_linked = self.count
        ends = array("q", accumulate(map(len, pickles), initial=self._size))
        self._file.writelines(pickles)
        self._offsets.write(ends[1:])
        self.count, self._size = self.count + len(pickles), ends[-1]
        return range(self.count - len(pickles), self.count)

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

    def close(self, root: bytes) -> None:
        spans = []
        for blob in self._blobs:
            spans.append((self._align(), blob.nbytes))
            self._file.write(blob.ravel("F" if blob.flags.fnc else "C").view(np.uint8).data)
        spans.append((self._align(), 8 * (self.count + 1)))
        with self._offsets:
            self._offsets.seek(0)
            shutil.copyfileobj(self._offsets, self._file)
        tables = (self._first_linked, self.depth, self._arrays, self.containers, self.inner_links)
        contents = pickle.dumps(Contents(uuid.uuid4().hex, root, spans, *tables), PROTOCOL)
        self._file.write(contents + FOOTER.pack(len(contents)))
        self._file.flush()

    def _align(self) -> int:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        return self._file.tell()
