"""Choosing images by their size and categories, from the index."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from lightcoco._serve.coco.index import Index
from lightcoco._store.block import Block
from lightcoco._store.ids import identity
from lightcoco._store.orders import filtered, view_name


class ImageFilter(NamedTuple):
    categories: tuple[Any, ...] | None  # an image needs an annotation of one of them
    min_size: float

    def rows(self, index: Index) -> Sequence[int]:
        """Those of the distinct images that pass, in file order."""
        name = f"images-{view_name(self)}"
        return filtered(index.store, name, lambda: index.distinct_images, self._passes)

    def _passes(self, block: Block) -> np.ndarray:
        records = block.records
        sizes = np.minimum(records["width"], records["height"]).astype(np.float64)
        passes = sizes >= self.min_size
        for row in np.flatnonzero((sizes < 0) & block.is_live()).tolist():
            image = block.image(row)
            passes[row] = min(image["width"], image["height"]) >= self.min_size
        if self.categories is not None:
            wanted = np.array([pair[0] for pair in map(identity, self.categories) if pair], np.int64)
            passes &= block.sums(np.isin(block.category_keys(), wanted)) > 0
        return passes[block.holders()]
