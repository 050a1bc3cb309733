"""Reading the numbers, shapes and words of a record, any of which may be malformed."""

from __future__ import annotations

import os
import posixpath
import re
import string
from math import isfinite
from operator import mul
from typing import Any

import numpy as np

from lightcoco._base.paths import PathLike
from lightcoco._store.block import Record

# By voc_size. The next code stands for any other character, and the one after it, voc_size, for padding.
_ALPHABETS = {96: "".join(map(chr, range(32, 127))), 37: string.ascii_lowercase + string.digits}


def are_finite(values: Any) -> bool:
    """Whether this is a list of finite numbers. Summing them is quicker than testing each."""
    try:
        return type(values) is list and isfinite(sum(values, 0.0))
    except (TypeError, OverflowError):
        return False


def has_numbers(values: Any, *counts: int) -> bool:
    """Whether this is a list of finite numbers, with one of these lengths."""
    return are_finite(values) and len(values) in counts


def category_of(record: Any) -> Any:
    """Its `category_id`; or, if it has none that could be an id, a value that is no id."""
    value = record.get("category_id", ...) if isinstance(record, dict) else ...
    return ... if isinstance(value, (list, dict)) else value


def objects_of(annotation: Record) -> list[Record]:
    """What has a category and a box: a panoptic annotation's segments, or else the annotation itself."""
    segments = annotation.get("segments_info")
    return [each for each in segments if isinstance(each, dict)] if isinstance(segments, list) else [annotation]


def side_length(value: Any) -> Any:
    """A width or height, as a number if it is written as digits in a string."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value) else value


def image_size(image: Record) -> list[Any] | None:
    size = [side_length(image.get(side)) for side in ("width", "height")]
    return size if are_finite(size) and min(size) > 0 else None


def image_file(root: PathLike, image: Record) -> str | None:
    if isinstance(image.get("file_name"), str):
        return os.path.join(root, image["file_name"])
    if isinstance(image.get("coco_url"), str):  # LVIS
        return os.path.join(root, *image["coco_url"].split("/")[-2:])
    return None


def decoded(rec: Any, voc_size: int | None) -> str:
    """A word as text; or as its codes, if the alphabet is not known."""
    if not isinstance(rec, list):
        return str(rec)
    codes = [code for code in rec if code != (voc_size or 0)]
    alphabet = _ALPHABETS.get(voc_size or 0)
    if alphabet is None:
        return " ".join(map(str, codes))
    return "".join(alphabet[code] if type(code) is int and 0 <= code < len(alphabet) else "\ufffd" for code in codes)


def cvat_rotation(annotation: Record) -> float:
    """The degrees by which CVAT turns a box clockwise about its centre."""
    attributes = annotation.get("attributes")
    angle: Any = attributes.get("rotation") if isinstance(attributes, dict) else None
    return angle if type(angle) in (int, float) and are_finite([angle]) else 0


def box_area(annotation: Record) -> float | None:
    box: Any = annotation.get("bbox")
    is_usable = has_numbers(box, 4, 5) and min(box[2:4]) >= 0
    return box[2] * box[3] if is_usable and are_finite([box[2] * box[3]]) else None


def curve_box(annotation: Record) -> list[Any] | None:
    """The box around a word's two cubic Bezier curves."""
    points: Any = annotation.get("bezier_pts")
    if not has_numbers(points, 16):
        return None
    t = np.linspace(0, 1, 101)[:, None]
    weights = np.array([1, 3, 3, 1]) * t ** np.arange(4) * (1 - t) ** np.arange(4)[::-1]
    xs, ys = (weights @ np.array(points, np.float64).reshape(2, 4, 2)).reshape(-1, 2).round(2).T.tolist()
    return _around(xs, ys)


def mask_box(annotation: Record) -> list[Any] | None:
    """The [x, y, width, height] around the mask; None without a usable one."""
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return _rle_box(shape)
    points = [number for polygon in polygons_of(shape) for number in polygon]
    return _around(points[0::2], points[1::2]) if points else None


def mask_area(annotation: Record) -> float | None:
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        runs = run_lengths(shape.get("counts"))
        return None if runs is None else int(runs[1::2].sum())
    areas = [_enclosed(list(map(float, polygon))) for polygon in polygons_of(shape)]
    return sum(areas) if areas and are_finite(areas) else None


def is_polygon(polygon: Any) -> bool:
    return are_finite(polygon) and len(polygon) >= 6 and len(polygon) % 2 == 0


def polygons_of(shape: Any) -> list[Any]:
    return list(filter(is_polygon, shape)) if isinstance(shape, list) else []


def _enclosed(polygon: list[float]) -> float:
    """The shoelace formula."""
    xs, ys = polygon[0::2], polygon[1::2]
    return abs(sum(map(mul, xs, ys[1:] + ys[:1])) - sum(map(mul, ys, xs[1:] + xs[:1]))) / 2


def _around(xs: list[Any], ys: list[Any]) -> list[Any]:
    # Rounding takes away the noise of subtracting floats.
    return [min(xs), min(ys), round(max(xs) - min(xs), 6), round(max(ys) - min(ys), 6)]


def _rle_box(shape: Record) -> list[Any] | None:
    """Runs go down the columns, and every second one is inside the mask."""
    runs = covering_runs(shape)
    if runs is None or not runs[1::2].any():
        return None
    lengths, ends, height = runs[1::2], np.cumsum(runs)[1::2], int(shape["size"][0])
    lefts, tops = np.divmod((ends - lengths)[lengths > 0], height)
    rights, bottoms = np.divmod(ends[lengths > 0] - 1, height)
    ys = [0, height] if (rights > lefts).any() else [int(tops.min()), int(bottoms.max()) + 1]
    return _around([int(lefts[0]), int(rights[-1]) + 1], ys)


def covering_runs(shape: Record) -> np.ndarray | None:
    """An RLE's runs, if they cover its size."""
    runs = run_lengths(shape.get("counts"))
    size: Any = shape.get("size")
    has_size = has_numbers(size, 2) and min(size) >= 1
    return runs if runs is not None and has_size and int(runs.sum()) == size[0] * size[1] else None


def run_lengths(counts: Any) -> np.ndarray | None:
    """The runs of an RLE's `counts`, or None if it is malformed. pycocotools trusts them, and may crash."""
    if isinstance(counts, str):
        runs = _unpacked(counts)
    elif isinstance(counts, list) and all(type(run) in (int, float) and 0 <= run < 2**32 for run in counts):
        runs = np.array(counts, np.int64)
    else:
        return None
    return None if runs is None or (runs < 0).any() else runs


def _unpacked(text: str) -> np.ndarray | None:
    """Decode compressed RLE. A character holds five bits of a number, the lowest first, and a sixth if more follow.

    From the fourth run on, the number is the difference from the run two places before.
    """
    codes = np.frombuffer(text.encode("ascii", "backslashreplace"), np.uint8).astype(np.int64) - ord("0")
    if not text or not text.isascii() or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        return None
    (ends,) = np.nonzero(codes & 32 == 0)
    widths = np.diff(ends, prepend=-1)
    if widths.max() > 7:
        return None
    starts = ends + 1 - widths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, widths)), starts)
    runs -= (codes[ends] >> 4) << 5 * widths  # the last character's top bit is the sign
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def plain_name(name: Any) -> Any:
    """Equal for the usual spellings of one path."""
    return posixpath.normpath(name.replace("\\", "/")) if name and isinstance(name, str) else name
