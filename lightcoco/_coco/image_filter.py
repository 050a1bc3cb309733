"""Choosing images by their size and categories, from the index."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np
import xxhash

from lightcoco._coco.index import Index
from lightcoco._coco.keys import category_keys
from lightcoco._records.formats import holder
from lightcoco._store import flags
from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.ids import identity
from lightcoco._store.orders import as_array


class ImageFilter(NamedTuple):
    categories: tuple[Any, ...] | None  # an image needs an annotation of one of them
    min_size: float

    def rows(self, index: Index) -> Sequence[int]:
        """Those of the distinct images that pass, in file order."""

        def compute() -> Iterator[np.ndarray]:
            passes = np.concatenate([np.empty(0, bool), *map(self._passes, index.store.scan())])
            rows = as_array(index.distinct_images)
            yield rows[passes[rows]]

        return cached(index.store, f"images-{xxhash.xxh3_64_hexdigest(ascii(self).encode())}", compute).data

    def _passes(self, block: Block) -> np.ndarray:
        records = block.records
        sizes = np.minimum(records["width"], records["height"]).astype(np.float64)
        passes = sizes >= self.min_size
        for row in np.flatnonzero((sizes < 0) & (records["flags"] & (flags.NO_IMAGE | flags.SUPERSEDED) == 0)).tolist():
            image = block.image(row)
            passes[row] = min(image["width"], image["height"]) >= self.min_size
        if self.categories is not None:
            wanted = np.array([pair[0] for pair in map(identity, self.categories) if pair], np.int64)
            passes &= block.sums(np.isin(category_keys(block), wanted)) > 0
        for row in np.flatnonzero(records["flags"] & flags.SUPERSEDED).tolist():
            passes[row] = passes[holder(block, row)]
        return passes
