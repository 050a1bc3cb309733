"""Adding annotations, such as a model's results, to the images of another dataset."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._convert.sources.members import VIDEOS
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._tools.reshape import categories
from lightcoco._tools.reshape.members import MergeInput
from lightcoco._tools.reshape.renumber import give_ids, places_in
from lightcoco._tools.reshape.rewrite import each_parsed, parsed
from lightcoco._tools.validate.encodings import are_finite, side_length
from lightcoco._tools.validate.geometry import is_box, mask_area


def drop_below(inputs: Sequence[MergeInput], min_score: float) -> None:
    """Annotations without a score are kept."""

    def passes(annotation: Record) -> int:
        score = annotation.get("score", min_score)
        return score >= min_score if type(score) in (int, float) else -1

    scored = [each for each in inputs if "score" in each.store.annotations.fields]
    if not scored and any(each.store.annotations.count for each in inputs):
        raise LightCocoError(f'{inputs[-1].name}: no annotation has a "score". Leave out --min-score.')
    for each in scored:
        verdicts = each.store.marks(lambda block: np.fromiter(map(passes, each_parsed(block, "annotations")), np.int8))
        each.refuse_annotations(verdicts < 0, "score", "is not a number. Write scores without quotes.")
        each.keep["annotations"] &= verdicts > 0


def share_images(base: MergeInput, added: Sequence[MergeInput]) -> None:
    """Leave out the added inputs' own images, once it is sure that their ids mean those of `base`."""
    if "images" not in base.store.tables:
        raise LightCocoError(f"{base.name}: there are no images to add annotations to. Name the dataset first.")
    (rows,) = np.nonzero(base.store.marks(Block.is_live))
    keys = base.store.marks(lambda block: block.id_keys("images")[0])[rows]  # records are sorted by key
    for each in added:
        if categories.is_panoptic(each.store) and categories.is_panoptic(base.store):
            raise LightCocoError(f"{each.name}: an image has only one panoptic annotation, so none can be added.")
        strays = each.store.marks(lambda block: (places_in(keys, block.id_keys("images")[0]) < 0)[block.owners()])
        each.refuse_annotations(
            strays, each.store.owner_field, f"is not an image of {base.name}. Check that the files belong together."
        )
        _refuse_other_files(base, each, keys, rows)
        each.keep["images"][:] = False
        for key in ("images", "licenses", *VIDEOS):  # they describe the images
            each.keys.pop(key, None)
        if base.store.categories and not each.store.categories:
            each.refuse_annotations(
                categories.unlisted(each.store, lambda key: key not in base.store.categories_by_id),
                "category_id",
                f"is not a category of {base.name}. Map the model's labels to that file's ids.",
            )


def _refuse_other_files(base: MergeInput, added: MergeInput, keys: np.ndarray, base_rows: np.ndarray) -> None:
    for block in added.store.scan():
        places = places_in(keys, block.id_keys("images")[0])
        for rows, images in parsed(block, "images", np.flatnonzero(block.is_live() & (places >= 0))):
            for other, local, order in base.store.by_block(base_rows[places[rows]], "images"):
                for at, image in zip(order.tolist(), other.images_at(local)):
                    names = images[at].get("file_name"), image.get("file_name")
                    if not _may_be_one_file(*names):
                        raise LightCocoError(
                            f"{added.name}: the image with id {shown(image['id'])} is {shown(names[0])}, but in "
                            f"{base.name} it is {shown(names[1])}. Give each image the same id in both."
                        )
                    sizes = _size(images[at]), _size(image)
                    if all(sizes) and sizes[0] != sizes[1]:
                        raise LightCocoError(
                            f"{added.name}: the image with id {shown(image['id'])} has the size {sizes[0]}, but in "
                            f"{base.name} it has {sizes[1]}, so these are different pictures. Leave out "
                            "--same-images, and give each input's folder with --prefix."
                        )
                other.release()


def _size(image: Record) -> list[Any] | None:
    size = [side_length(image.get(side)) for side in ("width", "height")]
    return size if are_finite(size) and min(size) > 0 else None


def _may_be_one_file(first: Any, second: Any) -> bool:
    """The names may be relative to different folders."""
    if first == second or not (isinstance(first, str) and isinstance(second, str)):
        return True
    return all(a == b for a, b in zip(*(name.replace("\\", "/").split("/")[::-1] for name in (first, second))))


def complete(each: MergeInput, first_id: int) -> int:
    """Supply the `id`, `area` and `iscrowd` that are missing. Ids count from `first_id`; returns the next."""

    def supply(annotation: Record) -> None:
        if annotation.get("area") is None and (area := _area(annotation)) is not None:
            annotation["area"] = area
        if annotation.get("iscrowd") is None and "category_id" in annotation:
            annotation["iscrowd"] = 0

    lacking = each.store.marks(traits.WITHOUT_ID) & each.keep["annotations"]
    given = give_ids(each, lacking, lambda old, rank: first_id + rank)
    each.change_each("annotations", supply)
    return first_id + given


def _area(annotation: Record) -> float | None:
    """As pycocotools' `loadRes` has it: of the box, or else of the mask, or else of the keypoints' extent."""
    box, points = (annotation.get(key) or [] for key in ("bbox", "keypoints"))
    if is_box(box):
        return box[2] * box[3]
    if (area := mask_area(annotation)) is not None:
        return area
    if points and are_finite(points) and len(points) % 3 == 0:
        return (max(points[0::3]) - min(points[0::3])) * (max(points[1::3]) - min(points[1::3]))
    return None
