"""The records of detectron2's `load_coco_panoptic_json`: one for each annotation, in file order."""

from __future__ import annotations

import os
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from lightcoco._base.errors import RecordError
from lightcoco._serve.records.detection import THING_IDS
from lightcoco._serve.records.formats import Builder, Format, Locator
from lightcoco._store.block import Block, Record
from lightcoco._store.orders import file_order, view_name
from lightcoco._store.reader import Store, usable_categories

STUFF_IDS = "stuff_dataset_id_to_contiguous_id"


class PanopticFormat(Format):
    name = "panoptic"

    def __init__(self, image_root: str, panoptic_root: str, metadata: Mapping[str, Any]) -> None:
        self.image_root, self.panoptic_root = image_root, panoptic_root
        self.things = dict(metadata.get(THING_IDS, {}))
        self.stuff = dict(metadata.get(STUFF_IDS, {}))

    @staticmethod
    def suits(store: Store) -> bool:
        return "segments_info" in store.annotations.fields and "category_id" not in store.annotations.fields

    @staticmethod
    def class_metadata(store: Store) -> dict[str, Any]:
        """As for detectron2's own COCO, things and stuff are numbered together, in file order."""
        categories = usable_categories(store.categories).values()
        names = [category.get("name", str(category["id"])) for category in categories]
        found: dict[str, Any] = {"thing_classes": names, "stuff_classes": list(names), THING_IDS: {}, STUFF_IDS: {}}
        for index, category in enumerate(categories):
            found[THING_IDS if category.get("isthing") else STUFF_IDS][category["id"]] = index
        return found

    def images(self, store: Store) -> Sequence[int]:
        return file_order(store, "annotations")

    def locator(self, store: Store) -> Locator:
        return store.locate_annotation

    def builder(self, store: Store) -> Builder:
        return lambda block, row: self._record(block.annotation(row))

    def check(self, store: Store) -> None:
        """The index knows nothing of segments, so all are read once and the verdict is cached."""

        def unservable() -> Iterator[np.ndarray]:
            for block in store.scan():
                for row in range(block.annotations.count):
                    if self._problem(block, row):
                        yield np.array([block.annotations.start + row])

        categories = view_name(*self.things, *self.stuff)
        rows = store.cache.array(f"panoptic-faults-{categories}", unservable)
        if len(rows):
            block, row = store.locate_annotation(int(rows[0]))
            raise RecordError(
                f"{store.path}: annotations[{block.annotations['position'][row]}] ({len(rows):,} in all) is not "
                f"panoptic: {self._problem(block, row)}. Each needs an integer image_id, a file_name, and "
                "segments_info whose categories are in the metadata."
            )

    def _problem(self, block: Block, row: int) -> str | None:
        try:
            self._record(block.annotation(row))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            return repr(error)
        return None

    def _record(self, annotation: Record) -> Record:
        for segment in annotation["segments_info"]:
            is_thing = segment["category_id"] in self.things
            segment["category_id"] = (self.things if is_thing else self.stuff)[segment["category_id"]]
            segment["isthing"] = is_thing
        return {
            "file_name": os.path.join(self.image_root, os.path.splitext(annotation["file_name"])[0] + ".jpg"),
            "image_id": int(annotation["image_id"]),
            "pan_seg_file_name": os.path.join(self.panoptic_root, annotation["file_name"]),
            "segments_info": list(annotation["segments_info"]),
        }
