"""The kinds of fault that `validate` reports (see docs/reference/tools.md), and counting the records that have each."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any, Tuple

import numpy as np

from lightcoco._base.findings import Tally
from lightcoco._store.reader import Selector, Store

HAZARDS = (  # errors that the converter also warns of; their messages are in _store/hazards.py
    "orphan-annotation",
    "id-types-differ",
    "repeated-image-id",
    "repeated-annotation-id",
    "unknown-category",
    "repeated-category-id",
)

# What stops training or evaluation, or feeds them wrong targets.
ERRORS = {
    "missing-table": 'a table is absent or is not a list. A dataset has the lists "images" and "categories"',
    "bad-category": "categories are not objects with an id and a name. Give each both",
    "missing-image-id": "images have no usable id, so no annotation can refer to them. Give each a number or a string",
    "mixed-id-types": "ids are strings while others are numbers, so they cannot be sorted. Use one type",
    "missing-file-name": "images have no file_name, so they cannot be loaded. Add it",
    "bad-image-size": "images lack a whole, positive width or height. Set both from the image file",
    "missing-category": "annotations have no usable category_id while others do. Add it",
    "box-not-numbers": "boxes are not four numbers. Write [x, y, width, height], without quotes",
    "box-not-finite": "boxes hold NaN or Infinity, which makes the loss NaN. Correct or remove them",
    "box-negative": "boxes have a negative width or height. Write [x, y, width, height], from the top left corner",
    "bad-segmentation": (
        "segmentations are neither polygons nor RLE. Write finite numbers as [[x, y, ...]], wrapping a flat polygon "
        "in a list, or RLE with counts and size"
    ),
    "bad-segment": "panoptic annotations have a segment with an unlisted category or a bad box. Correct or remove it",
    "odd-polygon": "annotations have a polygon with an odd number of coordinates. Write x and y for each point",
    "rle-size": "masks are RLE whose size or runs do not match the image. Encode them at [height, width]",
    "keypoint-count": "annotations do not have three finite numbers for each of their category's keypoints. Pad with 0",
    "bad-curve": "annotations have no bezier_pts of 16 finite numbers. Correct or remove them",
    "rec-length": "annotations have no rec of the usual length, so a batch cannot be stacked. Pad all to one length",
    "rec-vocabulary": "annotations have a rec with codes outside the vocabulary. Encode them again, or check voc_size",
    "missing-file": "image files do not exist. Check the root and file_name",
    "unreadable-file": "image files cannot be opened as images. Download or write them again",
    "file-size-differs": "image files have another size than their record, after EXIF rotation. Correct the record",
}

# What official files have too, or what only some tools mind.
WARNINGS = {
    "no-annotations": "the file has no annotations. That suits a test set, and nothing else",
    "image-size-as-text": "images have a width or height in quotes, which only some loaders convert. Write numbers",
    "backslash-in-file-name": "file names hold a backslash, which separates folders only on Windows. Use /",
    "missing-annotation-id": "annotations have no id, so pycocotools cannot load the file. Number them from 1",
    "annotation-id-zero": "annotations have the id 0, whose matches COCOeval scores as unmatched. Number them from 1",
    "missing-area": "annotations with a box have no finite area, which COCOeval needs. Add it",
    "ignored-annotation": "annotations set ignore, which detectron2 refuses and COCOeval overwrites. Use iscrowd",
    "missing-box": "annotations have no bbox while others do. Add it, or remove them",
    "box-empty": "boxes have no width or no height, so training drops them. Correct or remove them",
    "box-outside-image": "boxes reach more than a pixel outside their image. Clip them, or check the image's size",
    "rotated-box": (
        "boxes are rotated, by a fifth number or attributes.rotation, and most loaders drop the angle or fail. "
        "Use a loader for rotated boxes, or write the upright box around each"
    ),
    "missing-mask": (
        "annotations have no segmentation while others do, so training on masks fails or misses them. "
        "Add it, or remove them"
    ),
    "all-crowd": (
        "annotations are of classes that have only crowds, which training leaves out. "
        "Set iscrowd to 0 for single objects, also where the mask is RLE"
    ),
    "unused-category": (
        "categories are a root or a placeholder without annotations, yet take the first classes and shift all labels. "
        "Remove them with `lightcoco subset --exclude-category`, or count them in the model's classes"
    ),
    "short-polygon": "annotations have a polygon of fewer than three points, which training drops. Remove it",
    "num-keypoints": "annotations have a num_keypoints that is not the number of labelled points. Count them again",
}


class Faults(Tally):
    """A tally with the position of every record in it, by the top-level key of its list."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: dict[str, array[int]] = defaultdict(lambda: array("q"))

    @classmethod
    def marked(cls, store: Store, table: str, field: str, select: Selector) -> Faults:
        faults = cls()
        faults.include(store.tally(table, field, select))
        for block in store.scan() if faults else ():
            positions = block.table(table)["position"][select(block)]
            faults.positions[store.key_of(table)].frombytes(positions.astype(np.int64).tobytes())
        return faults

    def note(self, table: str, position: int, record: dict[str, Any], field: str, remark: str = "") -> None:
        self.positions[table].append(position)
        super().note(table, position, record, field, remark)

    def include(self, other: Tally) -> None:
        vars(self).update(vars(self + other))
        for table, positions in other.positions.items() if isinstance(other, Faults) else ():
            self.positions[table] += positions


Found = Tuple[str, Tally]  # a kind, and the records that have it
