"""A contact sheet of images with their annotations."""

from __future__ import annotations

import os
from typing import Any, Iterable

import numpy as np

from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.extras import require
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import PathLike
from lightcoco._places.uploads import uploads
from lightcoco._serve.records.text import padding_of
from lightcoco._store.reader import Store
from lightcoco._tools.choice import candidates, containing, ids_of, rows_of, sampled
from lightcoco._tools.figures import one_line
from lightcoco._tools.reading import open_input, records_with, require_pictures, require_root
from lightcoco._tools.values import category_of, image_file, objects_of

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SAMPLE, _MOST = 9, 100


@uploads("output")
def show(
    path: PathLike,
    output: PathLike,
    *,
    images: PathLike | None = None,
    image_ids: Iterable[Any] | None = None,
    sample: int | None = None,
    seed: int = 0,
    voc_size: int | None = None,
    categories: Iterable[Any] | None = None,
) -> dict[str, Any]:
    """Draw boxes, masks, keypoints and words. Returns the output's path, the ids drawn and the unreadable files.

    Args:
        path: A store or an annotation file.
        output: A `.png` or `.jpg` file.
        images: The folder that file names are relative to. Without it, annotations are drawn on grey.
        image_ids: The images to draw.
        sample: Without `image_ids`, how many images to choose by `seed`; 9 by default.
        voc_size: Chooses the alphabet of `rec`. By default, the code that words are padded with.
        categories: Names or ids. Draws only these categories, and samples only the images that have one.
    """
    for module in ("PIL", "matplotlib"):
        require(module, "plot")
    from lightcoco._tools.inspect import draw

    if images is not None:
        require_root(images)
    if image_ids is not None and sample is not None:
        raise LightCocoError("give image ids or a sample, not both.")
    target = checked_output(output, tuple(_FORMATS))
    store = open_input(path, target)
    require_pictures(store, "draw the records")
    wanted = None if categories is None else ids_of(store, categories)
    rows = _chosen(store, image_ids, sample, seed, wanted)
    voc_size = padding_of(store) if voc_size is None else voc_size
    side = 960 if len(rows) == 1 else 480 if len(rows) <= 36 else 320
    tiles, ids, unreadable, access = [], [], [], store.access
    for block, row in map(store.locate, rows):
        image = block.image(row) if block.has_image(row) else {}
        annotations = [each for annotation in block.annotations_of(row) for each in objects_of(annotation)]
        annotations = [each for each in annotations if wanted is None or category_of(each) in wanted]
        file = None if images is None else image_file(images, image)
        if file and os.path.isfile(file) and target.exists() and target.samefile(file):
            raise LightCocoError(f"{target}: this is one of the dataset's images. Choose another output.")
        picture = draw.load_picture(file, side) if file else None
        if file and picture:
            access &= Access.of([file])
        elif file:
            unreadable.append(file)
        classes = [store.categories_by_id.get(category_of(each), {}) for each in annotations]
        ids.append(block.image_id(row))
        remark = "  (no readable file)" if images is not None and not picture else ""
        caption = one_line(f"id {shown(ids[-1])}{remark}  {image.get('file_name', '')}", 200)
        picture = picture or draw.blank_picture(image, annotations, side)
        tiles.append((draw.annotated(*picture, annotations, classes, voc_size), caption))
        block.release()
    with replacing(target, access) as stream:
        draw.contact_sheet(tiles, side).save(stream, _FORMATS[target.suffix.lower()], quality=90)
    return {"path": str(target), "image_ids": ids, "unreadable": unreadable}


def _chosen(
    store: Store, image_ids: Iterable[Any] | None, sample: int | None, seed: int, wanted: set[Any] | None
) -> list[int]:
    if image_ids is None:
        marks = store.marks(candidates(store))
        if wanted is not None:
            marks &= records_with(store, containing(store, wanted))
        rows = sampled(np.flatnonzero(marks), _SAMPLE if sample is None else sample, seed)
    else:
        rows = rows_of(store, image_ids)
    if not len(rows):
        raise LightCocoError(f"{store.path}: there is no image to draw.")
    if len(rows) > _MOST:
        raise LightCocoError(
            f"a sheet holds at most {_MOST} images, not {len(rows):,}. Draw several, with other seeds."
        )
    return rows.tolist()
