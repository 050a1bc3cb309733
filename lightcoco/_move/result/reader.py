"""Making the stand-ins and arrays of a result from its file, in this process and in a worker that it spawns."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import OrderedDict, defaultdict
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, Sequence

import numpy as np

from lightcoco._containers import (
    Keeper,
    SharedDefaultDict,
    SharedDict,
    SharedList,
    SharedOrderedDict,
    SharedTuple,
    Slots,
    codec,
)
from lightcoco._containers.references import LOCK
from lightcoco._containers.slots import INTEGERS
from lightcoco._move import folders
from lightcoco._move.result.layout import Column, MappedFile

STAND_INS: dict[type, Any] = {
    list: SharedList,
    tuple: SharedTuple,
    dict: SharedDict,
    defaultdict: SharedDefaultDict,
    OrderedDict: SharedOrderedDict,
}
_PIECE = 1 << 16

_mapped: weakref.WeakSet[Arrays] = weakref.WeakSet()


class Blob:
    """A blob of integers, which pickles as its place in the file."""

    def __init__(self, file: MappedFile, number: int) -> None:
        self.file, self.number = file, number

    def numbers(self) -> memoryview:
        return self.file.blob(self.number).cast("q")


def load(file: MappedFile, existing: Sequence[Any]) -> Any:
    """`existing` are the objects that this process has already, and to which the file only links."""
    keeper, contents = Keeper(file), file.contents

    def slots(column: Column) -> Slots:
        codes = column.codes if isinstance(column.codes, range) else Blob(file, column.codes)
        return Slots([INTEGERS if column.is_integers else keeper], codes)

    def container(kind: type, values: Column, *index: Column) -> Any:
        if not index:
            return STAND_INS[kind].of(slots(values))
        keys, hashes, positions = map(slots, index)
        return STAND_INS[kind]().fill(SharedList.of(keys), SharedList.of(slots(values)), hashes, positions)

    targets: dict[str, Any] = {
        "existing": existing,
        "container": [container(*each) for each in contents.containers],
        "array": Arrays(file).all() if contents.arrays else [],
    }
    keeper.outside = {link: targets[link[0]][link[1]] for link in contents.inner_links}
    with LOCK:
        root, factories = codec.load_linked(
            contents.root, lambda link: keeper.resolve(link) if type(link) is int else targets[link[0]][link[1]]
        )
    for made, factory in zip(targets["container"], factories):
        if factory is not None:
            made.default_factory = factory
    return root


class Arrays:
    """A mapping of a file's arrays. It pickles as the file, and the pieces that were written to."""

    def __init__(self, file: MappedFile, written: Any = ()) -> None:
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

    def all(self) -> list[np.ndarray]:
        contents = self._file.contents
        return [
            self.array(contents.blobs[blob][0], shape, dtype, writeable, None, order)
            for blob, shape, dtype, order, writeable in contents.arrays
        ]

    def array(self, offset: int, shape: Any, dtype: Any, writeable: bool, strides: Any, order: Any = None) -> Any:
        made = np.ndarray(shape, dtype, self.memory, offset, strides, order)
        made.flags.writeable = writeable
        return made


def as_place(array: np.ndarray | None) -> Any:
    """How to pickle an array as its place in a file, if it is mapped from one."""
    if array is None or not array.size:
        return None
    for arrays in _mapped:
        offset = codec.address(array) - arrays.start
        if 0 <= offset < len(arrays.memory):
            return arrays.array, (offset, array.shape, array.dtype, array.flags.writeable, array.strides)
    return None


@functools.lru_cache(maxsize=None)  # once for each type
def _register(kind: Any) -> None:
    """Mapped arrays and tensors are of the usual types, so only multiprocessing's reducers can send their places."""
    usual = ForkingPickler._extra_reducers.get(kind, lambda value: value.__reduce_ex__(4))  # type: ignore[attr-defined]

    def reduce(value: Any) -> Any:
        if get_spawning_popen() is None:  # a batch in a queue, say
            return usual(value)
        if kind is np.ndarray:
            return as_place(value) or usual(value)
        return codec.reduce_tensor(value) if as_place(codec.array_of(value)) else usual(value)

    ForkingPickler.register(kind, reduce)
