"""The kinds of fault that `validate` reports (see docs/reference/tools.md), and counting the records that have each."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import DefaultDict, Iterable

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.findings import EXAMPLES, Tally
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store

_REPAIR = "Run `lightcoco subset --repair`"
_DROP = "Run `lightcoco subset --drop-invalid`"
_OR_DROP = "or run `lightcoco subset --drop-invalid`"
_EDIT = "with `lightcoco.edit`"

# What stops training or evaluation, or feeds them wrong targets. Each says what is wrong, what follows and the cure.
ERRORS = {
    "missing-table": 'a table is absent or is not a list. A dataset has the lists "images" and "categories"',
    "bad-category": f"categories are not objects with an id and a name, so detectron2 and mmdet fail. {_DROP}",
    "repeated-category-id": (
        f"categories repeat an id, and pycocotools knows only the last. {_DROP} if their names are equal. If not, give "
        "each class its own id"
    ),
    "missing-image-id": f"images have no usable id, so pycocotools cannot load the file. Add it {_EDIT}",
    "repeated-image-id": f"images have an id that a later image repeats, and training sees only the last. {_DROP}",
    "repeated-annotation-id": (
        "annotations repeat an id, so detectron2 and mmdet refuse the file, and pycocotools gives the last of each to "
        "every image. Run `lightcoco subset --renumber`"
    ),
    "orphan-annotation": f"annotations match no image, so training never sees them. Add their images, {_OR_DROP}",
    "id-types-differ": (
        "id types differ: image_id is a quoted string in one table and a number in the other, so the two never match. "
        f"{_REPAIR}"
    ),
    "category-types-differ": (
        "id types differ: category_id is a quoted string and the categories' ids are numbers, or the reverse. "
        f"detectron2 raises KeyError, and mmdet silently skips the labels. {_REPAIR}"
    ),
    "mixed-id-types": (
        f"ids are strings while others are numbers, so detectron2 and COCOeval cannot sort them. {_REPAIR} for numbers "
        "in quotes, and give the rest one type"
    ),
    "unknown-category": (
        'annotations have a category_id that "categories" lacks. detectron2 raises KeyError, and mmdet skips them. '
        f"Add the category, {_OR_DROP}"
    ),
    "missing-category": f"annotations have no usable category_id while others do, so pycocotools fails. {_DROP}",
    "missing-file-name": f"images have no file_name, so detectron2 and mmdet raise KeyError. Add it, {_OR_DROP}",
    "bad-image-size": (
        f"images lack a whole, positive width or height, which detectron2 and mmdet need. Set both {_EDIT}, {_OR_DROP}"
    ),
    "box-not-numbers": f"boxes are not four numbers, so detectron2 and mmdet fail. {_DROP}",
    "box-not-finite": f"boxes hold NaN or Infinity, which can make the loss NaN. {_DROP}",
    "box-negative": f"boxes have a negative width or height, so mmdet skips them. {_DROP}",
    "bad-segmentation": (
        f"segmentations are neither lists of polygons of finite numbers nor RLE, so loading masks fails. {_DROP}"
    ),
    "bad-segment": f"panoptic annotations have a segment with an unlisted category or a bad box. {_DROP}",
    "odd-polygon": f"annotations have a polygon with an odd number of coordinates, which detectron2 skips. {_DROP}",
    "rle-size": (
        "masks are RLE whose size or runs do not match the image, so they cannot be laid over it. Encode them at "
        f"[height, width], {_OR_DROP}"
    ),
    "keypoint-count": (
        "annotations do not have three finite numbers for each keypoint of their class, so detectron2 cannot stack "
        f"them. {_DROP}"
    ),
    "bad-curve": f"annotations have no bezier_pts of 16 finite numbers, so DeepSolo's loader fails. {_DROP}",
    "rec-length": f"annotations have no rec of the usual length, so DeepSolo cannot stack a batch. {_DROP}",
    "rec-vocabulary": (
        "annotations have a rec with codes outside the vocabulary, which DeepSolo has no class for. Check VOC_SIZE, "
        f"{_OR_DROP}"
    ),
    "wrong-alphabet": (
        "words are padded for another alphabet, so DeepSolo takes their padding for text, and their codes for other "
        "characters. Set VOC_SIZE to the padding, and train on files of one alphabet"
    ),
    "missing-file": "image files do not exist. Check the root and file_name",
    "unreadable-file": "image files cannot be opened as images. Download or write them again",
    "file-size-differs": (
        "image files have another size than their record, after EXIF rotation, which detectron2 refuses. Correct the "
        f"record {_EDIT}"
    ),
}

# What official files have too, or what only some tools mind.
WARNINGS = {
    "no-annotations": "the file has no annotations. That suits a test set, and nothing else",
    "image-size-as-text": f"images have a width or height in quotes, on which detectron2 and mmdet fail. {_REPAIR}",
    "backslash-in-file-name": f"file names hold a backslash, which separates folders only on Windows. Write / {_EDIT}",
    "missing-annotation-id": f"annotations have no id, so pycocotools cannot load the file. {_REPAIR}",
    "annotation-id-zero": f"annotations have the id 0, whose matches COCOeval scores as unmatched. {_REPAIR}",
    "missing-area": f"annotations with a box have no finite area, on which mmdet and COCOeval fail. {_REPAIR}",
    "zero-area": (
        "annotations have a real box but an area of 0 or less. mmdet silently skips them, and COCOeval cannot tell "
        f"their size. {_REPAIR}"
    ),
    "missing-field": (
        "annotations have no usable iscrowd, num_keypoints or keypoints. Training may run, but COCOeval raises "
        f"KeyError on a missing field afterwards. {_REPAIR}"
    ),
    "ignored-annotation": (
        f"annotations set ignore, which detectron2 refuses and COCOeval overwrites. Set iscrowd instead {_EDIT}, or "
        "remove them with `lightcoco subset --drop ignored-annotation`"
    ),
    "missing-box": (
        f"annotations have no bbox, so detectron2 and mmdet raise KeyError. {_REPAIR} to take it from "
        "the mask, and add `--drop missing-box` to remove the rest"
    ),
    "box-empty": "boxes have no width or no height, so training skips them. Run `lightcoco subset --drop box-empty`",
    "box-outside-image": (
        "boxes reach more than a pixel outside their image. detectron2 clips them, and mmdet skips those that are "
        "wholly outside. If many do, check the image sizes, and that boxes are x, y, width, height and not two corners"
    ),
    "box-convention": (
        "boxes are two corners, x1, y1, x2, y2, as masks or areas show. detectron2, mmdet and COCOeval read them as "
        f"x, y, width, height, and so silently use boxes that are too large. {_REPAIR}"
    ),
    "box-centred": (
        "boxes start from their centre, as masks show. detectron2, mmdet and COCOeval take it for the top left corner, "
        f"and so silently use boxes that are shifted. {_REPAIR}"
    ),
    "box-fractions": (
        "boxes are all within one pixel, as if they were fractions of the image. mmdet skips them, and detectron2 "
        f"learns dots. Multiply them by the image's size {_EDIT}"
    ),
    "rotated-box": (
        "boxes are rotated, by a fifth number or attributes.rotation, and most loaders drop the angle or fail. "
        "Use a loader for rotated boxes, or write the upright box around each"
    ),
    "missing-mask": (
        "annotations have no segmentation while others do. Training on masks, detectron2 and mmdet raise KeyError. "
        "For that, run `lightcoco subset --drop missing-mask`"
    ),
    "all-crowd": (
        "annotations are of classes that have only crowds, which detectron2 and mmdet do not train on. "
        f"Set iscrowd to 0 for single objects, also where the mask is RLE, {_EDIT}"
    ),
    "unused-category": (
        "categories are a root or a placeholder without annotations, yet take the first classes and shift all labels. "
        "Remove them with `lightcoco subset --exclude-category`, or count them in the model's classes"
    ),
    "short-polygon": (
        "annotations have a polygon of fewer than three points. detectron2 skips it, and the object if it has no "
        f"other. {_REPAIR} to remove it where there is another, and add `--drop short-polygon` to remove the rest"
    ),
    "num-keypoints": (
        "annotations have a num_keypoints that is not the number of labelled points. At 0, mmpose and COCOeval skip "
        f"the object. Count them again {_EDIT}"
    ),
    "keypoint-names": (
        "categories name another number of keypoints than their annotations have. detectron2 and mmpose take the "
        "number from the config, so set it to that of the annotations. The labels need no change"
    ),
}


class Faults(Tally):
    """A tally with the position of every record in it, by the top-level key of its list."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        super().__init__(texts)
        self.positions: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def note(self, table: str, position: int, record: Record, field: str, remark: str = "") -> None:
        self.positions[table].append(position)
        super().note(table, position, record, field, remark)

    def note_marked(self, store: Store, block: Block, table: str, field: str, marks: np.ndarray) -> None:
        """Count some rows of a block, parsing only those that may be examples."""
        rows, key = np.flatnonzero(marks), store.key_of(table)
        positions = block.table(table)["position"][rows].astype(np.int64)
        self.positions[key].frombytes(positions.tobytes())
        self.count += max(len(rows) - EXAMPLES, 0)
        for at in np.argsort(positions)[:EXAMPLES]:
            record = (block.image if table == "images" else block.annotation)(int(rows[at]))
            super().note(key, int(positions[at]), record, field)

    def rows(self, store: Store, table: str) -> np.ndarray:
        """Which rows of a table are in the tally."""
        marks = np.zeros(store.table(table).count + 1, bool)  # a record without an image is at position -1
        marks[self.positions[store.key_of(table)]] = True
        return store.marks(lambda block: marks[block.table(table)["position"]])

    def include(self, other: Faults) -> None:
        vars(self).update(vars(self + other))
        for table, positions in other.positions.items():
            self.positions[table] += positions


Found = DefaultDict[str, Faults]  # by kind


def known_kinds(kinds: Iterable[str] | None) -> set[str]:
    named = {kinds} if isinstance(kinds, str) else set(kinds or ())
    if unknown := named - {*ERRORS, *WARNINGS}:
        raise LightCocoError(f"no kind of finding is called {shown(unknown.pop())}. Name it as `validate` prints it.")
    return named
