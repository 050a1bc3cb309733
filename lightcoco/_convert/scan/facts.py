"""What the index knows about each record, so that filters and checks never parse one.

This is the definition. The kernel fills in the rows of usual records by itself, and tests hold it to this.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from lightcoco import _kernel
from lightcoco._convert.limits import NotARecord
from lightcoco._convert.scan.chunk import Chunk
from lightcoco._kernel.layout import ROW, Pending, Role
from lightcoco._store import flags, projects
from lightcoco._store.block import Record
from lightcoco._store.ids import INT64, hashed, identity
from lightcoco._store.manifest import FIELD_NAMES

_ABSENT: Any = type("Absent", (), {"__bool__": lambda self: False})()
_KINDS = {list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
_MAYBE_ODD = re.compile(rb"NaN|Infinity|[0-9][eE]|[0-9]{19}|\\u[dD]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_OWNERS = {Role.IMAGES: "id", Role.ANNOTATIONS: "image_id", Role.TRACKS: "video_id"}


def complete_rows(chunk: Chunk) -> dict[str, int]:
    """Fill in what the kernel left pending, and return how many records have each key."""
    rows, (_, _, role, keys) = chunk.rows, chunk.elements
    spelled = _kernel.backend.unpack(chunk.spelled_keys, 0, len(chunk.spelled_keys), keys, None)
    counts = Counter(chain.from_iterable(spelled))
    counts.update({key: count for key, count in zip(keys, chunk.key_counts.tolist()) if count})

    for index in np.flatnonzero(rows["pending"] == Pending.ALL).tolist():
        record, is_odd = _parse(chunk, index)
        counts.update(record.keys())
        facts = {} if role == Role.ITEMS else _image(record) if role == Role.IMAGES else _annotation(record)
        facts.update(flags=facts.get("flags", 0) | (flags.EXACT if is_odd else 0), size=rows["size"][index])
        if role != Role.ITEMS:
            *ids, bits = _ids(record, chunk, index)
            facts.update(zip(("key", "check", "id", "category_id"), ids), flags=facts["flags"] | bits)
        rows[index] = tuple(facts.get(name, 0) for name in ROW.names or ())

    (pending,) = np.nonzero(rows["pending"] == Pending.IDS)
    if len(pending):
        choice = bytes(1 + keys.index(key) if key in (*_OWNERS.values(), "category_id") else 0 for key in keys)
        ends, choice = np.cumsum(rows["size"]), choice.ljust(256, b"\0")
        spans = zip(pending.tolist(), (ends - rows["size"])[pending].tolist(), ends[pending].tolist())
        found = [_ids(_kernel.backend.unpack(chunk.packed, *span, keys, choice)[0], chunk, at) for at, *span in spans]
        *ids, bits = np.array(found, np.int64).T
        rows["flags"][pending] |= bits
        for name, values in zip(("key", "check", "id", "category_id"), ids):
            rows[name][pending] = values

    rows["position"] = np.arange(len(rows))
    if role == Role.ITEMS:  # offsets keep them in order until their positions are known
        rows["key"], rows["width"], rows["height"] = chunk.offset + chunk.spans[:, 0], -1, -1
        rows["flags"] |= flags.NO_ID | flags.ID_NOT_INT
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:FIELD_NAMES])


def _parse(chunk: Chunk, index: int) -> tuple[Record, bool]:
    """A record, and whether only the standard library's parser reads it right."""
    text = chunk.record_text(index)
    record = json.loads(text.decode())
    if not isinstance(record, dict):
        cause = f"this is {_KINDS.get(type(record), 'a number')}, but a record is an object. Remove it"
        raise NotARecord(chunk.offset + int(chunk.spans[index, 0]), cause, index)
    # As pairs, since a value that a repeated key hides is still in the text.
    return record, bool(_MAYBE_ODD.search(text)) and _is_odd(json.loads(text.decode(), object_pairs_hook=list))


def _is_odd(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_odd, value))
    if isinstance(value, str):
        return _SURROGATE.search(value) is not None
    return not math.isfinite(value) if isinstance(value, float) else type(value) is int and value not in INT64


def _ids(record: Record, chunk: Chunk, index: int) -> tuple[int, int, int, int, int]:
    """The key and check of its image, the keys of its own id and its category, and the flags about them."""

    def look_up(name: str, missing: int, not_int: int, is_hashed: int) -> tuple[tuple[int, int] | None, int]:
        value = record.get(name, _ABSENT)
        if type(value) is int and value in INT64:
            return (value, 0), 0
        pair = identity(value)
        return pair, not_int | (missing if pair is None else is_hashed if pair[1] else 0)

    role, own, category = chunk.elements.role, None, None
    if role == Role.IMAGES:
        image, bits = look_up("id", flags.NO_ID | flags.HASHED_ID, flags.ID_NOT_INT, flags.HASHED_ID)
    else:
        image, bits = look_up(_OWNERS[role], flags.NO_IMAGE_ID, flags.IMAGE_ID_NOT_INT, 0)
        own, own_bits = look_up("id", flags.NO_ID, flags.ID_NOT_INT, 0)
        category, category_bits = look_up("category_id", flags.NO_CATEGORY, 0, flags.HASHED_CATEGORY)
        bits |= own_bits | category_bits
    # A record without an image id joins nothing. Keying it by its text spreads such records over the blocks.
    key, check = image or hashed(b"#%d" % role + chunk.record_text(index))
    return key, check, own[0] if own else 0, category[0] if category else 0, bits


def _image(image: Record) -> dict[str, Any]:
    url = image.get("coco_url")
    bits = flags.NO_SIZE * ("width" not in image or "height" not in image)
    bits |= flags.NO_FILE_NAME * (type(image.get("file_name")) is not str)
    bits |= projects.IMAGE_WITHOUT_COCO_URL.any_of * (type(url) is not str or "/" not in url)
    return {"flags": bits, "width": _small_count(image.get("width")), "height": _small_count(image.get("height"))}


def _annotation(annotation: Record) -> dict[str, Any]:
    area, box, crowd, points, curve, rec, language = (
        annotation.get(key, _ABSENT)
        for key in ("area", "bbox", "iscrowd", "keypoints", "bezier_pts", "rec", "language")
    )
    has_box = type(box) is list and len(box) == 4 and all(_is_real(side) and side == side for side in box)
    has_points = type(points) is list and all(_is_real(value) or type(value) is bool for value in points)
    has_curve = type(curve) is list and len(curve) == 16 and all(_is_real(x) and math.isfinite(x) for x in curve)
    bits = _segmentation_flags(annotation.get("segmentation"))
    bits |= flags.ODD_CROWD * (crowd not in (0, 1))
    bits |= flags.IGNORE * (annotation.get("ignore", 0) != 0)
    bits |= flags.ODD_BOX * (not has_box)
    bits |= flags.NO_BOX if box is _ABSENT else flags.EMPTY_BOX * (not box or not hasattr(box, "__len__"))
    bits |= flags.BAD_KEYPOINTS * (bool(points) and not has_points)
    bits |= projects.BAD_CURVE.any_of * (not has_curve)
    bits |= projects.BAD_LANGUAGE.any_of * (bool(language) and language not in projects.LANGUAGES)
    return {
        "flags": bits,
        "area": area if _is_real(area) else math.nan,
        "bbox": box if has_box else math.nan,
        "iscrowd": crowd is not _ABSENT and crowd != 0,
        "visible_keypoints": sum(visibility > 0 for visibility in points[2::3]) if has_points else 0,
        # Only a `rec` of one repeated value can be blank, whatever the vocabulary.
        "rec_fill": _small_count(rec[0]) if type(rec) is list and rec and rec.count(rec[0]) == len(rec) else -1,
    }


def _segmentation_flags(segmentation: Any) -> int:
    if not segmentation:
        return flags.NO_SEGMENTATION
    if type(segmentation) is dict:
        counts, size = segmentation.get("counts", _ABSENT), segmentation.get("size")
        compressible = type(counts) is not list or (_are_counts(counts) and _are_counts(size) and len(size or ()) == 2)
        return flags.RLE if counts is not _ABSENT and compressible else flags.RLE | flags.BAD_SEGMENTATION
    if type(segmentation) is not list or not all(isinstance(each, (list, dict, str)) for each in segmentation):
        return flags.BAD_SEGMENTATION
    usable = sum(len(polygon) >= 6 and len(polygon) % 2 == 0 for polygon in segmentation)
    return flags.SOME_BAD_POLYGON * (usable < len(segmentation)) | flags.NO_USABLE_POLYGON * (not usable)


def _are_counts(value: Any) -> bool:
    return type(value) is list and all(isinstance(count, (int, float)) and 0 <= count < 2**32 for count in value)


def _is_real(value: Any) -> bool:
    """Whether it is a number that float64 holds exactly."""
    return type(value) is float or (type(value) is int and abs(value) <= 2**53)


def _small_count(value: Any) -> int:
    return int(value) if _is_real(value) and 0 <= value < 2**31 and value == int(value) else -1
