"""A store as the dict that `json.load` gives for its source, with a stand-in for each large list."""

from __future__ import annotations

import json
import re
from array import array
from functools import partial
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from lightcoco import _kernel
from lightcoco._base.lazy import cached_property
from lightcoco._base.memory import share_heap_with_forks
from lightcoco._containers import Keeper, SharedList, Slots, Source
from lightcoco._kernel.layout import PLACE_BITS
from lightcoco._serve.coco.derived import Derived, Recipe
from lightcoco._store.block import Block
from lightcoco._store.orders import file_order
from lightcoco._store.reader import Store

_LARGE = 1 << 18  # bytes of JSON
_BETWEEN_ITEMS: Any = re.compile(r"[ \t\r\n,]*")
_COLUMN = {"images": "image", "annotations": "annotations"}  # in which a block has the table's records


def document_of(store: Store) -> dict[str, Any]:
    share_heap_with_forks()
    tables = {store.key_of(name): name for name in store.tables}

    def value(place: int, key: str) -> Any:
        if key in tables:
            return list_of(store, tables[key])
        text = store.member_text(key)
        if len(text) >= _LARGE and text[0] == ord("[") and key != "categories":  # `cats` holds those anyway
            return SharedList.over(_Items(store, place))
        return store.member(key)

    return {key: value(place, key) for place, key in enumerate(store.member_keys)}


def list_of(store: Store, table: str) -> SharedList:
    return SharedList.of(Slots([Keeper(Table(store, table))], FileOrder(store, table)))


class FileOrder(Recipe):
    """The rows of a whole table in the file's order, as the codes of a Slots."""

    def numbers(self) -> Sequence[int]:
        return file_order(*self._arguments)


class Table(Recipe, Source):
    """The images or the annotations, each numbered by its row in the store."""

    watched_keys = ("id", "image_id", "category_id", "area", "iscrowd")  # which the store has as columns too

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self.store, self.name = store, name

    def __getitem__(self, row: int) -> Any:
        if self.name == "images":
            return Block.image(*self.store.locate(row))
        return Block.annotation(*self.store.locate_annotation(row))

    def reader(self) -> Callable[[int], Any]:
        return self._unpack if self.store.contents.compression == "packed" else self.__getitem__

    @cached_property
    def _unpack(self) -> Callable[[int], Any]:
        store = self.store
        (places,) = Derived(store, _packed_places, self.name).arrays
        return partial(_kernel.backend.unpack_numbered, _PackedBlocks(store, self.name), places, store.contents.keys)

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        """What those records have for a watched key. A column may give 1 for 1.0. Raises KeyError if one lacks it."""
        if self.name == "images":
            return [image[field] for image in map(self.reader(), rows.tolist())]
        return self.store.gather(self.name, lambda block, local: block.values(field, local), rows)

    def column(self, field: str) -> np.ndarray:
        """An integer field of every row. A row that has anything else there reads as -1."""
        parts = [block.table(self.name)[field] for block in self.store.scan()]
        return np.concatenate([np.empty(0, np.int64), *parts])


class _PackedBlocks(dict):
    """The packed bytes of each block. They are asked for on first use, which is when a file is checked."""

    def __init__(self, store: Store, table: str) -> None:
        self._store, self._column = store, _COLUMN[table]

    def __missing__(self, index: int) -> memoryview:
        return self.setdefault(index, self._store.blocks[index].records.text(self._column)[1])


def _packed_places(store: Store, table: str) -> Iterator[np.ndarray]:
    places = [np.empty(0, np.int64)]
    for index, block in enumerate(store.scan()):
        starts = np.asarray(block.records.text(_COLUMN[table])[0])[:-1]
        if table == "annotations":
            starts = starts[block.owners()] + block.annotations["packed_start"]
        places.append(starts + (index << PLACE_BITS))
    yield np.concatenate(places)


class _Items(Recipe):
    """Another large list at the top level, such as `videos`. The store has it as JSON text."""

    def __init__(self, store: Store, place: int) -> None:
        super().__init__(store, place)
        self._text = store.member_text(store.member_keys[place])
        self._starts, self._ends = Derived(store, _item_bounds, place).arrays

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Any:
        return json.loads(bytes(self._text[self._starts[index] : self._ends[index]]))


def _item_bounds(store: Store, place: int) -> Iterator[np.ndarray]:
    text = str(store.member_text(store.member_keys[place]), "latin-1")  # so that a character is a byte
    starts, ends, end, decoder = array("q"), array("q"), 1, json.JSONDecoder()
    while text[(start := _BETWEEN_ITEMS.match(text, end).end())] != "]":
        end = decoder.raw_decode(text, start)[1]
        starts.append(start)
        ends.append(end)
    yield from map(np.asarray, (starts, ends))
