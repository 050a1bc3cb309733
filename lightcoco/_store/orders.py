"""The file's own order, which the store gave up to group annotations by image."""

from __future__ import annotations

from typing import Callable, Iterator, List, Sequence

import numpy as np

from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.reader import Store

_WINDOW_ROWS = 1 << 23
_TEXT_BYTES = 8 << 20

Reader = Callable[[Block, np.ndarray], List[bytes]]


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

    return cached(store, f"{table}-in-file-order", invert).data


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
        rows = rows if keep is None else rows[keep[rows]]
        texts = [b""] * len(rows)
        for block, local, places in store.by_block(rows, table):
            for place, text in zip(places.tolist(), read(block, local)):
                texts[place] = text
            block.release()
        yield texts
