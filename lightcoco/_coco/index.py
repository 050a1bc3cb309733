"""The look-ups and orders that pycocotools keeps in dicts, read from a store."""

from __future__ import annotations

from bisect import bisect_right
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence, Tuple

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._coco.fields import annotation_values, gather
from lightcoco._coco.keys import SortedKeys, category_keys, id_keys, in_file_order
from lightcoco._records.detection import FrameworkFormat
from lightcoco._store import flags
from lightcoco._store.block import Block, Record
from lightcoco._store.cache import cached
from lightcoco._store.orders import as_array, file_order
from lightcoco._store.reader import Store

# A field of an annotation, and what its value must pass.
Test = Tuple[str, Callable[[Any], Any]]


class Index:
    """Pickles as its generation's folder. A copy maps the store on first use, as a LightCocoDataset does."""

    def __init__(self, store: Store) -> None:
        self.store, self._generation = store, str(store.folder)

    def __getstate__(self) -> dict[str, str]:
        return {"_generation": self._generation}

    def __deepcopy__(self, memo: dict[int, Any]) -> Index:
        return self

    @cached_property
    def store(self) -> Store:
        return Store.open_generation(Path(self._generation))

    @cached_property
    def by_id(self) -> SortedKeys:
        return SortedKeys(self.store, "id", id_keys)

    @cached_property
    def by_category(self) -> SortedKeys:
        return SortedKeys(self.store, "category", category_keys)

    @cached_property
    def ids_are_unique(self) -> bool:
        return self.by_id.distinct == self.store.annotations.count

    @cached_property
    def images_in_file_order(self) -> Sequence[int]:
        return file_order(self.store, "images")

    @cached_property
    def annotations_in_file_order(self) -> Sequence[int]:
        return file_order(self.store, "annotations")

    @cached_property
    def distinct_images(self) -> Sequence[int]:
        """The first image with each id, in file order."""
        if not self.store.images.flags & flags.SUPERSEDED:
            return self.images_in_file_order

        def compute() -> Iterator[np.ndarray]:
            superseded = np.concatenate([block.records["flags"] & flags.SUPERSEDED != 0 for block in self.store.scan()])
            rows = as_array(self.images_in_file_order)
            yield rows[~np.append(False, superseded)[rows]]

        return cached(self.store, "distinct-images", compute).data

    @cached_property
    def images_by_id(self) -> Sequence[int]:
        return FrameworkFormat("", None).images(self.store) if self.store.images.count else ()

    @cached_property
    def first_of_each_image(self) -> Sequence[int]:
        """The first annotation with each image id, in file order."""

        def compute() -> Iterator[np.ndarray]:
            firsts = [np.empty(0, np.int64)]
            for block in self.store.scan():
                bounds = np.append(0, block.records["annotation_end"]).astype(np.int64)
                firsts.append(block.annotations.start + bounds[:-1][bounds[:-1] < bounds[1:]])
            yield in_file_order(self.store, np.concatenate(firsts))

        return cached(self.store, "annotations-by-image-firsts", compute).data

    def find(self, image_id: object) -> tuple[Block, int] | None:
        found = self.store.find(image_id)
        if found is None:
            hash(image_id)  # a dict raises TypeError for a list
        return found

    def find_image(self, image_id: object) -> tuple[Block, int] | None:
        found = self.find(image_id)
        return None if found is None or found[0].records["flags"].data[found[1]] & flags.NO_IMAGE else found

    def image(self, image_id: object) -> Record:
        found = self.find_image(image_id)
        if found is None:
            raise KeyError(image_id)
        return found[0].image(found[1])

    def find_annotation(self, annotation_id: object) -> tuple[Block, int] | None:
        """The last annotation with an id."""
        for row in self.by_id.rows_of(annotation_id)[::-1]:
            block, row = self.store.locate_annotation(row)
            if block.annotations["flags"].data[row] & flags.ID_NOT_INT:
                # Its key is a hash, which another id may share.
                if block.annotation(row)["id"] == annotation_id:
                    return block, row
            elif not isinstance(annotation_id, str):
                return block, row
        return None

    def annotations(self, ids: list[Any]) -> list[Record]:
        loaded: list[Record] = []
        while (done := len(loaded)) < len(ids):
            found = self.find_annotation(ids[done])
            if found is None:
                raise KeyError(ids[done])
            block, row = found
            owner = bisect_right(block.records["annotation_end"].data, row)
            span = block.span(owner)
            # The usual request is for all annotations of an image, which is one parse.
            if (
                row == span.start
                and self.ids_are_unique
                and self._ids_of(block, owner) == ids[done : done + span.stop - row]
            ):
                loaded += block.annotations_of(owner)
            else:
                loaded.append(block.annotation(row))
        return loaded

    def annotation_ids_of(self, image_ids: Iterable[Any], tests: Sequence[Test] = ()) -> list[Any]:
        ids: list[Any] = []
        for image_id in image_ids:
            if found := self.find(image_id):
                block, row = found
                if tests:
                    span = block.span(row)
                    ids += annotation_values("id", block, _passing(block, np.arange(span.start, span.stop), tests))
                else:
                    ids += self._ids_of(block, row)
        return ids

    def annotation_ids(self, tests: Sequence[Test]) -> list[Any]:
        rows = [np.empty(0, np.int64)]
        for block in self.store.blocks:
            rows.append(block.annotations.start + _passing(block, np.arange(block.annotations.count), tests))
        return self.values("id", in_file_order(self.store, np.concatenate(rows)))

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        return gather(self.store, "annotations", lambda block, local: annotation_values(field, block, local), rows)

    @staticmethod
    def _ids_of(block: Block, row: int) -> list[Any]:
        if block.records["annotation_flags"].data[row] & flags.ID_NOT_INT:
            return [annotation["id"] for annotation in block.annotations_of(row)]
        return block.annotations["id"][block.span(row)].tolist()


def _passing(block: Block, rows: np.ndarray, tests: Sequence[Test]) -> np.ndarray:
    # Python makes the comparisons: numpy would round a bound to a narrow column's type.
    for field, test in tests:
        rows = rows[np.fromiter(map(test, annotation_values(field, block, rows)), bool, len(rows))]
    return rows
