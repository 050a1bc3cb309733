"""Joining each block's annotations to its images, and writing the blocks of one shard."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightcoco._base import files
from lightcoco._convert import limits
from lightcoco._convert.group.plan import Crowded, ShardPlan
from lightcoco._convert.scan.runs import Piece, read_pieces, reordered, reordered_rows, stable_order
from lightcoco._kernel.layout import ROW
from lightcoco._store import flags
from lightcoco._store.ids import identity
from lightcoco._store.manifest import Shard
from lightcoco._store.reader import usable_categories
from lightcoco._store.writer import BlockData, Encoding, write_shard


class CategoryKeys(NamedTuple):
    keys: np.ndarray  # ascending
    indices: np.ndarray

    @classmethod
    def of(cls, categories: Any) -> CategoryKeys:
        last = {(identity(each["id"]) or (0, 0))[0]: index for index, each in usable_categories(categories).items()}
        return cls(*np.array(sorted(last.items()), np.int64).reshape(-1, 2).T)

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Each annotation's index in `categories`, or -1."""
        if not len(self.keys):
            return np.full(len(rows), -1)
        wanted = np.ascontiguousarray(rows["category_id"])
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return np.where(
            (self.keys[places] == wanted) & (rows["flags"] & flags.NO_CATEGORY == 0), self.indices[places], -1
        )


def build_shard(
    plan: ShardPlan, categories: CategoryKeys, encoding: Encoding, is_items: bool, scratch: Path, syncs: bool
) -> Shard:
    """The second pass's task."""

    def block_at(index: int) -> BlockData:
        block = _group(plan.images.pieces(index), plan.annotations.pieces(index), categories)
        if is_items:
            block.records["key"] = block.records["position"]
        return block

    shard = write_shard(scratch, map(block_at, range(plan.blocks)), encoding)
    for file in (shard.records, shard.annotations) if syncs else ():
        files.sync(scratch / file.name)
    return shard


def _group(image_pieces: list[Piece], annotation_pieces: list[Piece], categories: CategoryKeys) -> BlockData:
    images, image_data = read_pieces(image_pieces)
    annotations, annotation_data = read_pieces(annotation_pieces)
    order = _by_identity(annotations)
    data, annotations = reordered(annotation_data, annotations["size"], order), reordered_rows(annotations, order)
    category_indices = categories.find(annotations)
    annotations["flags"][category_indices < 0] |= flags.UNKNOWN_CATEGORY

    records, sources, counts = _join(images, annotations)
    ends = np.cumsum(counts)
    sizes = np.diff(np.append(0, np.cumsum(annotations["size"], dtype=np.int64))[ends], prepend=0)
    if (crowded := sizes > limits.IMAGE_BYTES).any():
        raise Crowded(int(records["key"][crowded][0]))
    images_in_order = reordered(image_data, images["size"], sources[sources >= 0])
    return BlockData(records, images_in_order, annotations, data, ends, category_indices)


def _join(images: np.ndarray, annotations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(records, each one's index in `images` or -1, each one's number of annotations)."""
    (heads,) = np.nonzero(~_repeats_previous(annotations))
    orphans = np.zeros(len(heads), ROW)
    orphans["key"], orphans["check"] = annotations["key"][heads], annotations["check"][heads]
    orphans["position"] = orphans["width"] = orphans["height"] = -1
    bits = annotations["flags"][heads]
    orphans["flags"] = (
        flags.NO_IMAGE
        | np.where(bits & flags.NO_IMAGE_ID, flags.NO_ID, 0)
        | np.where(bits & flags.IMAGE_ID_NOT_INT, flags.ID_NOT_INT, 0)
        | np.where(orphans["check"] != 0, flags.HASHED_ID, 0)
    )

    # So far, each image id that annotations use has an orphan record. Sorted together with the images, an orphan comes
    # right after the last image with its id, if there is one. That image then takes its annotations, and it is dropped.
    candidates = np.concatenate([images.view(np.uint8), orphans.view(np.uint8)]).view(ROW)  # as bytes is faster
    order = _by_identity(candidates)
    records, is_group = candidates.take(order), order >= len(images)
    counts = np.zeros(len(records), np.int64)
    counts[is_group] = np.diff(heads, append=len(annotations))
    repeats = _repeats_previous(records)
    (adopted,) = np.nonzero(repeats & is_group)
    counts[adopted - 1] = counts[adopted]
    (again,) = np.nonzero(repeats & ~is_group & (records["flags"] & flags.NO_ID == 0))
    records["flags"][again - 1] |= flags.SUPERSEDED
    (kept,) = np.nonzero(~(repeats & is_group))
    return records.take(kept), np.where(is_group, -1, order)[kept], counts[kept]


def _by_identity(rows: np.ndarray) -> np.ndarray:
    """A stable order: pieces come in file order, and equal ids keep it."""
    if rows["check"].any():
        return np.lexsort((rows["check"], rows["key"]))
    return stable_order(rows["key"])


def _repeats_previous(rows: np.ndarray) -> np.ndarray:
    same = np.zeros(len(rows), bool)
    same[1:] = (rows["key"][1:] == rows["key"][:-1]) & (rows["check"][1:] == rows["check"][:-1])
    return same
