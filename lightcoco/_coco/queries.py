"""pycocotools' queries over all records, answered without reading the records."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np

from lightcoco._base.fingerprint import fingerprint
from lightcoco._coco.fields import Fields
from lightcoco._containers import SharedList

_KNOWN = {"a21136ba6d98fd33"}  # fingerprints of `getAnnIds`, in pycocotools 2.0.1 to 2.0.11


def speed_up(coco_class: Any) -> None:
    """Give a class the quick `getAnnIds`, if its own is pycocotools'. For real lists it does as it did."""
    original: Any = vars(coco_class).get("getAnnIds")
    if fingerprint(original) not in _KNOWN:
        return

    @functools.wraps(original)
    def getAnnIds(self: Any, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None) -> Any:
        if type(imgIds) in (list, tuple) and not imgIds:
            ids = annotation_ids(self.dataset, catIds, areaRng, iscrowd)
            if ids is not None:
                return ids
        return original(self, imgIds, catIds, areaRng, iscrowd)

    coco_class.getAnnIds = getAnnIds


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
