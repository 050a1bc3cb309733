"""Laying annotated images out on one page."""

from __future__ import annotations

import math
import os
import warnings
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from lightcoco._base.errors import shown
from lightcoco._store.block import Record
from lightcoco._tools.inspect.draw import OVERSAMPLING, Canvas, font
from lightcoco._tools.inspect.figures import one_line
from lightcoco._tools.validate.encodings import are_finite, side_length

_GAP, _CAPTION = 6, 22
_BLANK = (90, 90, 90)


def tile_side(count: int) -> int:
    return 960 if count == 1 else 480 if count <= 36 else 320


def load_picture(path: str, side: int) -> tuple[Image.Image, float] | None:
    """The image at the size that it is drawn at, and its scale; None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about large images and odd EXIF
            with Image.open(path) as file:
                full = max(file.size)
                file.draft("RGB", (side * OVERSAMPLING,) * 2)  # a large JPEG decodes smaller
                picture = (ImageOps.exif_transpose(file) or file).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return picture.resize(_fitted(picture.size, side)), side * OVERSAMPLING / full


def blank_picture(image: Record, annotations: list[Record], side: int) -> tuple[Image.Image, float]:
    """Of the record's size, or failing that, large enough for the boxes."""
    size: list[Any] = [side_length(image.get("width")), side_length(image.get("height"))]
    if not are_finite(size) or min(size) < 1:
        boxes = [each["bbox"] for each in annotations if are_finite(each.get("bbox")) and len(each["bbox"]) >= 4]
        size = [min(max([side, *(box[axis] + box[axis + 2] for box in boxes)]), 10**6) for axis in (0, 1)]
    width, height = size
    return Image.new("RGB", _fitted((width, height), side), _BLANK), side * OVERSAMPLING / max(width, height)


def _fitted(size: tuple[float, float], side: int) -> tuple[int, int]:
    width, height = (max(round(side * (length / max(size))), 1) * OVERSAMPLING for length in size)
    return width, height


def annotated(
    picture: Image.Image, scale: float, annotations: list[Record], categories: list[Record], voc_size: int | None
) -> Image.Image:
    Canvas(picture, scale, voc_size).annotate(annotations, categories)
    return picture.reduce(OVERSAMPLING)


def caption(image_id: object, image: Record, is_missing: bool) -> str:
    parts = [f"id {shown(image_id)}", *["(no readable file)"] * is_missing, str(image.get("file_name", ""))]
    return one_line("  ".join(parts), 200)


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
