"""Drawing images with their annotations. What is malformed is left out: naming it is `validate`'s job."""

from __future__ import annotations

import colorsys
import math
import os
import warnings
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from lightcoco._serve.records.text import CurveSampler
from lightcoco._store.block import Record
from lightcoco._tools.figures import one_line
from lightcoco._tools.values import (
    are_finite,
    covering_runs,
    cvat_rotation,
    decoded,
    has_numbers,
    image_size,
    polygons_of,
)

_OVERSAMPLING = 2  # Pillow does not smooth lines, so draw large and reduce
_LINE, _DOT, _TEXT = 2 * _OVERSAMPLING, 3 * _OVERSAMPLING, 12 * _OVERSAMPLING
_TINT = 90
_FAR = 20_000  # Pillow walks every pixel of a line, even outside the image
_GAP, _CAPTION = 6, 22
_BLANK = (90, 90, 90)
_MOST_LABELS = 60  # more would hide the image
_CURVES = CurveSampler(24)

Colour = Sequence[int]


@lru_cache(maxsize=None)
def font(size: int) -> Any:
    """The font that matplotlib ships, found without importing it."""
    package: Any = find_spec("matplotlib")
    return ImageFont.truetype(str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def load_picture(path: str, side: int) -> tuple[Image.Image, float] | None:
    """The image at the size that it is drawn at, and its scale; None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about large images and odd EXIF
            with Image.open(path) as file:
                full = max(file.size)
                file.draft("RGB", (side * _OVERSAMPLING,) * 2)  # a large JPEG decodes smaller
                picture = (ImageOps.exif_transpose(file) or file).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return picture.resize(_fitted(picture.size, side)), side * _OVERSAMPLING / full


def contact_sheet(tiles: list[tuple[Image.Image, str]], side: int) -> Image.Image:
    columns = len(tiles) if len(tiles) <= 3 else math.ceil(math.sqrt(len(tiles)))
    rows = [tiles[low : low + columns] for low in range(0, len(tiles), columns)]
    heights = [max(tile.height for tile, _ in row) + _CAPTION for row in rows]
    sheet = Image.new("RGB", (columns * (side + _GAP) + _GAP, sum(heights) + _GAP * (len(rows) + 1)), "white")
    top = _GAP
    for row, height in zip(rows, heights):
        for column, (tile, text) in enumerate(row):
            cell = Image.new("RGB", (side, height), "white")  # which also cuts a long caption off
            ImageDraw.Draw(cell).text((0, _CAPTION / 2), text, fill="black", font=font(13), anchor="lm")
            cell.paste(tile, (0, _CAPTION))
            sheet.paste(cell, (_GAP + column * (side + _GAP), top))
        top += height + _GAP
    return sheet


def blank_picture(image: Record, annotations: list[Record], side: int) -> tuple[Image.Image, float]:
    """Of the record's size, or failing that, large enough for the boxes."""
    size = image_size(image)
    if size is None or min(size) < 1:
        boxes = [each["bbox"] for each in annotations if are_finite(each.get("bbox")) and len(each["bbox"]) >= 4]
        size = [min(max([side, *(box[axis] + box[axis + 2] for box in boxes)]), 10**6) for axis in (0, 1)]
    return Image.new("RGB", _fitted(size, side), _BLANK), side * _OVERSAMPLING / max(size)


def _fitted(size: Sequence[float], side: int) -> tuple[int, int]:
    width, height = (max(round(side * (length / max(size))), 1) * _OVERSAMPLING for length in size)
    return width, height


def annotated(
    picture: Image.Image, scale: float, annotations: list[Record], categories: list[Record], voc_size: int | None
) -> Image.Image:
    _Canvas(picture, scale, voc_size).annotate(annotations, categories)
    return picture.reduce(_OVERSAMPLING)


class _Canvas:
    def __init__(self, picture: Image.Image, scale: float, voc_size: int | None) -> None:
        """`scale` takes the annotations' pixels to those of `picture`, which is drawn on."""
        self._picture, self._scale, self._voc_size = picture, scale, voc_size
        self._pen = ImageDraw.Draw(picture, "RGBA")

    def annotate(self, annotations: list[Record], categories: list[Record]) -> None:
        """Each annotation comes with its category, or an empty one."""
        labels = []
        for index, (annotation, category) in enumerate(zip(annotations, categories)):
            colour = [round(255 * part) for part in colorsys.hsv_to_rgb((0.13 + index * 0.382) % 1, 0.7, 1)]
            shape = self._segmentation(annotation.get("segmentation"), colour)
            curve = self._curve(annotation.get("bezier_pts"), colour)
            box = self._box(annotation, colour, faint=curve is not None)
            points = self._keypoints(annotation.get("keypoints"), category.get("skeleton"), colour)
            anchor = next((each for each in (curve, box, shape, points) if each is not None), None)
            if anchor is not None:
                labels.append((anchor, self._label(annotation, category), colour))
        for label in labels if len(labels) <= _MOST_LABELS else ():
            self._write(*label)

    def _points(self, values: Any) -> np.ndarray:
        return (np.array(values, np.float64).reshape(-1, 2).clip(-1e9, 1e9) * self._scale).clip(-_FAR, _FAR)

    def _outline(self, points: np.ndarray, colour: Colour) -> np.ndarray:
        path = points.round(3).ravel().tolist()
        self._pen.polygon(path, fill=(*colour, _TINT))
        self._pen.line(path + path[:2], fill=tuple(colour), width=_LINE, joint="curve")
        return points.min(axis=0)

    def _segmentation(self, shape: Any, colour: Colour) -> np.ndarray | None:
        if isinstance(shape, dict):
            return self._mask(shape, colour)
        polygons = polygons_of([shape] if are_finite(shape) else shape)
        corners = [self._outline(self._points(polygon), colour) for polygon in polygons]
        return corners[0] if corners else None

    def _mask(self, rle: Record, colour: Colour) -> np.ndarray | None:
        runs, size = covering_runs(rle), rle.get("size", ())
        if runs is None:
            return None
        # Look up the run under each pixel that is drawn, so that memory does not follow the mask's size.
        xs, ys = (((np.arange(side) + 0.5) / self._scale).astype(np.int64) for side in self._picture.size)
        xs, ys = xs[xs < size[1]], ys[ys < size[0]]
        inside = (np.searchsorted(runs.cumsum(), xs[:, None] * int(size[0]) + ys, side="right") % 2 == 1).T
        if not inside.any():
            return None
        alpha = Image.fromarray(np.ascontiguousarray(inside * np.uint8(_TINT + 40)))
        self._picture.paste(tuple(colour), (0, 0, *alpha.size), alpha)
        return np.array([inside.any(axis=0).argmax(), inside.any(axis=1).argmax()])

    def _curve(self, controls: Any, colour: Colour) -> np.ndarray | None:
        if not has_numbers(controls, 16):
            return None
        (boundary,) = _CURVES.sample(self._points(controls).reshape(1, 16).tolist())[1]
        self._outline(np.concatenate([boundary[0::2], boundary[:0:-2]]), colour)
        self._dot(boundary[0], colour)  # where reading starts
        return boundary.min(axis=0)

    def _box(self, annotation: Record, colour: Colour, faint: bool) -> np.ndarray | None:
        box: Any = annotation.get("bbox")
        if not has_numbers(box, 4, 5):
            return None
        x, y, width, height = map(float, box[:4])
        angle, ink = cvat_rotation(annotation), (*colour, 150 if faint else 255)
        if len(box) == 5:  # detectron2's XYWHA_ABS: the centre, the size, and degrees counter-clockwise
            x, y, angle = x - width / 2, y - height / 2, -box[4]
        if angle:
            corners = self._points(_turned_corners(x, y, width, height, angle))
            path = corners.ravel().tolist()
            self._pen.line(path + path[:4], fill=ink, width=_LINE >> faint, joint="curve")
            return corners[corners[:, 1].argmin()]
        corners = np.sort(self._points([x, y, x + width, y + height]), axis=0)
        self._pen.rectangle(corners.ravel().tolist(), outline=ink, width=_LINE >> faint)
        return corners[0]

    def _keypoints(self, values: Any, skeleton: Any, colour: Colour) -> np.ndarray | None:
        if not are_finite(values) or len(values) % 3:
            return None
        triples = np.array(values, np.float64).reshape(-1, 3)
        points = self._points(triples[:, :2])
        labelled = {number: points[number - 1] for number in (np.flatnonzero(triples[:, 2] > 0) + 1).tolist()}
        for bone in skeleton if isinstance(skeleton, list) else ():
            if has_numbers(bone, 2) and all(end in labelled for end in bone):
                self._pen.line([tuple(labelled[end].tolist()) for end in bone], fill=tuple(colour), width=_LINE)
        for point in labelled.values():
            self._dot(point, colour)
        return next(iter(labelled.values()), None)

    def _dot(self, centre: np.ndarray, colour: Colour) -> None:
        corners = np.concatenate([centre - _DOT, centre + _DOT]).tolist()
        self._pen.ellipse(corners, fill="white", outline=tuple(colour), width=_OVERSAMPLING)

    def _label(self, annotation: Record, category: Record) -> str:
        if "rec" in annotation:
            return one_line(decoded(annotation["rec"], self._voc_size), 40)
        parts = [str(category.get("name", annotation.get("category_id", "")))]
        if annotation.get("iscrowd"):
            parts.append("(crowd)")
        if isinstance(annotation.get("score"), float):
            parts.append(f"{annotation['score']:.2f}")
        return one_line(" ".join(parts), 40)

    def _write(self, anchor: np.ndarray, text: str, colour: Colour) -> None:
        if not text:
            return
        width, height = font(_TEXT).getlength(text) + 2 * _LINE, _TEXT + 2 * _LINE
        x = max(min(float(anchor[0]), self._picture.width - width), 0)
        y = max(min(float(anchor[1]), self._picture.height) - height, 0)
        self._pen.rectangle((x, y, x + width, y + height), fill=(*colour, 235))
        self._pen.text((x + _LINE, y + height / 2), text, fill="black", font=font(_TEXT), anchor="lm")


def _turned_corners(x: float, y: float, width: float, height: float, degrees: float) -> np.ndarray:
    """Of a box that is turned clockwise about its centre, on an image whose y points down."""
    cos, sin = np.cos(np.radians(float(degrees))), np.sin(np.radians(float(degrees)))
    from_centre = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2]
    return from_centre @ [[cos, sin], [-sin, cos]] + [x + width / 2, y + height / 2]
