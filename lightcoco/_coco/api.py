"""pycocotools' COCO class on a store."""

from __future__ import annotations

import json
import logging
import os
import sys
import warnings
from collections import defaultdict
from copy import deepcopy
from functools import lru_cache
from typing import Any, Callable

import numpy as np
from pycocotools.coco import COCO as InMemoryCOCO

from lightcoco._base.errors import printable
from lightcoco._base.forking import share_heap_with_forks
from lightcoco._base.paths import PathLike
from lightcoco._base.urls import is_url
from lightcoco._coco import views
from lightcoco._coco.document import Document, document_of
from lightcoco._coco.index import Index, Test
from lightcoco._coco.readonly import plain_dict
from lightcoco._coco.refusals import require_ids, require_object
from lightcoco._open import open_store, plain_json
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store

_NONE = ()
_logger = logging.getLogger("lightcoco")


class _Alias:
    """Another attribute's current value. It is no property, because mmdet's COCO assigns to these names."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, coco: Any, owner: Any = None) -> Any:
        return self if coco is None else getattr(coco, self._name)


class FasterNames:
    """The names that faster-coco-eval's COCO has besides those of pycocotools. Its evaluator relies on them.

    This comes last among the bases, so that any other class's meaning of these names wins.
    """

    print_function = _logger.debug
    img_ann_map, cat_img_map = _Alias("imgToAnns"), _Alias("catToImgs")
    load_anns, load_cats, load_imgs = _Alias("loadAnns"), _Alias("loadCats"), _Alias("loadImgs")

    def get_ann_ids(self: Any, img_ids: Any = (), cat_ids: Any = (), area_rng: Any = (), iscrowd: Any = None) -> Any:
        return self.getAnnIds(img_ids, cat_ids, area_rng, iscrowd)

    def get_cat_ids(self: Any, cat_names: Any = (), sup_names: Any = (), cat_ids: Any = ()) -> Any:
        return self.getCatIds(cat_names, sup_names, cat_ids)

    def get_img_ids(self: Any, img_ids: Any = (), cat_ids: Any = ()) -> Any:
        return self.getImgIds(img_ids, cat_ids)


class COCO(InMemoryCOCO, FasterNames):
    """pycocotools' COCO, reading from pages that all processes share.

    docs/reference/pycocotools.md lists the differences.

    Args:
        annotation_file: A store, or an annotation file, which is converted on first use and again when it has changed.
            Without one, this is pycocotools' empty object: set `dataset`, then call `createIndex`.
    """

    # Each query reads the attribute that pycocotools' reads, and leaves the work to it if that is no longer a view.
    # So an attribute that is reassigned takes effect exactly as it does there.
    dataset: dict[str, Any]
    anns: Any
    imgs: Any
    cats: dict[Any, Record]
    imgToAnns: Any
    catToImgs: Any

    def __init__(self, annotation_file: PathLike | None = None) -> None:
        InMemoryCOCO.__init__(self)
        if annotation_file is None:
            return
        share_heap_with_forks()
        store = open_store(annotation_file)
        require_object(store)
        index = Index(store)
        self.dataset = document_of(index)
        if type(self).createIndex is not COCO.createIndex:
            # A subclass with an index of its own, such as mmdet's panoptic one, edits and keeps the records.
            self.dataset = deepcopy(self.dataset)
            self.createIndex()
            return
        require_ids(store, self.dataset)
        if rewriter := _class_that_rewrites_ids(store):
            _logger.warning(
                "lightcoco: %s is held in memory, since faster-coco-eval turns its image ids into integers. "
                "Write them as integers to share it.",
                printable(store.path),
            )
            self.dataset = deepcopy(self.dataset)
            rewriter.createIndex(self)
            return
        self._attach(index)

    def _attach(self, index: Index) -> None:
        self.anns, self.imgs = views.Annotations(index), views.Images(index)
        self.imgToAnns = views.AnnotationsByImage(index)
        self.catToImgs = views.ImagesByCategory(index) if "categories" in self.dataset else defaultdict(list)
        self.cats = {category["id"]: category for category in self.dataset.get("categories", ())}

    def __deepcopy__(self, memo: dict[int, Any]) -> COCO:
        if isinstance(self.dataset, dict):
            views.share_views(memo, dict.values(self.dataset))
        if type(self.dataset) is Document and id(self.dataset) not in memo:
            self.dataset.lazy_deep_copy(memo)
        return views.deep_copy_sharing_views(self, memo)

    def createIndex(self) -> None:
        """Index `dataset` anew. If its images or annotations were replaced, both are held in memory from then on."""
        images, annotations = map(self.dataset.get, TABLES)
        if stored := [table for table in TABLES if isinstance(self.dataset.get(table), views.View)]:
            warnings.warn(
                f"lightcoco: createIndex() reads the {' and '.join(stored)} from the store, so any edit that you made "
                "to those records, as loadAnns and loadImgs give them, was not kept. To edit them, first run: "
                "coco.dataset = copy.deepcopy(coco.dataset); coco.createIndex()",
                stacklevel=2,
            )
        if (
            isinstance(images, views.ImageList)
            and isinstance(annotations, views.AnnotationList)
            and images._index is annotations._index
        ):
            self._attach(images._index)
            return
        for table, records in zip(TABLES, (images, annotations)):
            if isinstance(records, views.View):
                self.dataset[table] = deepcopy(records)
            elif type(records) is list:
                records[:] = map(plain_dict, records)
        super().createIndex()

    def getAnnIds(self, imgIds: Any = (), catIds: Any = _NONE, areaRng: Any = _NONE, iscrowd: Any = None) -> list[Any]:
        """The ids of the annotations that pass every filter given."""
        one = imgIds[0] if type(imgIds) is list and len(imgIds) == 1 else imgIds
        # A shortcut for the query that a dataset makes for each sample: one image, and no filter.
        if type(one) is int and catIds is areaRng is _NONE and iscrowd is None:
            source = self.imgToAnns
            if type(source) is views.AnnotationsByImage:
                return source._index.annotation_ids_of_image(one, ())
        imgIds, catIds = _several(imgIds), _several(catIds)
        source = self.imgToAnns if len(imgIds) else self.dataset["annotations"]
        if type(source) not in (views.AnnotationsByImage, views.AnnotationList):
            return super().getAnnIds(imgIds, catIds, areaRng, iscrowd)
        tests: list[Test] = []
        if len(catIds):
            tests.append(("category_id", _member_of(catIds)))
        if len(areaRng):
            tests.append(("area", lambda area: areaRng[0] < area < areaRng[1]))
        if iscrowd is not None:
            tests.append(("iscrowd", lambda crowd: crowd == iscrowd))
        return source._index.annotation_ids_of(imgIds, tests) if len(imgIds) else source._index.annotation_ids(tests)

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the categories that pass every filter given."""
        return super().getCatIds(catNms, supNms, _several(catIds))

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the images, among those given, that have all the categories given."""
        imgIds, catIds = _several(imgIds), _several(catIds)
        if type(self.imgs) is views.Images and len(imgIds) == len(catIds) == 0:
            return self.imgs._index.image_ids()
        return super().getImgIds(imgIds, catIds)

    def getAnns(self, imgIds: Any = None, catIds: Any = None) -> list[Record]:
        """faster-coco-eval's: the annotations of those images and categories. None stands for all."""
        images, categories = (set() if ids is None else set(_several(ids)) for ids in (imgIds, catIds))
        groups = (self.imgToAnns.get(image, ()) for image in images) if images else [self.dataset["annotations"]]
        return [
            plain_dict(each)
            for group in groups
            for each in group
            if not categories or each["category_id"] in categories
        ]

    def loadAnns(self, ids: Any = ()) -> list[Record]:
        """Annotations by id, as new dicts that belong to the caller."""
        if type(self.anns) is not views.Annotations:
            return super().loadAnns(_several(ids))
        return self.anns._index.annotations(ids if type(ids) is list else list(_several(ids)))

    def loadImgs(self, ids: Any = ()) -> list[Record]:
        """Images by id, as new dicts that belong to the caller."""
        if type(self.imgs) is not views.Images:
            return super().loadImgs(_several(ids))
        return list(map(self.imgs._index.image, _several(ids)))

    def loadCats(self, ids: Any = ()) -> list[Record]:
        """Categories by id."""
        return super().loadCats(_several(ids))

    def loadRes(self, resFile: Any, *arguments: Any, **options: Any) -> InMemoryCOCO:
        """Results, as an object that is held in memory. `resFile` may also be their store, and may hold none."""
        if isinstance(resFile, (str, os.PathLike)):
            if not is_url(resFile) and "::" not in os.fspath(resFile):
                os.stat(resFile)  # a missing file raises as in pycocotools, even if it has left a store
            with plain_json(resFile) as path, open(path, "rb") as file:
                resFile = json.load(file)
        if isinstance(resFile, (list, np.ndarray)) and len(resFile) == 0:
            results = COCO()
            results.dataset = {
                "info": deepcopy(self.dataset.get("info", {})),
                "images": list(self.dataset.get("images", ())),
                "categories": deepcopy(self.dataset.get("categories", [])),
                "annotations": [],
            }
            results.createIndex()
            return results
        results = super().loadRes(resFile, *arguments, **options)
        if type(results).__module__ == "pycocotools.coco":
            results.__class__ = COCO  # faster-coco-eval's evaluator calls getAnns on results too
        if type(self.dataset["images"]) is not views.ImageList:
            images = results.dataset["images"] = list(map(plain_dict, results.dataset["images"]))
            results.imgs = {image["id"]: image for image in images}
        return results


def _class_that_rewrites_ids(store: Store) -> Any:
    """faster-coco-eval's COCO, if it stands in for pycocotools' and would turn this file's image ids into integers."""
    current = getattr(sys.modules.get("pycocotools.coco"), "COCO", object)
    if not current.__module__.startswith("faster_coco_eval."):
        return None
    return current if any(map(store.tally_of, (traits.IMAGE_WITH_ODD_ID, traits.ODD_IMAGE_ID))) else None


def _several(ids: Any) -> Any:
    """One id or several, as several. pycocotools would take a string for a list of letters."""
    if type(ids) in (list, tuple):
        return ids
    if type(ids) is int:
        return [ids]
    if isinstance(ids, np.ndarray) and not ids.ndim:
        return [ids.item()]
    return ids if hasattr(ids, "__len__") and hasattr(ids, "__iter__") and not isinstance(ids, str) else [ids]


def _member_of(ids: Any) -> Callable[[Any], bool]:
    if set(map(type, ids)) <= {int, str}:
        return set(ids).__contains__
    return lru_cache(maxsize=None)(lambda value: value in ids)  # a set would compare tensors by identity
