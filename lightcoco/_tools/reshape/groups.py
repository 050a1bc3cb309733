"""The images that a split keeps together, because one would give the other away."""

from __future__ import annotations

from typing import Any

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._convert.sources.members import FIELDS, VIDEOS, canonical
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import hashed, identity
from lightcoco._store.reader import Store
from lightcoco._tools.reshape.file_names import plain_name
from lightcoco._tools.reshape.rewrite import each_parsed

_VIDEO_KEYS = (*(field for key in VIDEOS for field in FIELDS[key]), "video_name", "first_frame_image_id")
# Of these, the first that a record has tells its picture. The later ones are for files that have no file_name.
_FILE_KEYS = ("file_name", "coco_url", "filename", "img_path", "image", "image_id")


def groups_of(store: Store, key: str | None) -> tuple[np.ndarray, list[str]]:
    """For each image, a number from 0 that its group shares; and the keys that made groups.

    Images with an equal value for `key`, or else for a video's usual keys, are in one group, and so are those of one
    file. An image without such a value is alone.
    """
    keys = [key] if key is not None else [each for each in _VIDEO_KEYS if each in store.images.fields]
    file_keys = [each for each in _FILE_KEYS if each in store.images.fields]

    def values_of(image: Record) -> list[tuple[int, int]]:
        file = next(filter(None, (_value(plain_name(image.get(each))) for each in file_keys)), None)
        # Still images among frames often have the video -1.
        videos = (None if key is None and image.get(each) == -1 else _value(image.get(each)) for each in keys)
        return [(0, 0) if value is None else (value[0], 1) for value in (*videos, file)]

    def values(block: Block) -> np.ndarray:
        images = each_parsed(block, "images", np.flatnonzero(block.is_live()))
        return np.array(list(map(values_of, images)), np.int64).reshape(-1, len(keys) + 1, 2)

    columns = np.concatenate([np.empty((0, len(keys) + 1, 2), np.int64), *map(values, store.scan())]).transpose(1, 2, 0)
    if key is not None and not columns[0][1].any():
        raise LightCocoError(f"{store.path}: no image has the key {shown(key)}. `lightcoco info` lists their keys.")
    groups = np.arange(columns.shape[2])
    used: list[str] = []
    for name, (hashes, has_value) in zip([*keys, *file_keys[:1]], columns):
        numbers = _numbered(hashes, has_value)
        if len(numbers) and numbers.max() + 1 < len(numbers):
            groups = _joined(groups, numbers) if used else numbers
            used.append(name)
        elif name == key:  # numbered by value, so that a seed gives the same parts in every release
            groups = numbers
    return groups, used


def _value(value: Any) -> tuple[int, int] | None:
    return None if value is None or value == "" else identity(value) or hashed(canonical(value).encode())


def _numbered(hashes: np.ndarray, has_value: np.ndarray) -> np.ndarray:
    distinct = np.unique(hashes[has_value == 1])
    return np.where(has_value, distinct.searchsorted(hashes), len(distinct) + np.cumsum(1 - has_value) - 1)


def _joined(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`groups`, with those joined that share one of `others`. This is a union-find."""
    parents = np.arange(groups.max() + 1)

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    order = np.lexsort((groups, others))
    mine, theirs = groups[order], others[order]
    (links,) = np.nonzero((theirs[1:] == theirs[:-1]) & (mine[1:] != mine[:-1]))
    for first, second in zip(mine[links].tolist(), mine[links + 1].tolist()):
        parents[root(second)] = root(first)
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1][groups]
