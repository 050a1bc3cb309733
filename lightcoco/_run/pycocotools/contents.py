"""The lists and dicts of a COCO object, read from a store and keeping edits.

The object keeps its class and its methods, so each query answers as it does in pycocotools.
"""

from __future__ import annotations

from collections import defaultdict
from types import ModuleType
from typing import Any

from lightcoco._base.fingerprint import is_unpatched
from lightcoco._base.forking import share_heap_with_forks
from lightcoco._coco.index import Index
from lightcoco._coco.refusals import require_ids, require_object
from lightcoco._containers import Keeper, SharedDefaultDict, SharedDict, SharedList, Slots
from lightcoco._open import open_store
from lightcoco._run import job
from lightcoco._run.pycocotools import records


class _Indexed(SharedDict):
    """Finds its first keys through the store's index, where its base would hold a table of them."""

    def _find(self, key: Any) -> int | None:
        position = self._keys.position_of(key) if type(self._keys) is not SharedList else None  # else cleared
        return None if position in self._removed else position


class _IndexedDefault(_Indexed, SharedDefaultDict):
    pass


def fill(coco: Any, file: str, library: ModuleType) -> None:
    """What `COCO.__init__` does with a file. Raises a LightCocoError, with `coco` unchanged, if it cannot."""
    store = open_store(file)
    require_object(store)
    dataset: dict[str, Any] = {key: None if key in store.tables else store.member(key) for key in store.member_keys}
    require_ids(store, dataset)
    index = Index(store)
    source = records.Records(index)
    keeper = Keeper(source)  # one for all containers, so that an edit shows through each

    def part(numbers: range) -> Any:
        return SharedList.of(Slots([keeper], numbers))

    if reason := _needs_real_records(coco, index, library):
        job.left_alone(f"the index of COCO({file!r})", reason)
        dataset.update({table: [source[number] for number in getattr(source, table)] for table in store.tables})
        coco.dataset = dataset
        coco.createIndex()
        return
    share_heap_with_forks()
    dataset.update({table: part(getattr(source, table)) for table in store.tables})
    coco.dataset = dataset
    coco.cats = {category["id"]: category for category in dataset.get("categories", ())}
    coco.imgs = _filled(_Indexed(), records.ImageIds(index), part(source.images))
    coco.anns = _filled(_Indexed(), records.AnnotationIds(index), part(source.annotations))
    coco.imgToAnns = _filled(_IndexedDefault(list), records.AnnotatedImageIds(index), part(source.groups))
    coco.catToImgs = defaultdict(list)
    if "categories" in dataset:
        coco.catToImgs = _filled(_IndexedDefault(list), records.CategoryIds(index), records.ListedOnce(index))
    job.serving(f"serving COCO({file!r}) from {store.path}")


def _needs_real_records(coco: Any, index: Index, library: ModuleType) -> str | None:
    if type(coco).createIndex is not library.COCO.createIndex or not is_unpatched(library.COCO, library, "createIndex"):
        return "its class has a createIndex of its own"
    if not index.ids_are_unique or len(index.distinct_images) != index.store.images.count:
        return "the file repeats ids"
    return None


def _filled(mapping: SharedDict, keys: Any, values: Any) -> SharedDict:
    mapping.fill(keys, values, Slots(), Slots())
    return mapping
