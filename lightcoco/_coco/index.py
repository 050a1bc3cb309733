"""The look-ups and orders that pycocotools keeps in dicts, read from a store."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence, Tuple

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._store import traits, views
from lightcoco._store.block import Block, Record
from lightcoco._store.cache import cached
from lightcoco._store.ids import identity
from lightcoco._store.orders import as_array, file_order
from lightcoco._store.reader import Store

# A field of an annotation, and what its value must pass.
Test = Tuple[str, Callable[[Any], Any]]

_ROWS_AT_ONCE = 1 << 16


class Index:
    """Finds images and annotations by id, and lists them in pycocotools' orders. It pickles as its store."""

    # `getAnnIds` for one image is usually followed by `loadAnns` of its result, so the last result is remembered: the
    # ids, the image's block and row, and the annotations' rows (None if no filter left any out).
    _listed: tuple[list[Any] | None, Any, int, list[int] | None] = (None, None, 0, None)
    # For the same reason, the positions of the annotations of the image that was read last, by their ids.
    recent_positions: Mapping[Any, int] = {}

    def __init__(self, store: Store) -> None:
        self.store = store

    def __getstate__(self) -> dict[str, Store]:
        return {"store": self.store}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.store = state.get("store") or Store.open_later(state["_generation"])  # as lightcoco 0.1 pickled it

    def __deepcopy__(self, memo: dict[int, Any]) -> Index:
        return self

    @cached_property
    def by_id(self) -> SortedKeys:
        return SortedKeys(self.store, "id", id_keys)

    @cached_property
    def by_category(self) -> SortedKeys:
        return SortedKeys(self.store, "category", Block.category_keys)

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
        return views.distinct_images(self.store)

    def image_ids(self) -> list[Any]:
        """The distinct ids, in file order."""
        ids = self._integer_image_ids
        return self._gather_image_ids() if ids is None else ids.tolist()

    @cached_property
    def _integer_image_ids(self) -> np.ndarray | None:
        if self.store.tally_of(traits.IMAGE_WITH_ODD_ID):
            return None
        return cached(self.store, "image-ids", lambda: [np.array(self._gather_image_ids(), np.int64)])

    def _gather_image_ids(self) -> list[Any]:
        return self.store.gather("images", Block.image_ids, as_array(self.distinct_images).astype(np.int64))

    @cached_property
    def images_by_id(self) -> Sequence[int]:
        return views.images_by_id(self.store) if self.store.images.count else ()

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

    def remember_positions(self, block: Block, owner: int) -> list[int]:
        """The positions in the file of one image's annotations. They become the `recent_positions`."""
        positions = block.annotations["position"].data[block.span(owner)].tolist()
        self.recent_positions = dict(zip(block.annotation_ids(owner), positions))
        return positions

    def find(self, image_id: object) -> tuple[Block, int] | None:
        found = self.store.find(image_id)
        if found is None:
            hash(image_id)  # a dict raises TypeError for a list
        return found

    def find_image(self, image_id: object) -> tuple[Block, int] | None:
        found = self.find(image_id)
        return None if found is None or not found[0].has_image(found[1]) else found

    def image(self, image_id: object) -> Record:
        found = self.find_image(image_id)
        if found is None:
            raise KeyError(image_id)
        return found[0].image(found[1])

    def find_annotation(self, annotation_id: object) -> tuple[Block, int] | None:
        """The last annotation with an id."""
        for row in self.by_id.rows_of(annotation_id)[::-1]:
            block, row = self.store.locate_annotation(row)
            if not block.has_integer_id("annotations", row):
                # Its key is a hash, which another id may share.
                if block.annotation(row)["id"] == annotation_id:
                    return block, row
            elif not isinstance(annotation_id, str):
                return block, row
        return None

    def annotations(self, ids: list[Any]) -> list[Record]:
        listed, block, owner, rows = self._listed
        if ids == listed and self.ids_are_unique:
            return block.annotations_of(owner) if rows is None else block.some_of(owner, rows)
        loaded: list[Any] = []
        scattered: dict[Block, list[tuple[int, int]]] = {}  # rows, with their places in `loaded`
        while (done := len(loaded)) < len(ids):
            found = self.find_annotation(ids[done])
            if found is None:
                raise KeyError(ids[done])
            block, row = found
            if len(ids) == 1:
                return [block.annotation(row)]
            owner = block.owner(row)
            span = block.span(owner)
            # All annotations of an image take one look-up.
            if (
                row == span.start
                and self.ids_are_unique
                and block.annotation_ids(owner) == ids[done : done + span.stop - row]
            ):
                loaded += block.annotations_of(owner)
            else:
                scattered.setdefault(block, []).append((row, done))
                loaded.append(None)
        for block, pairs in scattered.items():
            ascending, places = zip(*sorted(pairs))  # so that a compressed image is unpacked once
            for place, annotation in zip(places, block.annotations_at(np.array(ascending))):
                loaded[place] = annotation
        return loaded

    def annotation_ids_of(self, image_ids: Iterable[Any], tests: Sequence[Test] = ()) -> list[Any]:
        return [id for image_id in image_ids for id in self.annotation_ids_of_image(image_id, tests)]

    def annotation_ids_of_image(self, image_id: object, tests: Sequence[Test]) -> list[Any]:
        found = self.store.find(image_id)
        if found is None:
            hash(image_id)  # a dict raises TypeError for a list
            return []
        block, owner = found
        ids, rows = block.annotation_ids(owner), None
        if tests and len(passing := _passing_of(block, owner, tests)) < len(ids):
            start = block.span(owner).start
            ids, rows = [ids[row - start] for row in passing], passing
        self._listed = ids, block, owner, rows
        return ids.copy()

    def annotation_ids(self, tests: Sequence[Test]) -> list[Any]:
        rows = [np.empty(0, np.int64)]
        for block in self.store.blocks:
            rows.append(block.annotations.start + _passing(block, np.arange(block.annotations.count), tests))
        return self.values("id", in_file_order(self.store, np.concatenate(rows)))

    def image_ids_with(self, category_id: object) -> list[Any]:
        """The `image_id` of each annotation of a category, in file order."""
        return self.values("image_id", np.asarray(self.by_category.rows_of(category_id), np.int64))

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        return self.store.gather("annotations", lambda block, local: block.values(field, local), rows)


def _passing(block: Block, rows: np.ndarray, tests: Sequence[Test]) -> np.ndarray:
    # Python makes the comparisons: numpy would round a bound to a narrow column's type.
    for field, test in tests:
        rows = rows[np.fromiter(map(test, block.values(field, rows)), bool, len(rows))]
    return rows


def _passing_of(block: Block, owner: int, tests: Sequence[Test]) -> list[int]:
    """As `_passing`, for one image: with so few rows, lists are faster than arrays."""
    span = block.span(owner)
    rows: Any = range(span.start, span.stop)
    for field, test in tests:
        values = block.exact_values(field, owner)
        if values is None:
            return _passing(block, np.arange(span.start, span.stop), tests).tolist()
        rows = [row for row in rows if test(values[row - span.start])]
    return rows


def id_keys(block: Block) -> np.ndarray:
    return block.id_keys("annotations")[0]


class SortedKeys:
    """The rows of all annotations, sorted by a key and then in file order. This mapped array replaces a dict of ids."""

    def __init__(self, store: Store, name: str, keys_of: Callable[[Block], np.ndarray]) -> None:
        self._store, self._name = store, f"annotations-by-{name}"
        values, count = cached(store, self._name, lambda: _sort(store, keys_of)), store.annotations.count
        self._keys, self._rows = values[:count].data, values[count:-1].data
        self.distinct = int(values[-1])

    def rows_of(self, value: object) -> Sequence[int]:
        pair = identity(value)
        if pair is None:
            hash(value)  # a dict raises TypeError for a list
            return ()
        keys, key = self._keys, pair[0]
        low = bisect_left(keys, key)
        # Most keys occur once, which saves the second search.
        limit = len(keys) if low + 1 < len(keys) and keys[low + 1] == key else min(low + 1, len(keys))
        return self._rows[low : bisect_right(keys, key, low, limit)]

    @cached_property
    def first_rows(self) -> Sequence[int]:
        """The first annotation with each key, in file order: the order of a dict that was filled from the file."""
        if self.distinct == len(self._keys):
            return file_order(self._store, "annotations")

        def compute() -> Iterator[np.ndarray]:
            keys = np.asarray(self._keys)
            yield in_file_order(self._store, np.asarray(self._rows)[np.append(True, keys[1:] != keys[:-1])])

        return cached(self._store, f"{self._name}-firsts", compute).data


def in_file_order(store: Store, rows: np.ndarray) -> np.ndarray:
    """Annotation rows, sorted by their position."""
    return rows[np.argsort(positions_of(store, rows))]


def positions_of(store: Store, rows: np.ndarray) -> np.ndarray:
    """Where in the file the annotations in these rows are."""
    positions = np.empty(len(rows), np.int64)
    for block, local, places in store.by_block(rows, "annotations"):
        positions[places] = block.annotations["position"][local]
    return positions


def _sort(store: Store, keys_of: Callable[[Block], np.ndarray]) -> Iterator[np.ndarray]:
    """The keys, then their rows, then the number of distinct keys."""
    keys = np.empty(store.annotations.count, np.int64)
    for block in store.scan():
        keys[block.annotations["position"]] = keys_of(block)
    positions = np.argsort(keys, kind="stable")
    keys.sort()
    distinct = len(keys) - np.count_nonzero(keys[1:] == keys[:-1])
    yield keys
    del keys
    rows = as_array(file_order(store, "annotations"))
    for low in range(0, len(positions), _ROWS_AT_ONCE):
        yield rows[positions[low : low + _ROWS_AT_ONCE]]
    yield np.array([distinct])
