"""Dealing a dataset's images out into parts. Images stay together where one would give the other away."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.paths import PathLike
from lightcoco._convert.sources.members import FIELDS, VIDEOS, canonical
from lightcoco._places.uploads import uploads
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import hashed, identity
from lightcoco._store.reader import Store
from lightcoco._tools.choice import candidates, leaders_of, shuffled
from lightcoco._tools.reading import each_parsed, open_input
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.rewrite import DatasetWriter, Rewrite, checked_dataset
from lightcoco._tools.values import plain_name

_VIDEO_KEYS = (*(field for key in VIDEOS for field in FIELDS[key]), "video_name", "first_frame_image_id")
# Of these, the first that a record has tells its picture. The later ones are for files that have no file_name.
_FILE_KEYS = ("file_name", "coco_url", "filename", "img_path", "image", "image_id")


@uploads("outputs")
def split(
    path: PathLike, outputs: Mapping[Any, float], *, seed: int = 0, group_by: str | None = None, ungrouped: bool = False
) -> list[dict[str, Any]]:
    """Deal a dataset's images out at random, each with its annotations. Returns each part's path and counts.

    Args:
        path: A store or an annotation file.
        outputs: The fraction of the images for each output, as in `{"train.json": 0.9, "val.lightcoco": 0.1}`.
        group_by: A key of the images, such as "location". Those with an equal value go to one part. By default, the
            frames of a video or sequence do. So do images with one file name.
        ungrouped: Deals every image by itself.
    """
    if ungrouped and group_by is not None:
        raise LightCocoError("give a key to group by or --ungrouped, not both.")
    fractions = list(outputs.values())
    if not all(fraction > 0 for fraction in fractions) or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise LightCocoError(f"the fractions {shown(fractions)} must be above 0 and add up to 1.")
    targets = [checked_dataset(output) for output in outputs]
    if len({target.resolve().with_suffix("") for target in targets}) < len(targets):
        raise LightCocoError("two outputs would share a file or a store. Give each part its own name.")
    store = open_input(path, *targets)
    rows = np.flatnonzero(store.marks(candidates(store)))
    ends = np.cumsum(fractions[:-1]) * len(rows)  # how many images come before each later part
    parts = np.zeros(store.record_count, np.int32)  # orphans stay in the first
    groups, keys = (rows, []) if ungrouped else _groups_of(store, group_by)
    if keys or group_by is not None:
        parts[rows] = _deal_groups(store, groups, keys or [group_by], ends, seed)
    else:
        for part, dealt in enumerate(np.split(shuffled(rows, seed), np.rint(ends).astype(np.int64))):
            parts[dealt] = part
    parts, reports = parts[leaders_of(store)], []
    with DatasetWriter(store.access) as writer:
        for part, target in enumerate(targets):
            rewrite = Rewrite(store)
            rewrite.keep_records(parts == part)
            references.forget_dropped_images(rewrite)
            reports.append({**rewrite.write(writer, target, "split"), **({"grouped_by": keys} if keys else {})})
    return reports


def _deal_groups(store: Store, groups: np.ndarray, keys: list[Any], ends: np.ndarray, seed: int) -> np.ndarray:
    """The part of each image. The groups are shuffled, and cut at the boundaries that are nearest to `ends`."""
    sizes = np.bincount(groups)
    if len(sizes) <= len(ends):
        raise LightCocoError(
            f"{store.path}: {len(ends) + 1} parts need as many values of {' and '.join(map(shown, keys))}, and the "
            f"images have {len(sizes)}. Choose another key with --group-by, or deal out single images with --ungrouped."
        )
    order = shuffled(np.arange(len(sizes)), seed)
    middles, parts, cut = sizes[order].cumsum() - sizes[order] / 2, np.zeros(len(sizes), np.int32), 0
    for part, end in enumerate(ends):
        later_parts = len(ends) - part
        cut = np.clip(middles.searchsorted(end), cut + 1, len(sizes) - later_parts)  # no part stays empty
        parts[order[cut:]] += 1
    return parts[groups]


def _groups_of(store: Store, key: str | None) -> tuple[np.ndarray, list[str]]:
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
