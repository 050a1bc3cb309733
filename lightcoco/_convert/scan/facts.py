"""What the index knows about each record, so that filters and checks never parse one."""

from __future__ import annotations

import json
from array import array
from contextlib import suppress
from itertools import chain
from operator import countOf
from typing import Any, Callable

import numpy as np

from lightcoco._convert.scan import values
from lightcoco._convert.scan.chunk import ABSENT, Chunk
from lightcoco._store import flags, projects
from lightcoco._store.ids import hashed
from lightcoco._store.writer import ROW


class _Rows:
    """The rows of a chunk while they are filled in."""

    def __init__(self, chunk: Chunk, table: str) -> None:
        self.chunk, self.table, self.count = chunk, table, len(chunk.values)
        self.rows = np.zeros(self.count, ROW[table])
        self.flags = np.zeros(self.count, np.int32)
        self.flags[chunk.exact] = flags.EXACT

    def flag(self, flag: int, where: Any) -> None:
        self.flags[where] |= flag

    def flag_each(self, flag: int, name: str, test: Callable[[Any], Any]) -> None:
        """Set the flag where the field, which may be ABSENT, passes the test."""
        column = self.chunk.column(name)
        if column is not None:
            self.flag(flag, np.array([bool(test(value)) for value in column]))
        elif test(ABSENT):
            self.flags |= flag

    def ids(self, name: str, missing: int, not_int: int) -> values.Ids:
        ids = values.ids(self.chunk.column(name), self.count)
        self.flag(missing, ids.missing)
        self.flag(not_int, ids.not_int)
        return ids

    def group_by(self, ids: values.Ids) -> None:
        self.rows["key"], self.rows["check"] = ids.keys, ids.checks
        # Records without an id join nothing. Keying them by content spreads them over the blocks.
        for index in np.flatnonzero(ids.missing).tolist():
            pair = hashed(b"#" + self.table.encode() + self.chunk.record_text(index))
            self.rows["key"][index], self.rows["check"][index] = pair

    def finish(self) -> np.ndarray:
        self.rows["flags"] = self.flags
        self.rows["position"] = np.arange(self.count)
        self.rows["json_length"] = self.chunk.ends - self.chunk.starts
        return self.rows


def image_rows(chunk: Chunk) -> np.ndarray:
    table = _Rows(chunk, "images")
    table.group_by(table.ids("id", flags.NO_ID, flags.ID_NOT_INT))
    table.flag(flags.HASHED_ID, table.rows["check"] != 0)
    for name in ("width", "height"):
        table.rows[name] = values.small_counts(chunk.column(name), table.count, 2**31 - 1)
        table.flag_each(flags.NO_SIZE, name, lambda size: size is ABSENT)
    table.flag_each(flags.NO_FILE_NAME, "file_name", lambda name: type(name) is not str)
    table.flag_each(
        projects.IMAGE_WITHOUT_COCO_URL.any_of, "coco_url", lambda url: type(url) is not str or "/" not in url
    )
    return table.finish()


def annotation_rows(chunk: Chunk) -> np.ndarray:
    table = _Rows(chunk, "annotations")
    table.group_by(table.ids("image_id", flags.NO_IMAGE_ID, flags.IMAGE_ID_NOT_INT))
    table.rows["id"] = table.ids("id", flags.NO_ID, flags.ID_NOT_INT).keys
    categories = table.ids("category_id", flags.NO_CATEGORY, 0)
    table.rows["category_id"] = categories.keys
    table.flag(flags.HASHED_CATEGORY, categories.checks != 0)
    areas = chunk.column("area")
    table.rows["area"] = np.nan if areas is None else values.reals(areas)
    table.flag_each(flags.IGNORE, "ignore", lambda ignore: ignore is not ABSENT and ignore != 0)
    for add_facts in (_crowds, _boxes, _segmentations, _keypoints, _text):
        add_facts(table)
    return table.finish()


def _crowds(table: _Rows) -> None:
    column = table.chunk.column("iscrowd")
    if column is None:
        table.flags |= flags.ODD_CROWD
    elif countOf(column, 0) != table.count:
        table.rows["iscrowd"] = [value is not ABSENT and value != 0 for value in column]
        table.flag(flags.ODD_CROWD, np.array([value not in (0, 1) for value in column]))


def _boxes(table: _Rows) -> None:
    column = table.chunk.column("bbox")
    if column is None:
        table.rows["bbox"] = np.nan
        table.flags |= flags.NO_BOX | flags.ODD_BOX
        return
    boxes = values.boxes(column)
    if type(column[0]) is tuple and (np.abs(boxes) >= 2.0**53).any():  # the fast path may have rounded an integer
        boxes = values.boxes([json.loads(table.chunk.record_text(index))["bbox"] for index in range(table.count)])
    if np.isnan(boxes).any():
        odd = np.isnan(boxes).any(axis=1)
        boxes[odd] = np.nan
        table.flag(flags.ODD_BOX, odd)
        table.flag_each(flags.NO_BOX, "bbox", lambda box: box is ABSENT)
        table.flag_each(
            flags.EMPTY_BOX, "bbox", lambda box: box is not ABSENT and not (box and hasattr(box, "__len__"))
        )
    table.rows["bbox"] = boxes


def _segmentations(table: _Rows) -> None:
    column = table.chunk.column("segmentation")
    if column is None:
        table.flags |= flags.NO_SEGMENTATION
        return
    for index in [index for index, value in enumerate(column) if type(value) is not list or not value]:
        table.flags[index] |= _non_polygon_flags(column[index])
        column[index] = ()
    totals = np.fromiter(map(len, column), np.int64, table.count)
    owners = np.repeat(np.arange(table.count), totals)
    sizes, _ = values.lengths(list(chain.from_iterable(column)))
    usable = np.bincount(owners[(sizes >= 6) & (sizes % 2 == 0)], minlength=table.count)
    unsized = np.bincount(owners[sizes < 0], minlength=table.count) > 0
    table.flag(flags.BAD_SEGMENTATION, unsized)
    table.flag(flags.SOME_BAD_POLYGON, (usable < totals) & ~unsized)
    table.flag(flags.NO_USABLE_POLYGON, (usable == 0) & (totals > 0) & ~unsized)


def _non_polygon_flags(segmentation: Any) -> int:
    if not segmentation:
        return flags.NO_SEGMENTATION
    if type(segmentation) is not dict:
        return flags.BAD_SEGMENTATION
    counts, size = segmentation.get("counts", ABSENT), segmentation.get("size", ABSENT)
    compressible = type(counts) is not list or (_are_counts(counts) and _are_counts(size) and len(size) == 2)
    return flags.RLE if counts is not ABSENT and compressible else flags.RLE | flags.BAD_SEGMENTATION


def _are_counts(value: Any) -> bool:
    with suppress(TypeError, OverflowError):
        array("I", value)  # accepts the usual list at C speed
        return type(value) is list
    if type(value) is not list or not values.NUMBERS.issuperset(map(type, value)):
        return False
    return not value or (min(value) >= 0 and max(value) < 2**32 and sum(value) >= 0)  # a NaN fails the last


def _keypoints(table: _Rows) -> None:
    for index, points in enumerate(table.chunk.column("keypoints") or ()):
        if values.is_numeric_list(points):
            table.rows["visible_keypoints"][index] = sum(visibility > 0 for visibility in points[2::3])
        elif points:
            table.flags[index] |= flags.BAD_KEYPOINTS


def _text(table: _Rows) -> None:
    curves = table.chunk.column("bezier_pts")
    if curves is None:
        table.flags |= projects.BAD_CURVE.any_of
    else:
        sizes, numeric = values.lengths(curves)
        for index in table.chunk.exact:  # only these can hold NaN, Infinity or a huge integer
            numeric[index] = numeric[index] and np.isfinite(values.reals(curves[index])).all()
        table.flag(projects.BAD_CURVE.any_of, (sizes != 16) | ~numeric)

    # Only a `rec` of one repeated value can be blank, whatever the vocabulary.
    recs = table.chunk.even_recs().items()
    fills = {index: rec[0] for index, rec in recs if type(rec) is list and rec and rec.count(rec[0]) == len(rec)}
    table.rows["rec_fill"] = -1
    table.rows["rec_fill"][list(fills)] = values.small_counts(list(fills.values()), len(fills), 2**31 - 1)
    table.flag_each(
        projects.BAD_LANGUAGE.any_of, "language", lambda language: language and language not in projects.LANGUAGES
    )
