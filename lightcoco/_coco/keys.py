"""The keys of `imgs`, `anns`, `imgToAnns` and `catToImgs`, in the order that pycocotools' dicts have them.

Both kinds of COCO object take their keys from here: the read-only one of views.py, and that of editable.py.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, Iterator, Sequence

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._coco.index import Index, positions_of
from lightcoco._containers.graph import Opaque
from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.orders import as_array


class IndexReader(Opaque):
    """Pickles as the index, and never changes."""

    def __init__(self, index: Index) -> None:
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


class DictKeys(IndexReader):
    """The keys of one dict, as a sequence."""

    def rows(self) -> Sequence[int]:
        """For each key, the row of the record in which it first occurs."""
        raise NotImplementedError

    def _read_block(self, block: Block, rows: np.ndarray) -> list[Any]:
        raise NotImplementedError

    def __contains__(self, key: object) -> bool:
        raise NotImplementedError

    def position_of(self, key: Any) -> int | None:
        """The key's index in this sequence. Only for a file whose image and annotation ids do not repeat."""
        raise NotImplementedError

    def read(self, rows: np.ndarray) -> list[Any]:
        return self.index.store.gather("annotations", self._read_block, rows)

    def __len__(self) -> int:
        return len(self.rows())

    def __getitem__(self, position: int) -> Any:
        block, row = self.index.store.locate_annotation(self.rows()[position])
        return self._read_block(block, np.array([row]))[0]


class ImageIds(DictKeys):
    """The keys of `imgs`."""

    def rows(self) -> Sequence[int]:
        return self.index.distinct_images

    def read(self, rows: np.ndarray) -> list[Any]:
        return self.index.store.gather("images", Block.image_ids, rows)

    def __getitem__(self, position: int) -> Any:
        return Block.image_id(*self.index.store.locate(self.rows()[position]))

    def __contains__(self, key: object) -> bool:
        return self.index.find_image(key) is not None

    def position_of(self, key: Any) -> int | None:
        found = self.index.find_image(key)
        return None if found is None else int(found[0].records["position"][found[1]])


class AnnotationIds(DictKeys):
    """The keys of `anns`."""

    def rows(self) -> Sequence[int]:
        return self.index.by_id.first_rows

    def _read_block(self, block: Block, rows: np.ndarray) -> list[Any]:
        return block.values("id", rows)

    def __len__(self) -> int:
        return self.index.by_id.distinct

    def __contains__(self, key: object) -> bool:
        return self.index.find_annotation(key) is not None

    def position_of(self, key: Any) -> int | None:
        if (position := self.index.recent_positions.get(key)) is not None:
            return position
        if (found := self.index.find_annotation(key)) is None:
            return None
        block, row = found
        # After an image's first annotation, its others are usually asked for.
        if row == block.span(owner := block.owner(row)).start:
            self.index.remember_positions(block, owner)
        return int(block.annotations["position"][row])


class AnnotatedImageIds(DictKeys):
    """The keys of `imgToAnns`."""

    _last_found: tuple[int | None, int] = (None, 0)  # key and position: `getAnnIds` looks each image up twice

    def rows(self) -> Sequence[int]:
        return self.index.first_of_each_image

    def _read_block(self, block: Block, rows: np.ndarray) -> list[Any]:
        return block.values("image_id", rows)

    def __contains__(self, key: object) -> bool:
        return self._first_position(key) is not None

    def position_of(self, key: Any) -> int | None:
        last_key, position = self._last_found
        if type(key) is int and key == last_key:
            return position
        if (first := self._first_position(key)) is None:
            return None
        position = bisect_left(self._first_positions, first)
        if type(key) is int:
            self._last_found = key, position
        return position

    def _first_position(self, image_id: object) -> int | None:
        """Where in the file the image's first annotation is."""
        found = self.index.find(image_id)
        if found is None or (span := found[0].span(found[1])).start == span.stop:
            return None
        return found[0].annotations["position"].data[span.start]

    @cached_property
    def _first_positions(self) -> Sequence[int]:
        store = self.index.store

        def compute() -> Iterator[np.ndarray]:
            yield positions_of(store, as_array(self.rows()))

        return cached(store, "annotations-by-image-first-positions", compute).data


class CategoryIds(DictKeys):
    """The keys of `catToImgs`."""

    def rows(self) -> Sequence[int]:
        return self.index.by_category.first_rows

    def _read_block(self, block: Block, rows: np.ndarray) -> list[Any]:
        # The column would give 1 where the file says 1.0.
        return [annotation["category_id"] for annotation in block.annotations_at(rows)]

    def __contains__(self, key: object) -> bool:
        return len(self.index.by_category.rows_of(key)) > 0

    def position_of(self, key: Any) -> int | None:
        return self._positions.get(key)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.read(as_array(self.rows())))}
