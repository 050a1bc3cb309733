"""Telling which images of the datasets that are merged are one picture, and keeping the others apart."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._convert.sources.members import VIDEOS
from lightcoco._store.block import Block, Record
from lightcoco._tools.choice import unlisted
from lightcoco._tools.reading import each_parsed, image_sizes, is_panoptic, marked_tally, parsed
from lightcoco._tools.reshape.members import MergeInput
from lightcoco._tools.reshape.renumber import collisions, places_in
from lightcoco._tools.values import image_size, plain_name

_PREFIXES = "give each input's folder with --prefix"


def add_prefix(each: MergeInput, prefix: str) -> None:
    """In images, in videos, and in panoptic annotations, which name a PNG file."""
    if not prefix:
        return
    if not {"file_name", "file_names"} & each.store.images.fields.keys() and each.store.images.count:
        raise LightCocoError(f"{each.name}: no image has a file_name to put {prefix} before. Give it an empty prefix.")
    each.change_each("images", partial(_prefixed, prefix))
    if "file_name" in each.store.annotations.fields:
        each.change_each("annotations", partial(_prefixed, prefix))


def _prefixed(prefix: str, record: Record) -> Record:
    def joined(name: Any) -> Any:
        return posixpath.join(prefix, name) if name and isinstance(name, str) else name

    if "file_name" in record:
        record["file_name"] = joined(record["file_name"])
    if isinstance(record.get("file_names"), list):
        record["file_names"] = list(map(joined, record["file_names"]))
    return record


def refuse_shared_names(inputs: Sequence[MergeInput], prefixes: Sequence[str], same_folder: bool) -> int:
    """Returns how many file names of later inputs an earlier one has, if that is known to be right."""
    names, sized_names, pictures = zip(*map(_hashes, inputs, prefixes))
    shared = list(_also_earlier(names))
    for each, name, picture in zip(inputs, _also_earlier(sized_names), _also_earlier(pictures)):
        _refuse(
            each, name & ~picture, f"at another size, so these are different pictures. To keep them apart, {_PREFIXES}."
        )
    sources = [(each.store.contents.source_checksum, prefix) for each, prefix in zip(inputs, prefixes)]
    for number, each in enumerate(() if same_folder else inputs):
        if sources[number] not in sources[:number]:  # a file that is given twice has the same pictures twice
            _refuse(
                each,
                shared[number],
                f"too. If the pictures differ, {_PREFIXES}. If they are the same, use --same-images, or "
                "--same-folder to list them again.",
            )
    return sum(len(np.unique(hashes[marks])) for hashes, marks in zip(names, shared))


def _hashes(each: MergeInput, prefix: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each record: its name; its name if it has a size; and its name with that size. 0 stands for none."""

    def name_of(image: Record) -> int:
        frames = _prefixed(prefix, image).get("file_names")
        name = image.get("file_name", frames[0] if frames and isinstance(frames, list) else None)
        return hash(plain_name(name)) if isinstance(name, str) else 0

    def hashes(block: Block) -> np.ndarray:
        rows, names = np.flatnonzero(block.is_image()), np.zeros(block.records.count, np.int64)
        names[rows] = list(map(name_of, each_parsed(block, "images", rows)))
        width, height = image_sizes(block).T
        sized = names * (np.minimum(width, height) > 0)
        return np.stack([names, sized, (sized ^ (width << 32 | height)) * (sized != 0)])

    names, sized, pictures = np.hstack([np.empty((3, 0), np.int64), *map(hashes, each.store.scan())])
    return names, sized, pictures


def _also_earlier(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    found = collisions([hashes[hashes != 0] for hashes in inputs])
    return [places_in(shared, hashes) >= 0 for shared, hashes in zip(found, inputs)]


def _refuse(each: MergeInput, marks: np.ndarray, complaint: str) -> None:
    if marks.any():
        field = "file_name" if "file_name" in each.store.images.fields else "file_names"
        tally = marked_tally(each.store, "images", field, marks)
        raise LightCocoError(f"{each.name}: {tally}: an earlier input has this name {complaint}")


def share_images(base: MergeInput, added: Sequence[MergeInput]) -> None:
    """Leave out the added inputs' own images, once it is sure that their ids mean those of `base`."""
    if "images" not in base.store.tables:
        raise LightCocoError(f"{base.name}: there are no images to add annotations to. Name the dataset first.")
    (rows,) = np.nonzero(base.store.marks(Block.is_live))
    keys = base.store.marks(lambda block: block.id_keys("images")[0])[rows]  # records are sorted by key
    for each in added:
        if is_panoptic(each.store) and is_panoptic(base.store):
            raise LightCocoError(f"{each.name}: an image has only one panoptic annotation, so none can be added.")
        strays = each.store.marks(lambda block: (places_in(keys, block.id_keys("images")[0]) < 0)[block.owners()])
        each.refuse_annotations(
            strays, each.store.owner_field, f"is not an image of {base.name}. Check that the files belong together."
        )
        _compare_images(base, each, keys, rows)
        each.keep["images"][:] = False
        for key in ("images", "licenses", *VIDEOS):  # they describe the images
            each.keys.pop(key, None)
        if base.store.categories and not each.store.categories:
            each.refuse_annotations(
                unlisted(each.store, lambda key: key not in base.store.categories_by_id),
                "category_id",
                f"is not a category of {base.name}. Map the model's labels to that file's ids.",
            )


def _compare_images(base: MergeInput, added: MergeInput, keys: np.ndarray, base_rows: np.ndarray) -> None:
    for block in added.store.scan():
        places = places_in(keys, block.id_keys("images")[0])
        for rows, images in parsed(block, "images", np.flatnonzero(block.is_live() & (places >= 0))):
            for other, local, order in base.store.by_block(base_rows[places[rows]], "images"):
                for at, original in zip(order.tolist(), other.images_at(local)):
                    if why := _difference(images[at], original, base.name):
                        raise LightCocoError(f"{added.name}: the image with id {shown(original['id'])} {why}")
                other.release()


def _difference(image: Record, original: Record, base_name: str) -> str | None:
    name, other = image.get("file_name"), original.get("file_name")
    if name != other and isinstance(name, str) and isinstance(other, str):
        # The names may be relative to different folders, so they are compared from the end.
        parts = zip(*(reversed(each.replace("\\", "/").split("/")) for each in (name, other)))
        if any(first != second for first, second in parts):
            return f"is {shown(name)}, but in {base_name} it is {shown(other)}. Give each image the same id in both."
    size, other = image_size(image), image_size(original)
    if size and other and size != other:
        return (
            f"has the size {size}, but in {base_name} it has {other}, so these are different pictures. Leave out "
            "--same-images, and give each input's folder with --prefix."
        )
    return None
