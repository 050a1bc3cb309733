"""Choosing records by id or by chance."""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._store.block import Block
from lightcoco._store.reader import Selector, Store
from lightcoco._tools.shapes import refuse_items
from lightcoco._tools.validate.encodings import respelled


def candidates(store: Store) -> Selector:
    """The records to choose from: the last image with each id. Results have no images, so there each `image_id`."""
    return Block.is_live if store.images.count else lambda block: ~block.is_image()


def respelled_orphans(store: Store) -> Iterator[tuple[int, Any]]:
    """Each record of orphans, with its image id in or out of quotes, which `subset --repair` would look for."""
    for block in store.scan() if store.images.count else ():
        for row in np.flatnonzero(~block.is_image() & block.id_keys("images")[1]).tolist():
            if (other := respelled(key := block.image_id(row))) is not key:
                yield block.records.start + row, other


def image_row(store: Store, image_id: Any) -> int | None:
    found = store.find(image_id)
    return found[0].records.start + found[1] if found and found[0].has_image(found[1]) else None


def shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    if not 0 <= seed < 2**32:
        raise LightCocoError(f"a seed is from 0 to {2**32 - 1}, not {seed}.")
    # Unlike Generator's, RandomState's stream is the same in every version of numpy.
    return rows[np.random.RandomState(seed).permutation(len(rows))]


def sampled(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    if count < 1:
        raise LightCocoError(f"a sample has at least 1 image, not {count}.")
    return np.sort(shuffled(rows, seed)[:count])


def as_iterable(values: Any) -> Iterable[Any]:
    """A lone string or number is one value."""
    return [values] if isinstance(values, (str, int, float, np.generic)) else values


def spellings(value: Any) -> list[Any]:
    """A string of digits may stand for a number, since a command line cannot tell them apart."""
    return [value, int(value)] if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,100}", value) else [value]


def rows_of(store: Store, image_ids: Any) -> np.ndarray:
    """The record of each id, in the order given."""
    refuse_items(store, "find an id")
    rows = []
    for image_id in as_iterable(image_ids):
        found = [place for place in map(store.find, spellings(image_id)) if place]
        if not found:
            raise LightCocoError(f"{store.path}: no image has the id {shown(image_id)}. Check the id.")
        block, row = max(found, key=lambda place: Block.has_image(*place))
        rows.append(block.records.start + row)
    return np.array(rows, np.int64)
