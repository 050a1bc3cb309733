"""What the index knows about each record, so that filters and checks never parse one.

This is the definition. The kernel fills in the rows of usual records by itself, and tests hold it to this. Without the
kernel every row is filled in here, so the work is done a field at a time, over a batch of records.
"""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from lightcoco import _kernel
from lightcoco._convert.scan.chunk import Chunk
from lightcoco._convert.scan.fields import ABSENT, Batch, id_batches, unindexed_batches
from lightcoco._kernel.layout import ROW, Role
from lightcoco._store import flags, traits
from lightcoco._store.ids import INT64, hashed, identity
from lightcoco._store.manifest import FIELD_NAMES

_OWNERS = {Role.IMAGES: "id", Role.ANNOTATIONS: "image_id", Role.TRACKS: "video_id"}
_NO_BOX = [math.nan] * 4


def complete_rows(chunk: Chunk) -> dict[str, int]:
    """Fill in what the kernel left pending, and return how many records have each key."""
    rows, (_, _, role, keys) = chunk.rows, chunk.elements
    spelled = _kernel.backend.unpack(chunk.spelled_keys, 0, len(chunk.spelled_keys), keys, None)
    counts = Counter(chain.from_iterable(spelled))
    counts.update({key: count for key, count in zip(keys, chunk.key_counts.tolist()) if count})

    for batch in unindexed_batches(chunk):
        own = np.zeros(len(batch.indices), ROW)  # afresh, since the kernel may have filled in a part
        own["size"], own["flags"] = rows["size"][batch.indices], flags.EXACT * batch.is_odd
        if role != Role.ITEMS:
            _add_ids(batch, own, chunk)
            (_add_image_facts if role == Role.IMAGES else _add_annotation_facts)(batch, own)
        rows[batch.indices] = own
        counts.update(batch.key_counts)

    for batch in id_batches(chunk):
        _add_ids(batch, own := rows.take(batch.indices), chunk)
        rows[batch.indices] = own

    rows["position"] = np.arange(len(rows))
    if role == Role.ITEMS:  # an item's key is its position, which is not known yet; its offset sorts the same
        rows["key"], rows["width"], rows["height"] = chunk.offset + chunk.spans[:, 0], -1, -1
        rows["flags"] |= flags.NO_ID | flags.ID_NOT_INT
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:FIELD_NAMES])


def _add_ids(batch: Batch, rows: np.ndarray, chunk: Chunk) -> None:
    """The key and check of each record's image, the keys of its own id and its category, and the flags about them."""

    def look_up(key: str, missing: int, not_int: int, is_hashed: int) -> tuple[np.ndarray, Any, Any]:
        """Each id's key and check, and whether it is missing."""
        values = batch.column(key)
        if set(map(type, values)) == {int}:
            with suppress(OverflowError):
                return np.fromiter(values, np.int64, len(values)), 0, False
        pairs = list(map(identity, values))
        keys, checks = np.array([pair or (0, 0) for pair in pairs], np.int64).T
        is_missing = np.array([pair is None for pair in pairs])
        is_int = np.array([type(value) is int and value in INT64 for value in values])
        rows["flags"] |= missing * is_missing | not_int * ~is_int | is_hashed * (checks != 0)
        return keys, checks, is_missing

    role = chunk.elements.role
    if role == Role.IMAGES:
        image_ids = look_up("id", flags.NO_ID | flags.HASHED_ID, flags.ID_NOT_INT, flags.HASHED_ID)
    else:
        image_ids = look_up(_OWNERS[role], flags.NO_IMAGE_ID, flags.IMAGE_ID_NOT_INT, 0)
        rows["id"] = look_up("id", flags.NO_ID, flags.ID_NOT_INT, 0)[0]
        rows["category_id"] = look_up("category_id", flags.NO_CATEGORY, 0, flags.HASHED_CATEGORY)[0]
    rows["key"], rows["check"], is_missing = image_ids
    # A record without an image id joins nothing. Keying it by its text spreads such records over the blocks.
    for at in np.flatnonzero(is_missing).tolist():
        rows["key"][at], rows["check"][at] = hashed(b"#%d" % role + chunk.record_text(batch.indices[at]))


def _add_image_facts(batch: Batch, rows: np.ndarray) -> None:
    for side in ("width", "height"):
        rows[side] = batch.each(side, _small_count)
        rows["flags"] |= flags.NO_SIZE * batch.each(side, lambda size: size is ABSENT)
    rows["flags"] |= flags.NO_FILE_NAME * batch.each("file_name", lambda name: type(name) is not str)
    has_url = batch.each("coco_url", lambda url: type(url) is str and "/" in url)
    rows["flags"] |= traits.IMAGE_WITHOUT_COCO_URL.any_of * ~has_url


def _add_annotation_facts(batch: Batch, rows: np.ndarray) -> None:
    rows["area"] = _reals(batch.column("area"))
    rows["iscrowd"] = batch.each("iscrowd", lambda crowd: crowd is not ABSENT and crowd != 0)
    rows["flags"] |= flags.ODD_CROWD * batch.each("iscrowd", lambda crowd: crowd not in (0, 1))
    rows["flags"] |= flags.IGNORE * batch.each("ignore", lambda ignore: ignore is not ABSENT and ignore != 0)
    rows["flags"] |= batch.each("segmentation", _segmentation_flags)

    lists = [box if type(box) is list and len(box) == 4 else _NO_BOX for box in batch.column("bbox")]
    boxes = _reals(list(chain.from_iterable(lists))).reshape(-1, 4)
    is_odd_box = np.isnan(boxes).any(axis=1)
    rows["bbox"] = np.where(is_odd_box[:, None], math.nan, boxes)
    if is_odd_box.any():
        rows["flags"] |= flags.ODD_BOX * is_odd_box | batch.each("bbox", _blank_box_flags)

    visible = batch.each("keypoints", _visible_keypoints)
    rows["visible_keypoints"] = np.maximum(visible, 0)
    rows["flags"] |= flags.BAD_KEYPOINTS * (visible < 0)

    recs = batch.maybe_even("rec")
    rows["rec_fill"] = -1
    rows["rec_fill"][list(recs)] = list(map(_rec_fill, recs.values()))
    rows["flags"] |= traits.BAD_CURVE.any_of * ~batch.each("bezier_pts", _is_curve)
    is_unknown = batch.each("language", lambda language: bool(language) and language not in traits.LANGUAGES)
    rows["flags"] |= traits.BAD_LANGUAGE.any_of * is_unknown


def _reals(values: list[Any]) -> np.ndarray:
    """The values as float64, with NaN for each that is not a number or would be rounded."""
    if set(map(type, values)) <= {int, float}:
        with suppress(OverflowError):
            reals = np.fromiter(values, np.float64, len(values))
            if not (np.abs(reals) >= 2**53).any():
                return reals
    return np.array([value if _is_real(value) else math.nan for value in values], np.float64)


def _is_curve(curve: Any) -> bool:
    return type(curve) is list and len(curve) == 16 and all(_is_real(x) and math.isfinite(x) for x in curve)


def _blank_box_flags(box: Any) -> int:
    return flags.NO_BOX if box is ABSENT else flags.EMPTY_BOX * (not box or not hasattr(box, "__len__"))


def _visible_keypoints(points: Any) -> int:
    """Or -1, for what is neither blank nor a list of numbers."""
    if type(points) is not list or not points:
        return -1 if points else 0
    are_small = set(map(type, points)) <= {int, float} and min(points) > -(2**53) and max(points) < 2**53
    if not are_small and not all(_is_real(value) or type(value) is bool for value in points):
        return -1
    return sum([visibility > 0 for visibility in points[2::3]])


def _rec_fill(rec: Any) -> int:
    """Only a `rec` of one repeated value can be blank, whatever the vocabulary."""
    is_even = type(rec) is list and rec and rec.count(rec[0]) == len(rec)
    return _small_count(rec[0]) if is_even else -1


def _segmentation_flags(segmentation: Any) -> int:
    if not segmentation:
        return flags.NO_SEGMENTATION
    if type(segmentation) is dict:
        counts, size = segmentation.get("counts", ABSENT), segmentation.get("size")
        compressible = type(counts) is not list or (_are_counts(counts) and _are_counts(size) and len(size or ()) == 2)
        return flags.RLE if counts is not ABSENT and compressible else flags.RLE | flags.BAD_SEGMENTATION
    if type(segmentation) is not list:
        return flags.BAD_SEGMENTATION
    usable = 0
    for polygon in segmentation:
        if not isinstance(polygon, (list, dict, str)):
            return flags.BAD_SEGMENTATION
        usable += len(polygon) >= 6 and len(polygon) % 2 == 0
    return flags.SOME_BAD_POLYGON * (usable < len(segmentation)) | flags.NO_USABLE_POLYGON * (not usable)


def _are_counts(value: Any) -> bool:
    if type(value) is list and set(map(type, value)) == {int}:  # the usual case, at C speed
        return min(value) >= 0 and max(value) < 2**32
    return type(value) is list and all(isinstance(count, (int, float)) and 0 <= count < 2**32 for count in value)


def _is_real(value: Any) -> bool:
    """Whether it is a number that float64 holds exactly."""
    return type(value) is float or (type(value) is int and abs(value) <= 2**53)


def _small_count(value: Any) -> int:
    return int(value) if _is_real(value) and 0 <= value < 2**31 and value == int(value) else -1
