"""The extent and the area of an annotation's shapes, which may be malformed."""

from __future__ import annotations

from operator import mul
from typing import Any

import numpy as np

from lightcoco._store.block import Record
from lightcoco._tools.validate.encodings import are_finite, run_lengths


def is_box(box: Any) -> bool:
    return are_finite(box) and len(box) == 4


def is_polygon(polygon: Any) -> bool:
    return are_finite(polygon) and len(polygon) >= 6 and len(polygon) % 2 == 0


def mask_box(annotation: Record) -> list[Any] | None:
    """The [x, y, width, height] around the mask; None without a usable one."""
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return _rle_box(shape)
    points = [number for polygon in _polygons(shape) for number in polygon]
    return _around(points[0::2], points[1::2]) if points else None


def curve_box(annotation: Record) -> list[Any] | None:
    """The box around a word's two cubic Bezier curves."""
    points: Any = annotation.get("bezier_pts")
    if not are_finite(points) or len(points) != 16:
        return None
    t = np.linspace(0, 1, 101)[:, None]
    weights = np.array([1, 3, 3, 1]) * t ** np.arange(4) * (1 - t) ** np.arange(4)[::-1]
    xs, ys = (weights @ np.array(points, np.float64).reshape(2, 4, 2)).reshape(-1, 2).round(2).T.tolist()
    return _around(xs, ys)


def mask_area(annotation: Record) -> float | None:
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        runs = run_lengths(shape.get("counts"))
        return None if runs is None else int(runs[1::2].sum())
    areas = [_enclosed(list(map(float, polygon))) for polygon in _polygons(shape)]
    return sum(areas) if areas and are_finite(areas) else None


def box_area(annotation: Record) -> float | None:
    box: Any = annotation.get("bbox")
    is_usable = are_finite(box) and len(box) in (4, 5) and min(box[2:4]) >= 0
    return box[2] * box[3] if is_usable and are_finite([box[2] * box[3]]) else None


def _polygons(shape: Any) -> list[Any]:
    return list(filter(is_polygon, shape)) if isinstance(shape, list) else []


def _enclosed(polygon: list[float]) -> float:
    """The shoelace formula."""
    xs, ys = polygon[0::2], polygon[1::2]
    return abs(sum(map(mul, xs, ys[1:] + ys[:1])) - sum(map(mul, ys, xs[1:] + xs[:1]))) / 2


def _rle_box(shape: Record) -> list[Any] | None:
    """Runs go down the columns, and every second one is inside the mask."""
    runs = run_lengths(shape.get("counts"))
    size: Any = shape.get("size")
    if runs is None or not runs[1::2].any() or not are_finite(size) or len(size) != 2:
        return None
    if min(size) < 1 or int(runs.sum()) != size[0] * size[1]:
        return None
    lengths, ends, height = runs[1::2], np.cumsum(runs)[1::2], int(size[0])
    lefts, tops = np.divmod((ends - lengths)[lengths > 0], height)
    rights, bottoms = np.divmod(ends[lengths > 0] - 1, height)
    ys = [0, height] if (rights > lefts).any() else [int(tops.min()), int(bottoms.max()) + 1]
    return _around([int(lefts[0]), int(rights[-1]) + 1], ys)


def _around(xs: list[Any], ys: list[Any]) -> list[Any]:
    # Rounding takes away the noise of subtracting floats.
    return [min(xs), min(ys), round(max(xs) - min(xs), 6), round(max(ys) - min(ys), 6)]
