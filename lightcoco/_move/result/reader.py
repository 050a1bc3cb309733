"""Making the stand-ins and arrays of a result from its file."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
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
from lightcoco._move.result.layout import Column, MappedFile
from lightcoco._move.result.spawning import Arrays

STAND_INS: dict[type, Any] = {
    list: SharedList,
    tuple: SharedTuple,
    dict: SharedDict,
    defaultdict: SharedDefaultDict,
    OrderedDict: SharedOrderedDict,
}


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
        made = STAND_INS[kind]()
        made.fill(SharedList.of(slots(index[0])), SharedList.of(slots(values)), slots(index[1]), slots(index[2]))
        return made

    arrays = Arrays(file) if contents.arrays else None

    def array(blob: int, shape: Any, dtype: np.dtype, order: str, writeable: bool) -> np.ndarray:
        assert arrays is not None
        return arrays.array(contents.blobs[blob][0], shape, dtype, writeable, order=order)

    targets: dict[str, Any] = {
        "existing": existing,
        "container": [container(*each) for each in contents.containers],
        "array": [array(*each) for each in contents.arrays],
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
