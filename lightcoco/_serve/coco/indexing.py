"""What pycocotools' `createIndex` builds, as stand-ins that hold no record.

Each dict is a few arrays: its keys, their sorted hashes, the key's position for each hash, and the rows of its values.
For a whole, unedited table they are computed once for the store, and mapped. Otherwise they are on the heap.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from lightcoco._containers import Keeper, SharedDefaultDict, SharedDict, SharedList, Slots, Source
from lightcoco._containers.graph import Opaque
from lightcoco._containers.mappings import has_stable_hash, index_of
from lightcoco._containers.slots import INTEGERS, MASK, SHIFT, as_codes
from lightcoco._serve.coco.derived import Derived, Recipe
from lightcoco._serve.coco.fields import Fields
from lightcoco._serve.coco.tables import FileOrder, Table
from lightcoco._store.reader import Store

_ANNOTATIONS = ("annotations", 0)  # how a list in `imgToAnns` names their keeper


class CocoIndex(NamedTuple):
    anns: Any
    imgToAnns: Any
    catToImgs: Any
    imgs: Any
    cats: dict[Any, Any]


def lazy_index(dataset: Any) -> CocoIndex | None:
    """None if the records are not a store's, or `createIndex` would raise."""
    if not isinstance(dataset, dict):
        return None
    annotations = Fields.of(dataset.get("annotations"), "annotations")
    if "annotations" in dataset and not annotations:  # as for each batch's results, so before any look at the images
        return None
    images = Fields.of(dataset.get("images"), "images")
    if not (annotations or images):
        return None
    try:
        return CocoIndex(
            anns=by_id(annotations) if annotations else {},
            imgToAnns=by_image(annotations) if annotations else defaultdict(list),
            catToImgs=by_category(annotations) if annotations and "categories" in dataset else defaultdict(list),
            imgs=by_id(images) if images else {image["id"]: image for image in dataset.get("images", ())},
            cats={category["id"]: category for category in dataset.get("categories", ())},
        )
    except (KeyError, TypeError):
        return None


def by_id(fields: Fields) -> SharedDict:
    *index, rows = _arrays(fields, "id")
    return _filled(SharedDict(), fields, "id", index, Slots([fields.keeper], rows))


def by_image(fields: Fields) -> SharedDict:
    *index, groups, bounds, rows = _arrays(fields, "image_id")
    keeper = Keeper(_Groups(rows, bounds), {_ANNOTATIONS: fields.keeper})
    return _filled(SharedDefaultDict(list), fields, "image_id", index, Slots([keeper], groups))


def by_category(fields: Fields) -> SharedDict:
    *index, groups, bounds, image_ids = _arrays(fields, "category_id", "image_id")
    lists = _ListedOnce(_column(fields, "image_id", image_ids), bounds)
    return _filled(SharedDefaultDict(list), fields, "category_id", index, Slots([lists], groups))


def _filled(mapping: SharedDict, fields: Fields, field: str, index: list[Any], values: Slots) -> SharedDict:
    keys, hashes, positions = index
    return mapping.fill(_column(fields, field, keys), SharedList.of(values), Slots((), hashes), Slots((), positions))


def _column(fields: Fields, field: str, codes: Any) -> SharedList:
    """The values for which `_codes_of` gave these."""
    slots = Slots([INTEGERS], codes)
    are_places = len(slots.codes) and slots.codes[0] > MASK
    return SharedList.of(Slots([INTEGERS, fields.by_place(field)], codes) if are_places else slots)


def _codes_of(values: Any, places: np.ndarray) -> np.ndarray:
    return values[places] if type(values) is np.ndarray else places + (1 << SHIFT)


def _arrays(fields: Fields, field: str, *others: str) -> list[Any]:
    if fields.is_whole and fields.edited.isdisjoint([field, *others]):
        return Derived(fields.table.store, _coco_index, fields.table.name, field).parts()
    return list(map(as_codes, _index_by(fields, field)))


def _coco_index(store: Store, table: str, field: str) -> Iterator[np.ndarray]:
    return _index_by(Fields(Table(store, table), Slots((), FileOrder(store, table))), field)


def _index_by(fields: Fields, field: str) -> Iterator[np.ndarray]:
    """The arrays of one dict. It has the spelling and the position of each key's first occurrence.

    First come its keys, their sorted hashes, and the position for each hash. By id, there follows the row of each key's
    last record. Otherwise there follow each key's group, the groups' bounds, and their rows or image ids.
    """
    values = fields.values(field)
    labels, distinct = (values, None) if isinstance(values, np.ndarray) else _labelled(values)
    order = np.argsort(labels, kind="stable")
    bounds = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))  # of the runs of equal labels
    groups = np.argsort(order[bounds[:-1]])  # which run each of the dict's positions has
    firsts = order[bounds[groups]]
    yield _codes_of(None if field == "category_id" else values, firsts)  # that column has 1 where the file has 1.0
    yield from (labels[order[bounds[:-1]]], np.argsort(groups)) if distinct is None else index_of(distinct)
    del values, labels, firsts
    if field == "id":
        yield fields.rows()[order[bounds[groups + 1] - 1]]
    else:
        yield from (groups, bounds)
        yield fields.rows()[order] if field == "image_id" else _codes_of(fields.values("image_id"), order)


def _labelled(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """For each value, its position among the distinct ones; and those."""
    positions: dict[Any, int] = {}
    labels = np.fromiter((positions.setdefault(value, len(positions)) for value in values), np.int64, len(values))
    if not all(map(has_stable_hash, positions)):
        raise TypeError("another process would hash these keys otherwise")
    return labels, list(positions)


class _Groups(Recipe, Source):
    """The values of `imgToAnns`. They link to their annotations, which so are the objects that `anns` gives."""

    first_linked = 0

    def __init__(self, rows: Any, bounds: Any) -> None:
        super().__init__(rows, bounds)
        self._rows, self._bounds = Slots((), rows).codes, Slots((), bounds).codes

    def linked(self, number: int, resolve: Callable[[Any], Any]) -> Any:
        rows = self._rows[self._bounds[number] : self._bounds[number + 1]]
        return list(map(resolve(_ANNOTATIONS).__getitem__, rows))


class _ListedOnce(Opaque):
    """The values of `catToImgs`. Each is kept once it has been read, since making it takes as long as the list is."""

    def __init__(self, image_ids: SharedList, bounds: Any) -> None:
        self._image_ids, self._bounds = image_ids, Slots((), bounds)
        self._lists: dict[int, list[Any]] = {}

    def __getitem__(self, number: int) -> list[Any]:
        if number not in self._lists:
            start, end = self._bounds.codes[number : number + 2]
            self._lists.setdefault(number, list(self._image_ids[start:end]))
        return self._lists[number]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lists": self._lists.copy()}  # another thread may be reading
