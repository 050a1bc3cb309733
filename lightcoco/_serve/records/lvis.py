"""The records of detectron2's `load_lvis_json`."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping

import numpy as np

from lightcoco._base.errors import RecordError
from lightcoco._serve.records.detection import IMAGE_REFUSALS, FrameworkFormat, contiguous_ids, xywh_mode
from lightcoco._serve.records.formats import Builder, Refusal
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store


class LvisFormat(FrameworkFormat):
    """Classes are ids less one, unless `class_ids` maps them."""

    name = evaluator_type = "lvis"
    refusals = (
        *IMAGE_REFUSALS,
        Refusal(traits.IMAGE_WITHOUT_COCO_URL, "LVIS takes file names from coco_url: add it"),
        Refusal(traits.WITHOUT_BOX, "Give each annotation a box"),
        Refusal(traits.WITHOUT_INTEGER_CATEGORY, "Use integer category ids"),
        Refusal(traits.NOT_PLAIN_POLYGONS, "LVIS needs polygons of at least three points. Correct or remove it"),
    )

    def __init__(self, image_root: str, class_ids: Mapping[int, int] | None) -> None:
        super().__init__(image_root, ())
        self.class_ids = class_ids

    @staticmethod
    def suits(store: Store) -> bool:
        """From version 1 on, its images have no file_name."""
        return "neg_category_ids" in store.images.fields and "file_name" not in store.images.fields

    def served(self, block: Block) -> np.ndarray:
        return np.ones(block.annotations.count, bool)

    def crowds(self, block: Block) -> np.ndarray:
        return np.zeros(block.annotations.count, bool)

    keypoints = crowds

    def check(self, store: Store) -> None:
        super().check(store)
        if self.class_ids is not None:
            classes = self.classes(store)
            if tally := store.tally("annotations", "category_id", lambda block: classes(block) < 0):
                raise RecordError(f"{store.path}: {tally} is not among the categories.")

    def numbers(self, store: Store) -> Mapping[Any, int]:
        return {each: each - 1 for each in contiguous_ids(store)} if self.class_ids is None else self.class_ids

    def classes(self, store: Store) -> Callable[[Block], np.ndarray]:
        def classes(block: Block) -> np.ndarray:
            ids = block.annotations["category_id"].astype(np.int64)
            if self.class_ids is None:
                return ids - 1
            distinct, places = np.unique(ids, return_inverse=True)
            return np.array([self.class_ids.get(value, -1) for value in distinct.tolist()], np.int64)[places]

        return classes

    def builder(self, store: Store) -> Builder:
        mode, class_ids, root = xywh_mode(), self.class_ids, self.image_root

        def build(block: Block, row: int) -> Record:
            image, annotations, _ = block.read(row)
            split, name = image["coco_url"].split("/")[-2:]
            return {
                "file_name": os.path.join(root + split, name),  # the original adds no separator after the root
                "height": image["height"],
                "width": image["width"],
                "not_exhaustive_category_ids": image.get("not_exhaustive_category_ids", []),
                "neg_category_ids": image.get("neg_category_ids", []),
                "image_id": image["id"],
                "annotations": [
                    {
                        "bbox": each["bbox"],
                        "bbox_mode": mode,
                        "category_id": each["category_id"] - 1 if class_ids is None else class_ids[each["category_id"]],
                        "segmentation": each["segmentation"],
                    }
                    for each in annotations
                ],
            }

        return build
