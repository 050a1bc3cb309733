"""Lazy stand-ins for pycocotools' lists and dicts. They pickle as their index; a deep copy is the real thing."""

from __future__ import annotations

import operator
from collections import defaultdict
from copy import deepcopy
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from lightcoco._coco.index import Index
from lightcoco._coco.readonly import NoDictEdits, NoListEdits, ReadOnlyDict, ReadOnlyList
from lightcoco._store.block import Block
from lightcoco._store.orders import as_array

_ROWS_AT_ONCE = 1 << 14


def _pieces(rows: Sequence[int]) -> Iterator[np.ndarray]:
    """Small at first, so that taking one item is cheap."""
    low, size = 0, 16
    while low < len(rows):
        yield as_array(rows[low : low + size])
        low, size = low + size, min(size * 4, _ROWS_AT_ONCE)


class View:
    def __init__(self, index: Index) -> None:
        self._index = index

    def __repr__(self) -> str:
        return f"<lightcoco {type(self).__name__} of {self._index.store.path}>"


class LazyList(View, NoListEdits, Sequence[Any]):
    def _rows(self) -> Sequence[int]:
        raise NotImplementedError

    def _read(self, rows: np.ndarray) -> list[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._rows())

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [item for rows in _pieces(self._rows()[place]) for item in self._read(rows)]
        return self._read(np.array([self._rows()[operator.index(place)]]))[0]

    def __iter__(self) -> Iterator[Any]:
        for rows in _pieces(self._rows()):
            yield from self._read(rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, LazyList)):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __add__(self, other: list[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self]

    def copy(self) -> list[Any]:
        return list(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # Each item has just been parsed, so nothing below it is shared.
        return [dict(item) if type(item) is ReadOnlyDict else item for item in self]


class ImageList(LazyList):
    """`dataset["images"]`."""

    def _rows(self) -> Sequence[int]:
        return self._index.images_in_file_order

    def _read(self, rows: np.ndarray) -> list[Any]:
        return list(map(ReadOnlyDict, self._index.store.gather("images", Block.images_at, rows)))


class AnnotationList(LazyList):
    """`dataset["annotations"]`."""

    def _rows(self) -> Sequence[int]:
        return self._index.annotations_in_file_order

    def _read(self, rows: np.ndarray) -> list[Any]:
        return list(map(ReadOnlyDict, self._index.store.gather("annotations", Block.annotations_at, rows)))


class SortedImageIds(LazyList):
    """torchvision's `ids`."""

    def _rows(self) -> Sequence[int]:
        return self._index.images_by_id

    def _read(self, rows: np.ndarray) -> list[Any]:
        return self._index.store.gather("images", Block.image_ids, rows)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return super().__getitem__(place)
        store = self._index.store
        return Block.image_id(*store.locate(self._rows()[operator.index(place)]))


class LazyDict(View, NoDictEdits, Mapping[Any, Any]):
    _key_field = "id"

    def _rows(self) -> Sequence[int]:
        """The record in which each key first occurs."""
        raise NotImplementedError

    def _keys(self, rows: np.ndarray) -> list[Any]:
        return self._index.values(self._key_field, rows)

    def __len__(self) -> int:
        return len(self._rows())

    def __iter__(self) -> Iterator[Any]:
        for rows in _pieces(self._rows()):
            yield from self._keys(rows)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return {key: dict(record) for key, record in self.items()}


class Images(LazyDict):
    """`imgs`."""

    def _rows(self) -> Sequence[int]:
        return self._index.distinct_images

    def _keys(self, rows: np.ndarray) -> list[Any]:
        return self._index.store.gather("images", Block.image_ids, rows)

    def __contains__(self, key: object) -> bool:
        return self._index.find_image(key) is not None

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyDict(self._index.image(key))


class Annotations(LazyDict):
    """`anns`."""

    def _rows(self) -> Sequence[int]:
        return self._index.by_id.first_rows()

    def __len__(self) -> int:
        return self._index.by_id.distinct

    def __contains__(self, key: object) -> bool:
        return self._index.find_annotation(key) is not None

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyDict(self._index.annotations([key])[0])


class Groups(LazyDict):
    """A missing key gives an empty list, as in a defaultdict, but is not added."""

    def copy(self) -> dict[Any, Any]:
        return defaultdict(list, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return defaultdict(list, {key: deepcopy(group) for key, group in self.items()})


class AnnotationsByImage(Groups):
    """`imgToAnns`."""

    _key_field = "image_id"

    def _rows(self) -> Sequence[int]:
        return self._index.first_of_each_image

    def __contains__(self, key: object) -> bool:
        found = self._index.find(key)
        return found is not None and (span := found[0].span(found[1])).start < span.stop

    def __getitem__(self, key: Any) -> Any:
        found = self._index.find(key)
        return ReadOnlyList(map(ReadOnlyDict, found[0].annotations_of(found[1]) if found else ()))


class ImagesByCategory(Groups):
    """`catToImgs`."""

    def _rows(self) -> Sequence[int]:
        return self._index.by_category.first_rows()

    def _keys(self, rows: np.ndarray) -> list[Any]:
        # The column would give 1 where the file says 1.0.
        firsts = self._index.store.gather("annotations", Block.annotations_at, rows)
        return [annotation["category_id"] for annotation in firsts]

    def __contains__(self, key: object) -> bool:
        return len(self._index.by_category.rows_of(key)) > 0

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyList(self._index.values("image_id", np.asarray(self._index.by_category.rows_of(key), np.int64)))


def deep_copy_sharing_views(owner: Any, memo: dict[int, Any], *others: Any) -> Any:
    """A deep copy of an object that keeps the views among its attributes and `others`, since they never change."""
    memo.update({id(value): value for value in (*vars(owner).values(), *others) if isinstance(value, View)})
    twin = memo[id(owner)] = object.__new__(type(owner))
    vars(twin).update(deepcopy(vars(owner), memo))
    return twin
