"""Lazy stand-ins for pycocotools' lists and dicts. They pickle as their index; a deep copy is the real thing."""

from __future__ import annotations

import copy
import operator
import sys
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._coco import keys
from lightcoco._coco.readonly import Groups, LazyDict, LazyList, ReadOnlyDict, ReadOnlyList, View, plain_dict
from lightcoco._store.block import Block

_RESULT_LOADERS = (
    "pycocotools.coco",
    "faster_coco_eval.core.coco",
    "ultrafast_pycocotools.coco",
    "lightcoco._coco.api",
)


class ImageList(LazyList):
    """`dataset["images"]`."""

    def _rows(self) -> Sequence[int]:
        return self._index.images_in_file_order

    def _read(self, rows: np.ndarray) -> list[Any]:
        return list(map(ReadOnlyDict, self._index.store.gather("images", Block.images_at, rows)))

    def __iter__(self) -> Iterator[Any]:
        # loadRes lists every image for its result. DETR calls it for each batch, and unbound, past any override.
        caller: Any = sys._getframe(1)
        if caller.f_code.co_name == "<listcomp>":
            caller = caller.f_back
        if caller.f_code.co_name == "loadRes" and caller.f_globals.get("__name__") in _RESULT_LOADERS:
            return iter(self._for_results)
        return super().__iter__()

    @cached_property
    def _for_results(self) -> list[Any]:
        """All results share these, as they do in pycocotools."""
        return list(map(plain_dict, super().__iter__()))

    def __getstate__(self) -> dict[str, Any]:
        return {"_index": self._index}


class AnnotationList(LazyList):
    """`dataset["annotations"]`."""

    def _rows(self) -> Sequence[int]:
        return self._index.annotations_in_file_order

    def _read(self, rows: np.ndarray) -> list[Any]:
        return list(map(ReadOnlyDict, self._index.store.gather("annotations", Block.annotations_at, rows)))


class SortedImageIds(LazyList):
    """torchvision's `ids`."""

    _how_to_edit = "To change the dataset, first run: dataset.ids = list(dataset.ids)"

    def _rows(self) -> Sequence[int]:
        return self._index.images_by_id

    def _read(self, rows: np.ndarray) -> list[Any]:
        return self._index.store.gather("images", Block.image_ids, rows)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return super().__getitem__(place)
        store = self._index.store
        return Block.image_id(*store.locate(self._rows()[operator.index(place)]))


class Images(LazyDict):
    """`imgs`."""

    _keys_class = keys.ImageIds

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyDict(self._index.image(key))


class Annotations(LazyDict):
    """`anns`."""

    _keys_class = keys.AnnotationIds

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyDict(self._index.annotations([key])[0])


class AnnotationsByImage(Groups):
    """`imgToAnns`."""

    _keys_class = keys.AnnotatedImageIds

    def __getitem__(self, key: Any) -> Any:
        found = self._index.find(key)
        return ReadOnlyList(map(ReadOnlyDict, found[0].annotations_of(found[1]) if found else ()))


class ImagesByCategory(Groups):
    """`catToImgs`."""

    _keys_class = keys.CategoryIds

    def __getitem__(self, key: Any) -> Any:
        return ReadOnlyList(self._index.image_ids_with(key))


def share_views(memo: dict[int, Any], values: Iterable[Any]) -> None:
    """Have a deep copy keep the views among `values`, since they never change."""
    memo.update({id(value): value for value in values if isinstance(value, View)})


def deep_copy_sharing_views(owner: Any, memo: dict[int, Any]) -> Any:
    """What `deepcopy` makes of an object without `__deepcopy__`, but with the same views as its attributes."""
    share_views(memo, vars(owner).values())
    # A subclass may have its own `__reduce__` or `__getstate__`, as torchvision's v2 wrapper has.
    return copy._reconstruct(owner, memo, *owner.__reduce_ex__(4))  # type: ignore[attr-defined]
