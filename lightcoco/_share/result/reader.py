"""Reading a result. The file is mapped, and no descriptor stays open."""

from __future__ import annotations

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.forking import share_heap_with_forks
from lightcoco._share.containers import codec
from lightcoco._share.containers.keeper import LOCK, Keeper
from lightcoco._share.containers.mappings import SharedDict
from lightcoco._share.containers.sequences import SharedList, SharedTuple
from lightcoco._share.containers.slots import INTEGERS, Slots
from lightcoco._share.containers.source import Source
from lightcoco._share.containers.variants import SharedDefaultDict, SharedOrderedDict
from lightcoco._share.result import pages
from lightcoco._share.result.layout import FOOTER, Column, Contents
from lightcoco._share.result.spawning import Arrays

_STAND_INS: dict[type, Any] = {
    list: SharedList,
    tuple: SharedTuple,
    dict: SharedDict,
    defaultdict: SharedDefaultDict,
    OrderedDict: SharedOrderedDict,
}


def _gone(path: Path) -> LightCocoError:
    return LightCocoError(
        f"{path} is gone: what lightcoco.share returns pickles as a path, which lasts for one job on one node. "
        "To save the data or send it elsewhere, pickle list(it) or dict(it)"
    )


class ResultFile(Source):
    def __init__(self, path: Path, stamp: str | None = None) -> None:
        share_heap_with_forks()
        self.path = path
        try:
            self._bytes = pages.map_privately(path)
        except FileNotFoundError:
            raise _gone(path) from None
        (size,) = FOOTER.unpack(self._bytes[-FOOTER.size :])
        self.contents: Contents = pickle.loads(self._bytes[-FOOTER.size - size :])
        if stamp not in (None, self.contents.stamp):
            raise _gone(path)
        self._offsets = self.blob(-1).cast("q")
        self.depth = self.contents.depth
        if self.contents.first_linked is not None:
            self.first_linked = self.contents.first_linked

    def __reduce__(self) -> Any:
        return ResultFile, (self.path, self.contents.stamp)

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self._bytes[self._offsets[number] : self._offsets[number + 1]])

    def pickled(self, number: int) -> Any:
        return self._bytes[self._offsets[number] : self._offsets[number + 1]].tobytes()

    def read(self, number: int) -> tuple[Any, bytes]:
        data = self._bytes[self._offsets[number] : self._offsets[number + 1]].tobytes()
        return pickle.loads(data), data

    def blob(self, number: int) -> memoryview:
        start, size = self.contents.blobs[number]
        return self._bytes[start : start + size]


class Span:
    """A blob of integers, which pickles as its place in the file."""

    def __init__(self, file: ResultFile, blob: int) -> None:
        self.file, self.blob = file, blob

    def numbers(self) -> memoryview:
        return self.file.blob(self.blob).cast("q")


def load(path: Path, given: Sequence[Any]) -> Any:
    file = ResultFile(path)
    keeper, contents = Keeper(file), file.contents

    def slots(column: Column) -> Slots:
        codes = column.codes if isinstance(column.codes, range) else Span(file, column.codes)
        return Slots([INTEGERS if column.is_integers else keeper], codes)

    def container(kind: type, values: Column, *index: Column) -> Any:
        if not index:
            return _STAND_INS[kind].of(slots(values))
        made = _STAND_INS[kind]()
        made.fill(SharedList.of(slots(index[0])), SharedList.of(slots(values)), slots(index[1]), slots(index[2]))
        return made

    arrays = Arrays(file) if contents.arrays else None

    def array(blob: int, shape: Any, dtype: np.dtype, order: str, writeable: bool) -> np.ndarray:
        assert arrays is not None
        return arrays.array(contents.blobs[blob][0], shape, dtype, writeable, order=order)

    targets: dict[str, Any] = {
        "given": given,
        "container": [container(*each) for each in contents.containers],
        "array": [array(*each) for each in contents.arrays],
    }
    keeper.outside = {link: targets[link[0]][link[1]] for link in contents.inner_links}
    with LOCK:
        root, factories = codec.load_linked(
            contents.root, lambda link: keeper.resolve(link) if type(link) is int else targets[link[0]][link[1]]
        )
    for made, factory in zip(reversed(targets["container"]), reversed(factories)):
        if factory is not None:
            made.default_factory = factory
    return root
