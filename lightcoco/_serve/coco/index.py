"""What `lightcoco.mmdet` asks of a store. Released pickles have this class."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._serve.coco.derived import Derived
from lightcoco._store import orders
from lightcoco._store.block import Block
from lightcoco._store.reader import Store


class Index:
    def __init__(self, store: Store) -> None:
        self.store = store

    def __getstate__(self) -> dict[str, Store]:
        return {"store": self.store}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.store = state.get("store") or Store.open_later(state["_generation"])  # as lightcoco 0.1 pickled it

    def __deepcopy__(self, memo: dict[int, Any]) -> Index:
        return self

    @cached_property
    def ids_are_unique(self) -> bool:
        return Derived(self.store, _distinct_ids).arrays[0][0] == self.store.annotations.count

    @cached_property
    def distinct_images(self) -> Sequence[int]:
        """The first image with each id, in file order."""
        return orders.distinct_images(self.store)


def id_keys(block: Block) -> np.ndarray:
    return block.id_keys("annotations")[0]


def _distinct_ids(store: Store) -> Iterator[np.ndarray]:
    keys = np.concatenate([np.empty(0, np.int64), *map(id_keys, store.scan())])
    keys.sort()
    yield np.array([len(keys) - np.count_nonzero(keys[1:] == keys[:-1])])
