"""Filling pycocotools' own COCO object from a store, for `lightcoco run`.

The object keeps its class and its methods, so each query answers as it does in pycocotools. Its lists and dicts are the
stand-ins of `_containers`, which keep edits. That makes a query slower than one of `lightcoco.COCO`.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from types import ModuleType
from typing import Any, Callable, Mapping

from lightcoco._base.fingerprint import is_unpatched
from lightcoco._base.forking import share_heap_with_forks
from lightcoco._coco.index import Index
from lightcoco._coco.keys import AnnotatedImageIds, AnnotationIds, CategoryIds, DictKeys, ImageIds, IndexReader
from lightcoco._coco.refusals import require_ids, require_object
from lightcoco._containers import Keeper, SharedDefaultDict, SharedDict, SharedList, Slots, Source, codec
from lightcoco._containers.graph import Opaque
from lightcoco._store.block import Block
from lightcoco._store.reader import Store


def fill(coco: Any, store: Store, library: ModuleType) -> str | None:
    """What `COCO.__init__` does with a file. Raises a LightCocoError, with `coco` unchanged, if it cannot.

    Returns None, or the reason why the records had to be loaded into memory. `library` is `pycocotools.coco`.
    """
    require_object(store)
    dataset: dict[str, Any] = {key: None if key in store.tables else store.member(key) for key in store.member_keys}
    require_ids(store, dataset)
    index = Index(store)
    source = Records(index)
    keeper = Keeper(source)  # one for all containers, so that an edit shows through each

    def part(numbers: range) -> Any:
        return SharedList.of(Slots([keeper], numbers))

    if reason := _needs_real_records(coco, index, library):
        dataset.update({table: [source[number] for number in getattr(source, table)] for table in store.tables})
        coco.dataset = dataset
        coco.createIndex()
        return reason
    share_heap_with_forks()
    dataset.update({table: part(getattr(source, table)) for table in store.tables})
    coco.dataset = dataset
    coco.cats = {category["id"]: category for category in dataset.get("categories", ())}
    coco.imgs = _filled(_Indexed(), ImageIds(index), part(source.images))
    coco.anns = _filled(_Indexed(), AnnotationIds(index), part(source.annotations))
    coco.imgToAnns = _filled(_IndexedDefault(list), AnnotatedImageIds(index), part(source.groups))
    coco.catToImgs = defaultdict(list)
    if "categories" in dataset:
        coco.catToImgs = _filled(_IndexedDefault(list), CategoryIds(index), _ListedOnce(index))
    return None


def _needs_real_records(coco: Any, index: Index, library: ModuleType) -> str | None:
    if type(coco).createIndex is not library.COCO.createIndex or not is_unpatched(library.COCO, library, "createIndex"):
        return "its class has a createIndex of its own"
    if not index.ids_are_unique or len(index.distinct_images) != index.store.images.count:
        return "the file repeats ids"
    return None


def _filled(mapping: SharedDict, keys: DictKeys, values: Any) -> SharedDict:
    mapping.fill(keys, values, Slots(), Slots())
    return mapping


class _Indexed(SharedDict):
    """Looks the file's keys up in the store's index, where a SharedDict would hold a table of their hashes."""

    def _find(self, key: Any) -> int | None:
        if type(self._keys) is SharedList:  # `clear` or `popitem` has dropped the file's keys
            return None
        position = self._keys.position_of(key)
        return None if position in self._removed else position


class _IndexedDefault(_Indexed, SharedDefaultDict):
    pass


class _Link:
    def __init__(self, number: int) -> None:
        self.number = number


class Records(IndexReader, Source):
    """All that the Keeper reads, numbered in file order: the annotations, then the images, then the groups.

    A group is a value of `imgToAnns`. It links to its annotations by number, so they are the objects that `anns` gives.
    """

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
        index = self.index
        if number < self.images.start:
            return Block.annotation(*index.store.locate_annotation(index.annotations_in_file_order[number]))
        return Block.image(*index.store.locate(index.images_in_file_order[number - self.images.start]))

    def pickled(self, number: int) -> Any:
        if number < self.first_linked:
            return super().pickled(number)
        if data := self.edits.get(number):
            return data
        links = list(map(_Link, self.index.remember_positions(*self._group(number))))
        return codec.dump_each([links], link=lambda part: part.number if type(part) is _Link else None)[0]

    def linked(self, number: int, resolve: Callable[..., Any]) -> Any:
        if self.edits:
            return super().linked(number, resolve)
        block, owner = self._group(number)
        return list(map(resolve, self.index.remember_positions(block, owner), block.annotations_of(owner)))

    def _group(self, number: int) -> tuple[Block, int]:
        block, first = self.index.store.locate_annotation(self.index.first_of_each_image[number - self.first_linked])
        return block, block.owner(first)


class ImageIdsByCategory(IndexReader):
    """The values of `catToImgs`, each read afresh."""

    def __getitem__(self, position: int) -> list[Any]:
        return self.index.image_ids_with(CategoryIds(self.index)[position])


class _ListedOnce(Opaque):
    """Keeps each value of `catToImgs` once it has been read, since making one takes as long as the list is."""

    def __init__(self, index: Index) -> None:
        self._source = ImageIdsByCategory(index)
        self._lists: dict[int, list[Any]] = {}

    def __getitem__(self, position: int) -> list[Any]:
        if position not in self._lists:
            self._lists[position] = self._source[position]
        return self._lists[position]
