"""Keeping the pictures of merged datasets apart, when their files have the same names."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._store.block import Block, Record
from lightcoco._tools.reshape.renumber import collisions, places_in
from lightcoco._tools.reshape.rewrite import each_parsed, marked_tally
from lightcoco._tools.validate.indexed import image_sizes

if TYPE_CHECKING:
    from lightcoco._tools.reshape.members import MergeInput

_PREFIXES = "give each input's folder with --prefix"


def plain_name(name: Any) -> Any:
    """Equal for the usual spellings of one path."""
    return posixpath.normpath(name.replace("\\", "/")) if name and isinstance(name, str) else name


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
