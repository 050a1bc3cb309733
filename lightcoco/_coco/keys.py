"""Annotations sorted by a key, as a mapped array: what stands in for a dict of all ids."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Callable, Iterator, Sequence

import numpy as np

from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.ids import identity
from lightcoco._store.orders import as_array, file_order
from lightcoco._store.reader import Store

_ROWS_AT_ONCE = 1 << 16


def id_keys(block: Block) -> np.ndarray:
    return block.id_keys("annotations")[0]


class SortedKeys:
    """The rows of all annotations, by key and then in file order."""

    def __init__(self, store: Store, name: str, keys_of: Callable[[Block], np.ndarray]) -> None:
        self._store, self._name = store, f"annotations-by-{name}"
        values, count = cached(store, self._name, lambda: _sort(store, keys_of)), store.annotations.count
        self._keys, self._rows = values[:count].data, values[count:-1].data
        self.distinct = int(values[-1])

    def rows_of(self, value: object) -> Sequence[int]:
        pair = identity(value)
        if pair is None:
            hash(value)  # a dict raises TypeError for a list
            return ()
        keys, key = self._keys, pair[0]
        low = bisect_left(keys, key)
        # Most keys occur once, which saves the second search.
        limit = len(keys) if low + 1 < len(keys) and keys[low + 1] == key else min(low + 1, len(keys))
        return self._rows[low : bisect_right(keys, key, low, limit)]

    def first_rows(self) -> Sequence[int]:
        """The first annotation with each key, in file order: the order of a dict that was filled from the file."""
        if self.distinct == len(self._keys):
            return file_order(self._store, "annotations")

        def compute() -> Iterator[np.ndarray]:
            keys = np.asarray(self._keys)
            yield in_file_order(self._store, np.asarray(self._rows)[np.append(True, keys[1:] != keys[:-1])])

        return cached(self._store, f"{self._name}-firsts", compute).data


def in_file_order(store: Store, rows: np.ndarray) -> np.ndarray:
    """Annotation rows, sorted by their position."""
    positions = np.empty(len(rows), np.int64)
    for block, local, places in store.by_block(rows, "annotations"):
        positions[places] = block.annotations["position"][local]
    return rows[np.argsort(positions)]


def _sort(store: Store, keys_of: Callable[[Block], np.ndarray]) -> Iterator[np.ndarray]:
    """The keys, then their rows, then the number of distinct keys."""
    keys = np.empty(store.annotations.count, np.int64)
    for block in store.scan():
        keys[block.annotations["position"]] = keys_of(block)
    positions = np.argsort(keys, kind="stable")
    keys.sort()
    distinct = len(keys) - np.count_nonzero(keys[1:] == keys[:-1])
    yield keys
    del keys
    rows = as_array(file_order(store, "annotations"))
    for low in range(0, len(positions), _ROWS_AT_ONCE):
        yield rows[positions[low : low + _ROWS_AT_ONCE]]
    yield np.array([distinct])
