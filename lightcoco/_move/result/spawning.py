"""Sending mapped arrays and tensors to a spawned worker as places in a file.

They are of numpy's and torch's own types, so only a reducer that multiprocessing knows can do that.
"""

from __future__ import annotations

import functools
import sys
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from lightcoco._containers import codec
from lightcoco._move import folders

_PIECE = 1 << 16
_mapped: weakref.WeakSet[Arrays] = weakref.WeakSet()


class Arrays:
    """A mapping of a file's arrays. It pickles as the file, and the pieces that were written to."""

    def __init__(self, file: Any, written: Any = ()) -> None:
        self._file = file
        self.memory = folders.map_privately(file.path)
        self.memory.obj.owner = self  # type: ignore[attr-defined]  # so that this lives as long as any array on it
        self.start = codec.address(np.asarray(self.memory))
        for start, data in written:
            self.memory[start : start + len(data)] = data
        _mapped.add(self)
        _register(np.ndarray)
        if "torch" in sys.modules:
            _register(sys.modules["torch"].Tensor)

    def __reduce__(self) -> Any:
        contents, written = self._file.contents, []
        for blob, *_ in contents.arrays:
            first, original = contents.blobs[blob][0], self._file.blob(blob)
            for start in range(0, len(original), _PIECE):
                piece = original[start : start + _PIECE].tobytes()
                if (now := self.memory[first + start : first + start + len(piece)].tobytes()) != piece:
                    written.append((first + start, now))
        return Arrays, (self._file, written)

    def array(self, offset: int, shape: Any, dtype: Any, writeable: bool, **layout: Any) -> np.ndarray:
        made = np.ndarray(shape, dtype, self.memory, offset, **layout)
        made.flags.writeable = writeable
        return made


def _array_at(arrays: Arrays, offset: int, shape: Any, dtype: Any, writeable: bool, strides: Any) -> np.ndarray:
    return arrays.array(offset, shape, dtype, writeable, strides=strides)


def as_place(array: np.ndarray | None) -> Any:
    """How to pickle an array as its place in a file, if it is mapped from one."""
    for arrays in _mapped if array is not None and array.size else ():
        assert array is not None
        offset = codec.address(array) - arrays.start
        if 0 <= offset < len(arrays.memory):
            return _array_at, (arrays, offset, array.shape, array.dtype, array.flags.writeable, array.strides)
    return None


@functools.lru_cache(maxsize=None)  # once for each type
def _register(kind: Any) -> None:
    usual = ForkingPickler._extra_reducers.get(kind, lambda value: value.__reduce_ex__(4))  # type: ignore[attr-defined]

    def reduce(value: Any) -> Any:
        if get_spawning_popen() is None:  # a batch in a queue, say
            return usual(value)
        if kind is np.ndarray:
            return as_place(value) or usual(value)
        return codec.reduce_tensor(value) if as_place(codec.array_of(value)) else usual(value)

    ForkingPickler.register(kind, reduce)
