"""For each kind of fault that can be mended, the values that a record should have instead."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any, Callable

from lightcoco._base.lazy import cached_property
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.ids import respelled
from lightcoco._store.reader import Store
from lightcoco._tools.reshape.renumber import greatest_id
from lightcoco._tools.validate.conventions import READINGS
from lightcoco._tools.validate.parsed import RecordChecks, segment_fault
from lightcoco._tools.values import (
    are_finite,
    box_area,
    category_of,
    curve_box,
    is_polygon,
    mask_area,
    mask_box,
    polygons_of,
)

# Takes a record, its table and its position. Gives the values to set, which are none if there is no way to tell.
Mender = Callable[[Record, str, int], Record]

MASK_ERRORS = ("bad-segmentation", "odd-polygon", "rle-size")

_NUMBER = re.compile(r"\s*-?(?P<whole>[0-9]{1,15})?(?P<rest>(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?)\s*")


class Menders:
    """`repairs` lose nothing, and have one meaning. `trims` cut the broken part away, so that the record can stay."""

    def __init__(self, store: Store, usual: RecordChecks, needs_masks: bool) -> None:
        """With `needs_masks`, no object is trimmed to its box."""
        self._store, self._usual = store, usual
        # A record with several faults meets its menders in this order: ids, then shapes, then what follows from those.
        repairs = {
            "id-types-differ": self._owner,
            "category-types-differ": self._category,
            "bad-category": self._category_name,
            "missing-file-name": self._image,
            "bad-image-size": self._image,
            "image-size-as-text": self._image,
            "bad-segment": self._segments,
            "bad-segmentation": _segmentation,
            "short-polygon": _without_short_polygons,
            "bad-curve": partial(_flat, "bezier_pts"),
            "keypoint-count": partial(_flat, "keypoints"),
            "rec-vocabulary": partial(_flat, "rec"),
            "rec-length": self._padded_word,
            **dict.fromkeys(("box-not-numbers", "box-not-finite", "box-negative", "missing-box"), _box),
            **{kind: partial(_converted_box, read) for kind, read in READINGS.items()},
            **dict.fromkeys(("missing-area", "zero-area"), _area),
            "missing-field": self._fields,
        }
        trims = {
            **dict.fromkeys(MASK_ERRORS, _rest_of_mask if needs_masks else _usable_polygons),
            "keypoint-count": self._usable_keypoints,
            "bad-segment": self._usable_segments,
        }
        self.repairs: dict[str, Mender] = {
            "mixed-id-types": self._respelled_id,
            **dict.fromkeys(("missing-annotation-id", "annotation-id-zero"), self._new_id),
            **{kind: _by_record(mender) for kind, mender in repairs.items()},
        }
        self.trims = {kind: _by_record(mender) for kind, mender in trims.items()}

    def _respelled_id(self, record: Record, table: str, position: int) -> Record:
        key = respelled(record["id"])
        is_taken = self._store.image_row(key) is not None if table == "images" else key in self._store.categories_by_id
        return {} if is_taken or respelled(key) != record["id"] else {"id": key}  # "07" and "7" must stay apart

    @cached_property
    def _first_free_id(self) -> int:
        return greatest_id(self._store, "annotations") + 1

    def _new_id(self, annotation: Record, table: str, position: int) -> Record:
        return {"id": self._first_free_id + position}

    def _owner(self, annotation: Record) -> Record:
        key = respelled(annotation.get(field := self._store.owner_field, []))
        return {} if self._store.image_row(key) is None else {field: key}

    def _category(self, record: Record) -> Record:
        key, listed = category_of(record), self._store.categories_by_id
        return {"category_id": respelled(key)} if key not in listed and respelled(key) in listed else {}

    def _category_name(self, category: Record) -> Record:
        """A class without a name is called by its id. An entry that repeats another's id is left to be dropped."""
        ids = [each.get("id") for each in self._store.categories if isinstance(each, dict)]
        is_alone = isinstance(category.get("id"), (int, str)) and ids.count(category["id"]) == 1
        return {"name": str(category["id"])} if is_alone else {}

    def _image(self, image: Record) -> Record:
        """What is unusable comes from the image's own other spellings, or from another listing of the same file."""
        values: Record = {}
        for each in [image, *self._listings(image)]:
            name = each.get("file_name", each.get("filename"))
            if isinstance(name, str) and values.setdefault("file_name", name) != name:
                continue
            for side in ("width", "height"):
                length = _unquoted(each.get(side))
                if are_finite([length]) and length > 0 and length % 1 == 0:
                    values.setdefault(side, length if length is each[side] else int(length))
        return values

    def _listings(self, image: Record) -> list[Record]:
        """The images with this one's id."""
        found = self._store.find(image.get("id", [])) if self._store.may_have(traits.REPEATED_IMAGE) else None
        if found is None:
            return []
        block, last = found
        first = last
        while first and block.holder(first - 1) == last:
            first -= 1
        return list(map(block.image, range(first, last + 1)))

    def _segments(self, annotation: Record) -> Record:
        def mended(segment: Record) -> Record:
            return {**segment, **self._category(segment), **_flat("bbox", segment)}

        segments = annotation["segments_info"]
        if not isinstance(segments, list):
            return {}
        return {"segments_info": [mended(each) if isinstance(each, dict) else each for each in segments]}

    def _usable_segments(self, annotation: Record) -> Record:
        segments, listed = annotation["segments_info"], self._store.categories_by_id
        if not isinstance(segments, list):
            return {}
        return {"segments_info": [each for each in segments if not segment_fault(each, listed)]}

    def _padded_word(self, annotation: Record) -> Record:
        rec, padding, length = annotation.get("rec"), self._usual.padding, self._usual.word_length
        if padding is None or not isinstance(rec, list) or any(code != padding for code in rec[length:]):
            return {}
        return {"rec": (rec + [padding] * length)[:length]}

    def _fields(self, annotation: Record) -> Record:
        crowd, points = _unquoted(annotation.get("iscrowd")), annotation.get("keypoints")
        values: Record = {}
        if self._usual.needs_crowd and (crowd is None or isinstance(crowd, (int, float))):
            values["iscrowd"] = 0 if crowd is None else crowd
        count = self._usual.keypoint_counts.get(category_of(annotation))
        if not points and count and "keypoints" in self._store.annotations.fields:
            points = values["keypoints"] = [0, 0, 0] * count
        if points and are_finite(points) and annotation.get("num_keypoints") is None:
            values["num_keypoints"] = _labelled(points)
        return values

    def _usable_keypoints(self, annotation: Record) -> Record:
        """A broken point becomes unlabelled. In a list of another length, nothing tells which point is which."""
        points = annotation["keypoints"] if isinstance(annotation["keypoints"], list) else []
        count = self._usual.keypoint_counts.get(category_of(annotation), len(points) // 3)
        points = points if len(points) == 3 * count else [0, 0, 0] * count
        triples = (points[low : low + 3] for low in range(0, len(points), 3))
        points = [number for triple in triples for number in (triple if are_finite(triple) else [0, 0, 0])]
        return {"keypoints": points, "num_keypoints": _labelled(points)}


def _by_record(mender: Any) -> Mender:
    return lambda record, table, position: mender(record)


def _unquoted(value: Any) -> Any:
    """A number that is written as text, as a number; also within lists."""
    if isinstance(value, list):
        return list(map(_unquoted, value))
    match = _NUMBER.fullmatch(value) if isinstance(value, str) else None
    return value if not match or not match["whole"] else float(value) if match["rest"] else int(value)


def _flattened(values: Any, sizes: tuple[int, ...] = (2, 3)) -> Any:
    """A list of points as a list of their numbers."""
    if isinstance(values, list) and any(all(type(v) is list and len(v) == size for v in values) for size in sizes):
        return [number for point in values for number in point]
    return values


def _flat(field: str, record: Record) -> Record:
    """The field as a flat list of numbers, if that is what it holds. Two pairs are no box: they may be corners."""
    values = _flattened(_unquoted(record.get(field)), {"keypoints": (3,), "bezier_pts": (2,)}.get(field, ()))
    return {field: values} if are_finite(values) else {}


def _segmentation(annotation: Record) -> Record:
    shape = _unquoted(annotation["segmentation"])
    if not isinstance(shape, list):
        return {}
    if is_polygon(flat := _flattened(shape, (2,))):
        return {"segmentation": [flat]}
    return {"segmentation": [_flattened(polygon, (2,)) for polygon in shape]}


def _without_short_polygons(annotation: Record) -> Record:
    """They have no area. But points that are each written as a polygon are one polygon."""
    if is_polygon(flat := _flattened(annotation["segmentation"], (2,))):
        return {"segmentation": [flat]}
    return _rest_of_mask(annotation)


def _rest_of_mask(annotation: Record) -> Record:
    usable = _usable_polygons(annotation)
    return usable if usable["segmentation"] else {}


def _usable_polygons(annotation: Record) -> Record:
    return {"segmentation": polygons_of(annotation["segmentation"])}


def _box(annotation: Record) -> Record:
    """Its own numbers without their quotes, or else the box around the mask or the word."""
    unquoted = _flat("bbox", annotation)
    if box_area(unquoted) is not None:
        return unquoted
    box = mask_box(annotation) or curve_box(annotation)
    return {"bbox": box} if box else {}


def _converted_box(read: Callable[..., list[Any]], annotation: Record) -> Record:
    """An area that was computed from the misread box is computed again."""
    values, area, misread = {"bbox": read(*annotation["bbox"])}, annotation.get("area"), box_area(annotation)
    if misread and misread != box_area(values) and are_finite([area]) and math.isclose(misread, area or 0):
        return {**values, **_area({**annotation, **values, "area": None})}
    return values


def _area(annotation: Record) -> Record:
    """As in COCO, that of the mask where there is one."""
    own = _unquoted(annotation.get("area"))
    area = own if are_finite([own]) and own > 0 else mask_area(annotation) or box_area(annotation)
    return {} if area is None else {"area": area}


def _labelled(points: list[Any]) -> int:
    return sum(visibility > 0 for visibility in points[2::3])
