"""A store's records and ids, in the orders of pycocotools' containers. The file's ids must not repeat."""

from __future__ import annotations

import pickle
from bisect import bisect_left
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._coco import views
from lightcoco._coco.index import Index
from lightcoco._containers import codec
from lightcoco._containers.graph import Opaque
from lightcoco._containers.keeper import Source
from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.orders import as_array


class _OfIndex(Opaque):
    """Pickles as the index, and never changes."""

    __slots__ = ("index",)  # `share` would look through a __dict__ for lists to map, and find the store's blocks

    def __init__(self, index: Index) -> None:
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self

    def _image(self, position: int) -> tuple[Block, int]:
        return self.index.store.locate(self.index.images_in_file_order[position])

    def _annotation(self, position: int) -> tuple[Block, int]:
        return self.index.store.locate_annotation(self.index.annotations_in_file_order[position])


class _Link:
    def __init__(self, number: int) -> None:
        self.number = number


class Records(_OfIndex, Source):
    """Numbers the annotations, then the images, then each image's list of annotations, which links to the first."""

    def __init__(self, index: Index, edits: Mapping[int, bytes] | None = None) -> None:
        """Pickles from lightcoco 0.2 may have `edits`, which take the place of the store's records."""
        super().__init__(index)
        self.edits = {} if edits is None else edits
        self.annotations = range(index.store.annotations.count)
        self.images = range(self.annotations.stop, self.annotations.stop + index.store.images.count)
        self.first_linked = self.images.stop
        self.groups = range(self.images.stop, self.images.stop + len(index.first_of_each_image))

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (self.index, self.edits)

    def __getitem__(self, number: int) -> Any:
        if data := self.edits.get(number):
            return pickle.loads(data)
        if number < self.images.start:
            return Block.annotation(*self._annotation(number))
        return Block.image(*self._image(number - self.images.start))

    def pickled(self, number: int) -> Any:
        if number < self.first_linked:
            return super().pickled(number)
        if data := self.edits.get(number):
            return data
        block, owner = self._group(number)
        links = list(map(_Link, _positions(block, owner)))
        return codec.dump_each([links], link=lambda part: part.number if type(part) is _Link else None)[0]

    def linked(self, number: int, resolve: Callable[..., Any]) -> Any:
        if self.edits:
            return super().linked(number, resolve)
        block, owner = self._group(number)
        return list(map(resolve, _positions(block, owner), block.annotations_of(owner)))

    def _group(self, number: int) -> tuple[Block, int]:
        block, first = self.index.store.locate_annotation(self.index.first_of_each_image[number - self.first_linked])
        return block, block.owner(first)


def _positions(block: Block, owner: int) -> list[int]:
    """In the file, of one image's annotations."""
    return block.annotations["position"][block.span(owner)].tolist()


class ImageIds(_OfIndex):
    def __len__(self) -> int:
        return self.index.store.images.count

    def __getitem__(self, position: int) -> Any:
        return Block.image_id(*self._image(position))

    def position_of(self, key: Any) -> int | None:
        found = self.index.find_image(key)
        return None if found is None else int(found[0].records["position"][found[1]])


class AnnotationIds(_OfIndex):
    _nearby: Mapping[Any, int] = {}  # by id. After an image's first annotation, its others are usually asked for

    def __len__(self) -> int:
        return self.index.store.annotations.count

    def __getitem__(self, position: int) -> Any:
        block, row = self._annotation(position)
        return block.values("id", np.array([row]))[0]

    def position_of(self, key: Any) -> int | None:
        if (position := self._nearby.get(key)) is not None:
            return position
        if (found := self.index.find_annotation(key)) is None:
            return None
        block, row = found
        if row == block.span(owner := block.owner(row)).start:
            self._nearby = dict(zip(block.annotation_ids(owner), _positions(block, owner)))
        return int(block.annotations["position"][row])


class AnnotatedImageIds(_OfIndex):
    """In the order of each image's first annotation."""

    @cached_property
    def _firsts(self) -> Sequence[int]:
        store = self.index.store

        def positions() -> Iterator[np.ndarray]:
            rows = as_array(self.index.first_of_each_image)
            found = store.gather("annotations", lambda block, at: block.annotations["position"][at].tolist(), rows)
            yield np.array(found, np.int64)

        return cached(store, "annotations-by-image-first-positions", positions).data

    def __len__(self) -> int:
        return len(self.index.first_of_each_image)

    def __getitem__(self, position: int) -> Any:
        block, row = self.index.store.locate_annotation(self.index.first_of_each_image[position])
        return block.values("image_id", np.array([row]))[0]

    def position_of(self, key: Any) -> int | None:
        found = self.index.find(key)
        if found is None or (span := found[0].span(found[1])).start == span.stop:
            return None
        return bisect_left(self._firsts, int(found[0].annotations["position"][span.start]))


class CategoryIds(_OfIndex):
    """Those that annotations have, in the order of each one's first."""

    @cached_property
    def _ids(self) -> list[Any]:
        return list(views.ImagesByCategory(self.index))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self._ids)}

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, position: int) -> Any:
        return self._ids[position]

    def position_of(self, key: Any) -> int | None:
        return self._positions.get(key)


class ImageIdsByCategory(CategoryIds):
    def __getitem__(self, position: int) -> list[Any]:
        return list(views.ImagesByCategory(self.index)[self._ids[position]])


class ListedOnce(Opaque):
    """The values of `catToImgs`. Each is made when it is first read, and stays, so a read does not cost its length."""

    def __init__(self, index: Index) -> None:
        self._source = ImageIdsByCategory(index)
        self._lists: dict[int, list[Any]] = {}

    def __getitem__(self, position: int) -> list[Any]:
        if position not in self._lists:
            self._lists[position] = self._source[position]
        return self._lists[position]
