"""A contact sheet of images with their annotations."""

from __future__ import annotations

import os
from typing import Any, Iterable

import numpy as np

from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import PathLike
from lightcoco._places.guard import refuse_overwrite
from lightcoco._places.opening import open_store
from lightcoco._places.uploads import uploads
from lightcoco._serve.records.padding import padding_of
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import choice
from lightcoco._tools.reshape.categories import category_of, containing_categories, ids_of, objects_of
from lightcoco._tools.reshape.rewrite import records_with
from lightcoco._tools.shapes import require_pictures
from lightcoco._tools.validate.pictures import image_file, require_root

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
    from lightcoco._tools.inspect import sheet

    if images is not None:
        require_root(images)
    target, store = checked_output(output, tuple(_FORMATS)), open_store(path)
    refuse_overwrite(target, path, store)
    require_pictures(store, "draw the records")
    wanted = None if categories is None else ids_of(store, categories)
    rows = _chosen(store, image_ids, sample, seed, wanted)
    voc_size = padding_of(store) if voc_size is None else voc_size
    side, tiles, ids, unreadable = sheet.tile_side(len(rows)), [], [], []
    access = store.access
    for block, row in map(store.locate, rows):
        image = block.image(row) if block.has_image(row) else {}
        annotations = [each for annotation in block.annotations_of(row) for each in objects_of(annotation)]
        annotations = [each for each in annotations if wanted is None or category_of(each) in wanted]
        file = None if images is None else image_file(images, image)
        if file and os.path.isfile(file) and target.exists() and target.samefile(file):
            raise LightCocoError(f"{target}: this is one of the dataset's images. Choose another output.")
        picture = sheet.load_picture(file, side) if file else None
        if file and picture:
            access &= Access.of([file])
        elif file:
            unreadable.append(file)
        classes = [store.categories_by_id.get(category_of(each), {}) for each in annotations]
        tile = sheet.annotated(
            *(picture or sheet.blank_picture(image, annotations, side)), annotations, classes, voc_size
        )
        ids.append(block.image_id(row))
        tiles.append((tile, sheet.caption(ids[-1], image, images is not None and not picture)))
        block.release()
    with replacing(target, access) as stream:
        sheet.contact_sheet(tiles, side).save(stream, _FORMATS[target.suffix.lower()], quality=90)
    return {"path": str(target), "image_ids": ids, "unreadable": unreadable}


def _chosen(
    store: Store, image_ids: Iterable[Any] | None, sample: int | None, seed: int, wanted: set[Any] | None
) -> list[int]:
    if image_ids is None:
        marks = store.marks(choice.candidates(store))
        if wanted is not None:
            marks &= records_with(store, containing_categories(store, wanted))
        rows = choice.sampled(np.flatnonzero(marks), _SAMPLE if sample is None else sample, seed)
    elif sample is None:
        rows = choice.rows_of(store, image_ids)
    else:
        raise LightCocoError("give image ids or a sample, not both.")
    if not len(rows):
        raise LightCocoError(f"{store.path}: there is no image to draw.")
    if len(rows) > _MOST:
        raise LightCocoError(
            f"a sheet holds at most {_MOST} images, not {len(rows):,}. Draw several, with other seeds."
        )
    return rows.tolist()
