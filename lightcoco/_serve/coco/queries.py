"""pycocotools' queries over all records, answered without reading the records."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np

from lightcoco._base.fingerprint import fingerprint
from lightcoco._containers import SharedDict, SharedList
from lightcoco._serve.coco.fields import Fields

_KNOWN = "a21136ba6d98fd33", "4fd267a83cebadcc"  # fingerprints of the two methods, in pycocotools 2.0.1 to 2.0.11


def speed_up(coco_class: Any) -> None:
    """Give a class the quick `getAnnIds` and `getImgIds`, if its own are pycocotools'. Real lists go to those."""
    originals: Any = [vars(coco_class).get(name) for name in ("getAnnIds", "getImgIds")]
    if tuple(map(fingerprint, originals)) != _KNOWN:
        return

    @functools.wraps(originals[0])
    def getAnnIds(self: Any, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None) -> Any:
        ids = annotation_ids(self.dataset, catIds, areaRng, iscrowd) if _is_empty(imgIds) else None
        return originals[0](self, imgIds, catIds, areaRng, iscrowd) if ids is None else ids

    @functools.wraps(originals[1])
    def getImgIds(self: Any, imgIds: Any = (), catIds: Any = ()) -> Any:
        return keys_of(self.imgs) if _is_empty(imgIds) and _is_empty(catIds) else originals[1](self, imgIds, catIds)

    coco_class.getAnnIds, coco_class.getImgIds = getAnnIds, getImgIds


def _is_empty(ids: Any) -> bool:
    return type(ids) in (list, tuple) and not ids


def keys_of(mapping: Any) -> list[Any]:
    """`list(mapping.keys())`. `loadRes` asks for all image ids, and DETR calls that for every batch."""
    if type(mapping) is SharedDict and mapping._keys_are_hashes and not mapping._removed:
        return [*mapping._keys._slots.codes, *mapping._added]
    return list(mapping.keys())


def annotation_ids(dataset: Any, categories: Any, areas: Any, iscrowd: Any) -> list[Any] | None:
    """`getAnnIds` for all images. None if the store's columns cannot tell, as after an edit to a field that matters."""
    records = dataset.get("annotations") if isinstance(dataset, dict) else None
    fields = Fields.of(records, "annotations") if type(records) is SharedList else None
    if fields is None:
        return None
    if not (hasattr(categories, "__iter__") and hasattr(categories, "__len__")):
        categories = [categories]
    tests: dict[str, Callable[[Any], Any]] = {}
    if len(categories):
        tests["category_id"] = _member_of(categories)
    if len(areas):
        tests["area"] = lambda area: area > areas[0] and area < areas[1]
    if not iscrowd == None:  # noqa: E711, SIM201 (as pycocotools asks it, of an array too)
        tests["iscrowd"] = lambda crowd: crowd == iscrowd
    if not all(map(fields.is_as_stored, ("id", *tests))):
        return None
    store, rows = fields.table.store, fields.rows()
    passes = np.zeros(store.annotations.count, bool)
    passes[rows] = True
    for block in store.blocks if tests else ():
        own = passes[block.annotations.start :][: block.annotations.count]
        for field, test in tests.items():  # Python compares, since numpy would round a bound to a narrow column's type
            (local,) = np.nonzero(own)
            own[local] = np.fromiter(map(test, block.values(field, local)), bool, len(local))
    return fields.table.values("id", rows[passes[rows]])


def _member_of(ids: Any) -> Callable[[Any], bool]:
    if type(ids) in (list, tuple, set) and set(map(type, ids)) <= {int, str}:
        return set(ids).__contains__
    return functools.lru_cache(maxsize=None)(lambda value: value in ids)  # a set would compare tensors by identity
