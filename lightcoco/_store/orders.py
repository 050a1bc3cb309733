"""The file's own order, which the store gave up to group annotations by image."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np

from lightcoco._store.cache import cached
from lightcoco._store.reader import Store

_WINDOW_ROWS = 1 << 23
_TEXT_BYTES = 24 << 20


def file_order(store: Store, table: str) -> Sequence[int]:
    """The row of each position of `images` or `annotations`."""
    described = getattr(store, table)
    if described.in_file_order:
        return range(described.count)

    def invert() -> Iterator[np.ndarray]:
        for low in range(0, described.count, _WINDOW_ROWS):
            rows = np.empty(min(_WINDOW_ROWS, described.count - low), np.int64)
            for block in store.scan():
                columns = block.annotations if table == "annotations" else block.records
                positions = columns["position"].astype(np.int64) - low
                (inside,) = np.nonzero((positions >= 0) & (positions < len(rows)))
                rows[positions[inside]] = columns.start + inside
            yield rows

    return cached(store, f"{table}-in-file-order", invert).data


def as_array(rows: Sequence[int]) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else np.asarray(rows)


def texts_in_file_order(store: Store, table: str) -> Iterator[list[bytes]]:
    """The JSON of every image or annotation, in pieces that each visit a block at most once."""
    order = file_order(store, table)
    stored = sum(shard.records.size for shard in store.contents.shards)
    unpacked = stored * (4 if store.contents.compression == "zstd" else 1)
    step = min(max(_TEXT_BYTES * len(order) // (unpacked + 1), 1), 1 << 17)
    for low in range(0, len(order), step):
        rows = as_array(order[low : low + step])
        texts = [b""] * len(rows)
        for block, local, places in store.by_block(rows, table):
            if table == "annotations":
                found = block.annotation_texts(local)
            else:
                found = [block.image_text(row).tobytes() for row in local.tolist()]
            for place, text in zip(places.tolist(), found):
                texts[place] = text
            block.release()
        yield texts
