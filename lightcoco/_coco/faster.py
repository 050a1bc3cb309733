"""What faster-coco-eval's COCO has besides pycocotools' methods, and its evaluator relies on."""

from __future__ import annotations

import logging
import sys
from typing import Any

from lightcoco._store import traits
from lightcoco._store.reader import Store


class _Alias:
    """Another attribute's current value. Unlike a property it gives way to an assignment, as mmdet's COCO makes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, coco: Any, owner: Any = None) -> Any:
        return self if coco is None else getattr(coco, self._name)


class FasterNames:
    """Comes last among the bases, so that any other class's meaning of these names wins."""

    print_function = logging.getLogger("lightcoco").debug
    img_ann_map, cat_img_map = _Alias("imgToAnns"), _Alias("catToImgs")
    load_anns, load_cats, load_imgs = _Alias("loadAnns"), _Alias("loadCats"), _Alias("loadImgs")

    def get_ann_ids(self: Any, img_ids: Any = (), cat_ids: Any = (), area_rng: Any = (), iscrowd: Any = None) -> Any:
        return self.getAnnIds(img_ids, cat_ids, area_rng, iscrowd)

    def get_cat_ids(self: Any, cat_names: Any = (), sup_names: Any = (), cat_ids: Any = ()) -> Any:
        return self.getCatIds(cat_names, sup_names, cat_ids)

    def get_img_ids(self: Any, img_ids: Any = (), cat_ids: Any = ()) -> Any:
        return self.getImgIds(img_ids, cat_ids)


def class_that_rewrites_ids(store: Store) -> Any:
    """faster-coco-eval's COCO, if it stands in for pycocotools' and would turn this file's image ids into integers."""
    standing = getattr(sys.modules.get("pycocotools.coco"), "COCO", object)
    if not standing.__module__.startswith("faster_coco_eval."):
        return None
    return standing if any(map(store.tally_of, (traits.IMAGE_WITH_ODD_ID, traits.ODD_IMAGE_ID))) else None
