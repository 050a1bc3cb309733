"""One field of many records: from its column where that is exact, and from the JSON where it is null."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from lightcoco._store import flags
from lightcoco._store.block import Block, Record, parse
from lightcoco._store.manifest import damaged
from lightcoco._store.reader import Store

# The flags under which a column does not equal the file's value. A null area is NaN and has no flag.
_NULL = {
    "id": flags.ID_NOT_INT,
    "image_id": flags.IMAGE_ID_NOT_INT,
    "category_id": flags.NO_CATEGORY | flags.HASHED_CATEGORY,
    "iscrowd": flags.ODD_CROWD,
}

Reader = Callable[[Block, np.ndarray], "list[Any]"]


def annotation_records(block: Block, rows: np.ndarray) -> list[Record]:
    texts = block.annotation_texts(rows)
    try:
        return list(map(parse, texts, block.annotations["flags"][rows].tolist()))
    except ValueError as error:
        raise damaged(block.records.file.path, error) from None


def annotation_values(field: str, block: Block, rows: np.ndarray) -> list[Any]:
    """Raises KeyError for an annotation without the field, as pycocotools does."""
    column = block.annotations[field][rows]
    values = column.tolist()
    (nulls,) = np.nonzero(np.isnan(column) if field == "area" else block.annotations["flags"][rows] & _NULL[field])
    if len(nulls):
        for place, annotation in zip(nulls.tolist(), annotation_records(block, rows[nulls])):
            values[place] = annotation[field]
    return values


def image_records(block: Block, rows: np.ndarray) -> list[Record]:
    return list(map(block.image, rows.tolist()))


def image_ids(block: Block, rows: np.ndarray) -> list[Any]:
    ids = block.records["key"][rows].tolist()
    for place in np.flatnonzero(block.records["flags"][rows] & flags.ID_NOT_INT).tolist():
        ids[place] = Store.image_id(block, int(rows[place]))
    return ids


def gather(store: Store, table: str, read: Reader, rows: np.ndarray) -> list[Any]:
    """What `read` gives for each of a table's rows, visiting each block once."""
    values: list[Any] = [None] * len(rows)
    for block, local, places in store.by_block(rows, table):
        for place, value in zip(places.tolist(), read(block, local)):
            values[place] = value
    return values
