"""Opening a command's input, and reading its rows a block at a time. Marks are arrays with a boolean for each row."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._base.findings import Tally
from lightcoco._base.paths import PathLike
from lightcoco._places.guard import refuse_overwrite
from lightcoco._places.opening import open_store
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store
from lightcoco._tools.values import side_length

_BATCH = 128  # records parsed at once; with more, the garbage collector keeps walking through them


def open_input(path: PathLike, *outputs: Path) -> Store:
    store = open_store(path)
    for output in outputs:
        refuse_overwrite(output, path, store)
    return store


def refuse_items(store: Store, action: str) -> None:
    if store.is_items:
        raise LightCocoError(
            f"{store.path}: cannot {action}: this file has one record for each item, and no COCO ids or categories. "
            "`info`, `subset --sample`, `split`, `merge` and `lightcoco.edit` work on it."
        )


def has_videos(store: Store) -> bool:
    """Whether each record is a video with its tracks, as in YouTube-VIS."""
    return store.key_of("images") == "videos"


def require_pictures(store: Store, action: str) -> None:
    refuse_items(store, action)
    if has_videos(store):
        raise LightCocoError(f"{store.path}: cannot {action}: the records are videos. `info --id` prints one.")


def require_root(root: PathLike) -> None:
    require("PIL", "plot")
    if not os.path.isdir(root):
        raise LightCocoError(f"{root}: no such folder. Name the folder that the file names are relative to.")


def is_panoptic(store: Store) -> bool:
    return "segments_info" in store.annotations.fields


def parsed(block: Block, table: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, list[Record]]]:
    """Some of a block's rows with their records, a batch at a time."""
    for low in range(0, len(rows), _BATCH):
        batch = rows[low : low + _BATCH]
        yield batch, block.images_at(batch) if table == "images" else block.annotations_at(batch)


def each_parsed(block: Block, table: str, rows: np.ndarray | None = None) -> Iterator[Record]:
    for _, records in parsed(block, table, np.arange(block.table(table).count) if rows is None else rows):
        yield from records


def marked_records(store: Store, table: str, marks: np.ndarray) -> Iterator[Record]:
    for block in store.scan():
        yield from each_parsed(block, table, np.flatnonzero(block_slice(block, table, marks)))


def marked_tally(store: Store, table: str, field: str, marks: np.ndarray) -> Tally:
    return store.tally(table, field, lambda block: block_slice(block, table, marks))


def block_slice(block: Block, table: str, marks: np.ndarray) -> np.ndarray:
    """Of an array with a value for each row of a table, the view that covers this block's rows."""
    columns = block.table(table)
    return marks[columns.start : columns.start + columns.count]


def records_with(store: Store, annotations: np.ndarray) -> np.ndarray:
    """Which records have one of the marked annotations."""
    return store.marks(lambda block: block.sums(block_slice(block, "annotations", annotations)) > 0)


def image_sizes(block: Block) -> np.ndarray:
    """Each record's width and height, not above 0 where it has none. The index lacks those that are in quotes."""
    sizes = np.stack([block.records[name] for name in ("width", "height")], axis=1).astype(np.int64)
    for row in np.flatnonzero(block.is_image() & (sizes <= 0).any(axis=1)).tolist():
        for axis, value in enumerate(map(block.image(row).get, ("width", "height"))):
            if (length := side_length(value)) is not value:
                sizes[row, axis] = length
    return sizes
