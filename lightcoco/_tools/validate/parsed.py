"""The checks that need the records themselves. One pass parses each once."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any, Collection

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._convert.sources.conflicts import VOC_SIZES, word_padding
from lightcoco._serve.records.text import padding_of
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import respelled
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reading import each_parsed, image_sizes, is_panoptic
from lightcoco._tools.validate.faults import Faults, Found
from lightcoco._tools.values import are_finite, cvat_rotation, has_numbers, run_lengths

_NUMBERS = frozenset((int, float))
_NO_WORD = -2  # in place of a word's length


class RecordChecks:
    """After `run`, `padding`, `word_length` and `keypoint_counts` say what is usual in the file."""

    def __init__(self, store: Store, voc_size: int | None, found: Found) -> None:
        own_padding = padding_of(store)
        self.padding = own_padding if voc_size is None else voc_size
        self.word_length = 0
        self.keypoint_counts: dict[Any, int] = {}  # by category id
        self._store, self._found = store, found
        # What is usual, and so what is a fault, is known only once every record has been seen.
        self._word_lengths = array("i")  # by row; -1 where rec is no list
        self._by_id_type: dict[bool, Faults] = defaultdict(Faults)  # by whether the id is a number
        self._has_named_image = False  # some id is a string that spells no number
        self._by_keypoints: dict[int, dict[int, Faults]] = defaultdict(lambda: defaultdict(Faults))  # category, count
        self._paddings = {*VOC_SIZES, own_padding or VOC_SIZES[0]}
        self._images = store.key_of("images")
        self._greatest_code = self.padding or float("inf")
        self._valid_codes: set[int] = set()
        self._has_segments = is_panoptic(store)
        self._has_attributes = "attributes" in store.annotations.fields
        self._has_curves = "bezier_pts" in store.annotations.fields
        # In results, rec is the recognised text.
        self._has_words = "rec" in store.annotations.fields and not store.is_results
        # Where most annotations are not words, those that are not lack nothing.
        words = max(store.annotations.fields.get(field, 0) for field in ("rec", "bezier_pts"))
        self._mixes_words = 0 < 2 * words < store.annotations.count
        self._has_keypoints = "keypoints" in store.annotations.fields and not store.is_results
        # LVIS has no crowds, and an evaluator of its own.
        self.needs_crowd = not store.is_results and "not_exhaustive_category_ids" not in store.images.fields
        self._keypoint_names = {
            index: len(category["keypoints"])
            for index, category in usable_categories(store.categories).items()
            if isinstance(category.get("keypoints"), list) and category["keypoints"]
        }

    def run(self) -> None:
        for block in self._store.scan():
            self._visit(block)
        self._note_uneven_keypoints()
        self._note_uneven_words()
        if len(self._by_id_type) > 1:
            rarer = min(self._by_id_type.values(), key=lambda tally: tally.count)
            self._found["mixed-id-types"].include(rarer if self._has_named_image else self._by_id_type[False])

    def _visit(self, block: Block) -> None:
        columns = [block.annotations[name] for name in ("position", "category_index")]
        columns += [trait(block) for trait in (traits.MAYBE_ODD_BOX, traits.BAD_SEGMENTATION, traits.BAD_CURVE)]
        facts = zip(*(column.tolist() for column in columns))
        images = zip(block.records["position"].tolist(), image_sizes(block)[:, ::-1].tolist())
        for row, (image_position, size) in enumerate(images):
            if block.has_image(row):
                self._image(image_position, block.image(row))
            annotations = block.annotations_of(row)
            for annotation, (position, category, odd_box, bad_shape, bad_curve) in zip(annotations, facts):
                if odd_box:
                    self._box(position, annotation)
                if self._has_attributes and cvat_rotation(annotation) % 180 and "bbox" in annotation:
                    self._note("rotated-box", position, annotation, "attributes")
                if annotation.get("segmentation"):
                    self._segmentation(position, annotation, bad_shape, size)
                if annotation.get("keypoints"):
                    self._keypoints(position, annotation, category)
                if self._has_keypoints or type(annotation.get("iscrowd")) is not int:
                    self._fields(position, annotation, category)
                if self._has_segments:
                    self._segments(position, annotation)
                if self._mixes_words and "rec" not in annotation and "bezier_pts" not in annotation:
                    self._word_lengths.extend([_NO_WORD] * self._has_words)
                    continue
                if self._has_curves and bad_curve:
                    self._note("bad-curve", position, annotation, "bezier_pts", _length(annotation.get("bezier_pts")))
                if self._has_words:
                    self._word(position, annotation)

    def _note(self, kind: str, position: int, annotation: Record, field: str, remark: str = "") -> None:
        self._found[kind].note("annotations", position, annotation, field, remark)

    def _image(self, position: int, image: Record) -> None:
        if not isinstance(image.get("id", []), (list, dict)):
            self._by_id_type[isinstance(image["id"], (int, float))].note(self._images, position, image, "id")
            if isinstance(image["id"], str) and not self._has_named_image:
                self._has_named_image = isinstance(respelled(image["id"]), str)
        if isinstance(image.get("file_name"), str) and "\\" in image["file_name"]:
            self._found["backslash-in-file-name"].note(self._images, position, image, "file_name")

    def _fields(self, position: int, annotation: Record, category: int) -> None:
        """Those that COCOeval reads, and that no other check covers."""
        if "category_id" not in annotation or not ("bbox" in annotation or "segmentation" in annotation):
            return
        is_posed = self._has_keypoints and (category in self._keypoint_names or annotation.get("keypoints"))
        if self.needs_crowd and not isinstance(annotation.get("iscrowd"), (int, float)):
            self._note("missing-field", position, annotation, "iscrowd")
        elif is_posed and annotation.get("num_keypoints") is None:
            self._note("missing-field", position, annotation, "num_keypoints")
        elif is_posed and not annotation.get("keypoints"):
            self._note("missing-field", position, annotation, "keypoints")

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
            if fault := segment_fault(segment, self._store.categories_by_id):
                self._note("bad-segment", position, annotation, "segments_info", f"segment {index} {fault}")
                return

    def _rle(self, position: int, annotation: Record, expected: list[int]) -> None:
        size, runs = annotation["segmentation"].get("size"), run_lengths(annotation["segmentation"]["counts"])
        if runs is None or not has_numbers(size, 2):
            self._note("bad-segmentation", position, annotation, "segmentation")
        elif min(expected) > 0 and size != expected:
            self._note("rle-size", position, annotation, "segmentation", f"the image's size is {expected}")
        elif (covered := int(runs.sum())) != size[0] * size[1]:
            self._note("rle-size", position, annotation, "segmentation", f"the runs cover {covered:,} pixels")

    def _keypoints(self, position: int, annotation: Record, category: int) -> None:
        points = annotation["keypoints"]
        if not are_finite(points) or len(points) % 3:
            self._note("keypoint-count", position, annotation, "keypoints", _length(points))
            return
        if category in self._keypoint_names:
            alike = self._by_keypoints[category][len(points) // 3]
            alike.note("annotations", position, annotation, "keypoints", _length(points))
        if annotation.get("num_keypoints") not in (None, labelled := sum(each > 0 for each in points[2::3])):
            self._note("num-keypoints", position, annotation, "num_keypoints", f"{labelled} are labelled")

    def _note_uneven_keypoints(self) -> None:
        """Loaders never read the names, so a class has as many keypoints as most of its annotations."""
        for index, named in self._keypoint_names.items():
            category, by_count = self._store.categories[index], self._by_keypoints[index]
            usual = max([named, *by_count], key=lambda count: by_count[count].count)
            self.keypoint_counts[category["id"]] = usual
            for count in by_count.keys() - {usual}:
                self._found["keypoint-count"].include(by_count[count])
            if usual != named:
                remark = f"{named} names for {usual} keypoints"
                self._found["keypoint-names"].note("categories", index, category, "keypoints", remark)

    def _note_uneven_words(self) -> None:
        lengths = np.asarray(self._word_lengths)
        self.word_length = int(np.bincount(lengths[lengths >= 0], minlength=1).argmax())
        uneven = np.flatnonzero(~np.isin(lengths, (self.word_length, _NO_WORD)))
        for block, rows, _ in self._store.by_block(uneven, "annotations"):
            for position, word in zip(block.annotations["position"][rows], each_parsed(block, "annotations", rows)):
                self._note("rec-length", int(position), word, "rec", _length(word.get("rec")))
            block.release()

    def _word(self, position: int, annotation: Record) -> None:
        rec = annotation.get("rec")
        if type(rec) is not list:
            self._word_lengths.append(-1)
            return
        self._word_lengths.append(len(rec))
        if rec and rec[-1] != self.padding and (padding := word_padding(rec, self._paddings)):
            if self.padding is not None:
                remark = f"it is padded with {padding}, not {self.padding}"
                self._note("wrong-alphabet", position, annotation, "rec", remark)
                return
            self.padding = padding  # no padding has a majority, so the first is taken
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


def segment_fault(segment: Any, categories: Collection[Any]) -> str | None:
    key, box = (segment.get("category_id", []), segment.get("bbox")) if type(segment) is dict else ([], None)
    # Predictions come without a list of categories.
    if isinstance(key, (list, dict)) or (categories and key not in categories):
        return "has no listed category_id"
    return None if box is None or (has_numbers(box, 4) and min(box[2:]) >= 0) else f"has the bbox {shown(box)}"


def _length(value: Any) -> str:
    return f"{len(value)} values" if type(value) is list else ""
