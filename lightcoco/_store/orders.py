"""Rows in the order that a reader wants, such as the file's. Each order is computed once, and all processes map it."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

import numpy as np
import xxhash

from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.ids import unsortable_image_ids
from lightcoco._store.reader import Reader, Selector, Store

_WINDOW_ROWS = 1 << 23
_ROWS_AT_ONCE = 1 << 20
_TEXT_BYTES = 8 << 20


def file_order(store: Store, table: str) -> Sequence[int]:
    """The row of each position of `images` or `annotations`."""
    described = store.table(table)
    if described.in_file_order:
        return range(described.count)

    def invert() -> Iterator[np.ndarray]:
        for low in range(0, described.count, _WINDOW_ROWS):
            rows = np.empty(min(_WINDOW_ROWS, described.count - low), np.int64)
            for block in store.scan():
                columns = block.table(table)
                positions = columns["position"].astype(np.int64) - low
                (inside,) = np.nonzero((positions >= 0) & (positions < len(rows)))
                rows[positions[inside]] = columns.start + inside
            yield rows

    return store.cache.array(f"{table}-in-file-order", invert).data


def as_array(rows: Sequence[int]) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else np.asarray(rows)


def texts_in_file_order(
    store: Store, table: str, read: Reader | None = None, keep: np.ndarray | None = None
) -> Iterator[list[bytes]]:
    """The JSON of a table's rows, or what `read` makes of them, in pieces that each visit a block at most once.

    With `keep`, rows that it does not mark are never touched.
    """
    order = file_order(store, table)
    read = read or (Block.annotation_texts if table == "annotations" else Block.image_texts)
    unpacked = store.size * (1 if store.contents.compression == "none" else 4)
    # A piece of a shuffled file visits every block, so the pieces of a large store grow, up to a cap.
    piece_bytes = _TEXT_BYTES * min(len(store.blocks) // 64 + 1, 16)
    step = max(min(piece_bytes * len(order) // unpacked, piece_bytes // 128), 1)
    for low in range(0, len(order), step):
        rows = as_array(order[low : low + step])
        yield store.gather(table, read, rows if keep is None else rows[keep[rows]], releases=True)


def view_name(*choices: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(choices).encode())


def filtered(store: Store, name: str, rows: Callable[[], Sequence[int]], passes: Selector) -> Sequence[int]:
    """Those of `rows()` that pass, in their order. `name` must tell this choice from every other."""

    def compute() -> Iterator[np.ndarray]:
        candidates, marks = rows(), store.marks(passes)
        for low in range(0, len(candidates), _ROWS_AT_ONCE):
            piece = as_array(candidates[low : low + _ROWS_AT_ONCE])
            yield piece[marks[piece]]

    return store.cache.array(name, compute).data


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
            raise unsortable_image_ids(store.path, ids) from None

    return store.cache.array("images-by-id", compute).data
