"""Rows that are made in one order and written in another."""

from __future__ import annotations

import os
from array import array
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np


class Spill:
    """The JSON that takes the place of each of a table's rows, in a file. Rows may be added at the end."""

    def __init__(self, file: BinaryIO, rows: int) -> None:
        self.file, self.starts, self.lengths = file, array("q", [0]) * rows, array("q", [0]) * rows
        self._size = 0

    def put(self, row: int, texts: list[bytes]) -> None:
        """For the rows from this one on."""
        lengths = array("q", map(len, texts))
        starts = array("q", accumulate(lengths, initial=self._size))
        self._size = starts.pop()
        self.starts[row : row + len(texts)], self.lengths[row : row + len(texts)] = starts, lengths
        self.file.write(b"".join(texts))

    def get(self, rows: Any) -> list[bytes]:
        starts, lengths = np.asarray(self.starts)[rows], np.asarray(self.lengths)[rows]
        low, high, descriptor = starts.min(), (starts + lengths).max(), self.file.fileno()
        if high - low > 2 * lengths.sum():  # scattered
            return [os.pread(descriptor, length, start) for start, length in zip(starts.tolist(), lengths.tolist())]
        data = os.pread(descriptor, high - low, low)
        return [data[start : start + length] for start, length in zip((starts - low).tolist(), lengths.tolist())]
