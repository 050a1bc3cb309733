"""What samplers and logs need to know about a dataset's classes, from the index."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._store.block import Block
from lightcoco._store.orders import as_array, view_name


def served_classes(dataset: LightCocoDataset) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """In pieces, for each served annotation: (its record's index, its `category_id` there, whether it is a crowd)."""
    store, format = dataset._store, dataset._format
    classes = format.classes(store)
    for block, rows, indices in store.by_block(as_array(dataset._rows), "images"):
        index_of_row = np.full(block.records.count, -1)
        index_of_row[rows] = indices
        owners = index_of_row[block.owners()]
        served = format.served(block) & (owners >= 0)
        yield owners[served], classes(block)[served], format.crowds(block)[served]
        block.release()


def class_counts(dataset: LightCocoDataset) -> dict[int, int]:
    """How many annotations other than crowds each class has."""

    def count() -> Iterator[np.ndarray]:
        for _, classes, crowds in served_classes(dataset):
            yield np.stack(np.unique(classes[~crowds], return_counts=True), axis=1).ravel()

    format = dataset._format
    name = view_name(format.name, format.selection_key(), getattr(format, "class_ids", None), dataset._steps)
    totals: dict[int, int] = {}
    for category, amount in dataset._store.cache.array(f"classes-{name}", count).reshape(-1, 2).tolist():
        totals[category] = totals.get(category, 0) + amount
    return totals


def image_ids(dataset: LightCocoDataset) -> Iterator[Any]:
    store = dataset._store
    return (Block.image_id(*store.locate(row)) for row in dataset._rows)
