"""pycocotools' COCO class on a store."""

from __future__ import annotations

import json
import os
import sys
from copy import deepcopy
from typing import Any

import numpy as np
from pycocotools.coco import COCO as InMemoryCOCO

from lightcoco._base.log import logger
from lightcoco._base.paths import PathLike
from lightcoco._base.urls import is_url
from lightcoco._places.opening import open_store, plain_json
from lightcoco._serve.coco.fields import annotation_ids
from lightcoco._serve.coco.indexing import lazy_index
from lightcoco._serve.coco.tables import document_of
from lightcoco._serve.refusals import require_ids, require_object, rewrites_ids
from lightcoco._store.block import Record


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

    print_function = logger.debug
    img_ann_map, cat_img_map = _Alias("imgToAnns"), _Alias("catToImgs")
    load_anns, load_cats, load_imgs = _Alias("loadAnns"), _Alias("loadCats"), _Alias("loadImgs")

    def get_ann_ids(self: Any, img_ids: Any = (), cat_ids: Any = (), area_rng: Any = (), iscrowd: Any = None) -> Any:
        return self.getAnnIds(img_ids, cat_ids, area_rng, iscrowd)

    def get_cat_ids(self: Any, cat_names: Any = (), sup_names: Any = (), cat_ids: Any = ()) -> Any:
        return self.getCatIds(cat_names, sup_names, cat_ids)

    def get_img_ids(self: Any, img_ids: Any = (), cat_ids: Any = ()) -> Any:
        return self.getImgIds(img_ids, cat_ids)


class COCO(InMemoryCOCO, FasterNames):
    """pycocotools' COCO, reading from pages that all processes share. It keeps edits, as pycocotools' does.

    Args:
        annotation_file: A store, or an annotation file, which is converted on first use and again when it has changed.
            Without one, this is pycocotools' empty object: set `dataset`, then call `createIndex`.
    """

    dataset: dict[str, Any]

    def __init__(self, annotation_file: PathLike | None = None) -> None:
        InMemoryCOCO.__init__(self)
        if annotation_file is None:
            return
        store = open_store(annotation_file)
        require_object(store)
        self.dataset = document_of(store)
        if type(self).createIndex is not COCO.createIndex:
            self.createIndex()  # it may need other fields, as mmdet's panoptic one does
            return
        require_ids(store, self.dataset)
        current = getattr(sys.modules.get("pycocotools.coco"), "COCO", COCO)  # another library may have taken the name
        (current if rewrites_ids(current.__module__, store) else COCO).createIndex(self)

    def createIndex(self) -> None:
        """Index `dataset` as it is now."""
        if index := lazy_index(self.dataset):
            self.anns, self.imgToAnns, self.catToImgs, self.imgs, self.cats = index
        else:
            super().createIndex()

    def getAnnIds(self, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None) -> list[Any]:
        """The ids of the annotations that pass every filter given."""
        imgIds, catIds = _several(imgIds), _several(catIds)
        ids = None if len(imgIds) else annotation_ids(self.dataset, catIds, areaRng, iscrowd)
        return super().getAnnIds(imgIds, catIds, areaRng, iscrowd) if ids is None else ids

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the categories that pass every filter given."""
        return super().getCatIds(catNms, supNms, _several(catIds))

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the images, among those given, that have all the categories given."""
        return super().getImgIds(_several(imgIds), _several(catIds))

    def getAnns(self, imgIds: Any = None, catIds: Any = None) -> list[Record]:
        """faster-coco-eval's: the annotations of those images and categories. None stands for all."""
        images, categories = (set() if ids is None else set(_several(ids)) for ids in (imgIds, catIds))
        groups = (self.imgToAnns.get(image, ()) for image in images) if images else [self.dataset["annotations"]]
        return [each for group in groups for each in group if not categories or each["category_id"] in categories]

    def loadAnns(self, ids: Any = ()) -> list[Record]:
        """Annotations by id."""
        return super().loadAnns(_several(ids))

    def loadImgs(self, ids: Any = ()) -> list[Record]:
        """Images by id."""
        return super().loadImgs(_several(ids))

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
        return results


def _several(ids: Any) -> Any:
    """One id or several, as several. pycocotools would take a string for a list of letters."""
    if type(ids) in (list, tuple):
        return ids
    if type(ids) is int:
        return [ids]
    if isinstance(ids, np.ndarray) and not ids.ndim:
        return [ids.item()]
    return ids if hasattr(ids, "__len__") and hasattr(ids, "__iter__") and not isinstance(ids, str) else [ids]
