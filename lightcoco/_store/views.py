"""Sequences of a store's records that pass a test, computed once and mapped by every process."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

import numpy as np
import xxhash

from lightcoco._base.errors import RecordError, shown
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.orders import as_array, file_order
from lightcoco._store.reader import Selector, Store

_ROWS_AT_ONCE = 1 << 20


def view_name(*choices: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(choices).encode())


def filtered(store: Store, name: str, rows: Callable[[], Sequence[int]], passes: Selector) -> Sequence[int]:
    """Those of `rows()` that pass, in their order. `name` must tell this choice from every other."""

    def compute() -> Iterator[np.ndarray]:
        candidates, marks = rows(), store.marks(passes)
        for low in range(0, len(candidates), _ROWS_AT_ONCE):
            piece = as_array(candidates[low : low + _ROWS_AT_ONCE])
            yield piece[marks[piece]]

    return cached(store, name, compute).data


def distinct_images(store: Store) -> Sequence[int]:
    """The first image with each id, in file order."""
    if not store.may_have(traits.REPEATED_IMAGE):
        return file_order(store, "images")

    def is_first(block: Block) -> np.ndarray:
        return ~np.append(False, traits.REPEATED_IMAGE(block)[:-1])

    return filtered(store, "distinct-images", lambda: file_order(store, "images"), is_first)


def images_by_id(store: Store) -> Sequence[int]:
    """The last image with each id, sorted by id."""
    everything = range(store.record_count)
    if not (store.may_have(traits.IMAGE_ID_NOT_A_NUMBER) and store.marks(traits.IMAGE_ID_NOT_A_NUMBER).any()):
        # Whole numbers are stored in order.
        if store.record_count == store.images.count and not store.may_have(traits.REPEATED_IMAGE):
            return everything
        return filtered(store, "images-by-id", lambda: everything, Block.is_live)

    def compute() -> Iterator[np.ndarray]:
        rows = np.flatnonzero(store.marks(Block.is_live))
        ids = store.gather("images", Block.image_ids, rows)
        try:
            yield rows[sorted(range(len(ids)), key=ids.__getitem__)]
        except TypeError:
            kinds = shown(list({type(value): value for value in ids}.values()))
            raise RecordError(
                f"{store.path}: image ids such as {kinds} cannot be sorted. "
                'Use one type, or read the file with LightCocoDataset(format="coco").'
            ) from None

    return cached(store, "images-by-id", compute).data
