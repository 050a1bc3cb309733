"""The checks that need the records themselves. One pass parses each once."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any, Iterator

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._store import projects, traits
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store
from lightcoco._tools.validate.encodings import are_finite, cvat_rotation, run_lengths
from lightcoco._tools.validate.faults import Faults, Found
from lightcoco._tools.validate.indexed import image_sizes

_NUMBERS = frozenset((int, float))


def check_records(store: Store, voc_size: int | None) -> Iterator[Found]:
    checks = _Checks(store, voc_size)
    for block in store.scan():
        checks.visit(block)
    yield from checks.tallies.items()
    yield "rec-length", _uneven_words(store, np.asarray(checks.word_lengths))
    if len(checks.by_id_type) > 1:
        yield "mixed-id-types", min(checks.by_id_type.values(), key=lambda tally: tally.count)


class _Checks:
    def __init__(self, store: Store, voc_size: int | None) -> None:
        self.tallies: dict[str, Faults] = defaultdict(Faults)
        # The usual word length and id type, and so the faults, are known only once every record has been seen.
        self.word_lengths = array("i")  # by row; -1 where rec is no list
        self.by_id_type: dict[bool, Faults] = defaultdict(Faults)
        self._images = store.key_of("images")
        self._greatest_code = float("inf") if voc_size is None else voc_size
        self._valid_codes: set[int] = set()
        self._category_ids = store.categories_by_id
        self._has_segments = "segments_info" in store.annotations.fields
        self._has_attributes = "attributes" in store.annotations.fields
        self._has_curves = "bezier_pts" in store.annotations.fields
        # In results, rec is the recognised text.
        self._has_words = "rec" in store.annotations.fields and not store.is_results
        self._keypoint_counts = {
            index: len(category["keypoints"])
            for index, category in enumerate(store.categories)
            if isinstance(category, dict) and isinstance(category.get("keypoints"), list) and category["keypoints"]
        }

    def visit(self, block: Block) -> None:
        columns = [block.annotations[name] for name in ("position", "category_index")]
        columns += [trait(block) for trait in (traits.MAYBE_ODD_BOX, traits.BAD_SEGMENTATION, projects.BAD_CURVE)]
        facts = zip(*(column.tolist() for column in columns))
        images = zip(block.records["position"].tolist(), image_sizes(block)[:, ::-1].tolist())
        for row, (image_position, size) in enumerate(images):
            if block.has_image(row):
                self._image(image_position, block.image(row))
            for annotation, (position, category, odd_box, bad_shape, bad_curve) in zip(
                block.annotations_of(row), facts
            ):
                if odd_box:
                    self._box(position, annotation)
                if self._has_attributes and cvat_rotation(annotation) % 180 and "bbox" in annotation:
                    self._note("rotated-box", position, annotation, "attributes")
                if annotation.get("segmentation"):
                    self._segmentation(position, annotation, bad_shape, size)
                if annotation.get("keypoints"):
                    self._keypoints(position, annotation, category)
                if self._has_segments:
                    self._segments(position, annotation)
                if self._has_curves and bad_curve:
                    self._note("bad-curve", position, annotation, "bezier_pts", _length(annotation.get("bezier_pts")))
                if self._has_words:
                    self._word(position, annotation)

    def _note(self, kind: str, position: int, annotation: Record, field: str, remark: str = "") -> None:
        self.tallies[kind].note("annotations", position, annotation, field, remark)

    def _image(self, position: int, image: Record) -> None:
        if not isinstance(image.get("id", []), (list, dict)):
            self.by_id_type[isinstance(image["id"], (int, float))].note(self._images, position, image, "id")
        if isinstance(image.get("file_name"), str) and "\\" in image["file_name"]:
            self.tallies["backslash-in-file-name"].note(self._images, position, image, "file_name")

    def _box(self, position: int, annotation: Record) -> None:
        box = annotation["bbox"]
        if type(box) is not list or len(box) not in (4, 5) or not _NUMBERS.issuperset(map(type, box)):
            self._note("box-not-numbers", position, annotation, "bbox")
        elif not are_finite(box):
            self._note("box-not-finite", position, annotation, "bbox")
        elif len(box) == 5:  # the index has only boxes of four numbers, and `check_index` has checked their sides
            self._note("box-negative" if min(box[2:4]) < 0 else "rotated-box", position, annotation, "bbox")

    def _segmentation(self, position: int, annotation: Record, is_bad: bool, size: list[int]) -> None:
        shape = annotation["segmentation"]
        if isinstance(shape, dict) and not is_bad:
            self._rle(position, annotation, size)
        elif is_bad or not all(map(are_finite, shape)):
            self._note("bad-segmentation", position, annotation, "segmentation")
        elif unusable := [len(polygon) for polygon in shape if len(polygon) % 2 or len(polygon) < 6]:
            kind = "odd-polygon" if any(length % 2 for length in unusable) else "short-polygon"
            self._note(kind, position, annotation, "segmentation")

    def _segments(self, position: int, annotation: Record) -> None:
        segments = annotation.get("segments_info", [])
        for index, segment in enumerate(segments if type(segments) is list else [None]):
            key, box = (segment.get("category_id", []), segment.get("bbox")) if type(segment) is dict else ([], None)
            # Predictions come without a list of categories.
            if isinstance(key, (list, dict)) or (self._category_ids and key not in self._category_ids):
                remark = f"segment {index} has no listed category_id"
            elif box is not None and not (are_finite(box) and len(box) == 4 and min(box[2:]) >= 0):
                remark = f"segment {index} has the bbox {shown(box)}"
            else:
                continue
            self._note("bad-segment", position, annotation, "segments_info", remark)
            return

    def _rle(self, position: int, annotation: Record, image_size: list[int]) -> None:
        size, runs = annotation["segmentation"].get("size"), run_lengths(annotation["segmentation"]["counts"])
        if runs is None or not are_finite(size) or len(size) != 2:
            self._note("bad-segmentation", position, annotation, "segmentation")
        elif min(image_size) > 0 and size != image_size:
            self._note("rle-size", position, annotation, "segmentation", f"the image's size is {image_size}")
        elif (covered := int(runs.sum())) != size[0] * size[1]:
            self._note("rle-size", position, annotation, "segmentation", f"the runs cover {covered:,} pixels")

    def _keypoints(self, position: int, annotation: Record, category: int) -> None:
        points, expected = annotation["keypoints"], self._keypoint_counts.get(category)
        if not are_finite(points):
            self._note("keypoint-count", position, annotation, "keypoints")
        elif len(points) % 3 or (expected and len(points) != 3 * expected):
            remark = _length(points) + (f" in place of {3 * expected}" if expected else "")
            self._note("keypoint-count", position, annotation, "keypoints", remark)
        elif annotation.get("num_keypoints", labelled := sum(each > 0 for each in points[2::3])) != labelled:
            self._note("num-keypoints", position, annotation, "num_keypoints", f"{labelled} are labelled")

    def _word(self, position: int, annotation: Record) -> None:
        rec = annotation.get("rec")
        if type(rec) is not list:
            self.word_lengths.append(-1)
            return
        self.word_lengths.append(len(rec))
        try:
            if self._valid_codes.issuperset(rec):
                return
            if all(type(code) is not str and code % 1 == 0 and 0 <= code <= self._greatest_code for code in rec):
                self._valid_codes.update(rec)
                return
        except TypeError:
            pass
        remark = f"codes are from 0 to {self._greatest_code}" if self._greatest_code != float("inf") else ""
        self._note("rec-vocabulary", position, annotation, "rec", remark)


def _uneven_words(store: Store, lengths: np.ndarray) -> Faults:
    faults, usual = Faults(), np.bincount(lengths[lengths >= 0], minlength=1).argmax()
    for block, rows, _ in store.by_block(np.flatnonzero(lengths != usual), "annotations"):
        for row in rows.tolist():
            annotation, position = block.annotation(row), int(block.annotations["position"][row])
            faults.note("annotations", position, annotation, "rec", _length(annotation.get("rec")))
        block.release()
    return faults


def _length(value: Any) -> str:
    return f"{len(value)} values" if type(value) is list else ""
