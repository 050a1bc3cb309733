"""What the pickles of earlier releases name, and today's code no longer has. `__init__.py` leads here.

Most classes take the state that was saved, and turn into today's class.
"""

from __future__ import annotations

import pickle
import warnings
from collections import defaultdict
from typing import Any, Callable, NoReturn

from lightcoco import _containers
from lightcoco._base.errors import LightCocoError, StoreError
from lightcoco._containers import SharedDefaultDict, SharedDict, SharedList, Slots, Source, codec, fresh
from lightcoco._containers.mappings import index_of
from lightcoco._containers.slots import as_codes
from lightcoco._serve.coco import indexing
from lightcoco._serve.coco.fields import Fields
from lightcoco._serve.coco.index import Index
from lightcoco._serve.coco.tables import list_of

_become = vars(object)["__class__"].__set__  # a stand-in's own `__class__` is a disguise


def _lost(*_: Any) -> NoReturn:
    raise LightCocoError(
        "this list or dict is lost: an earlier lightcoco saved it as the path of a file that is gone. "
        "Replace it with the one that your code builds, or delete it from the checkpoint"
    )


class ResultFile(Source):
    """0.2 pickled a stand-in as the path of a file that went with its job. The rest of such a checkpoint is whole."""

    def __init__(self, path: Any = None, stamp: str | None = None) -> None:
        warnings.warn(
            "lightcoco: this pickle holds a list or dict that an earlier lightcoco saved as the path of a file that is "
            "gone. All else in it is whole, and only that container raises when it is used.",
            stacklevel=2,
        )

    def __getitem__(self, number: int) -> NoReturn:
        _lost()


class Span:
    """The order of a lost container, or the index of its keys."""

    def numbers(self) -> Span:
        return self

    __len__ = __getitem__ = __array__ = _lost


def _lost_list() -> SharedList:
    return SharedList.of(Slots([ResultFile()], Span()))


class Keeper(_containers.Keeper):
    """It kept each edited record as a pickle."""

    def __setstate__(self, state: Any) -> None:
        self.outside, edits, held, _ = state
        for number, pickled in edits.items():
            self._put_edit(number, pickled)
        for number, record in held.items():
            self._adopt(number, record)
        _become(self, _containers.Keeper)


class _Snapshot(fresh._Snapshot):
    def __setstate__(self, state: dict[str, Any]) -> None:
        keeper = Keeper(state["source"])
        keeper.__setstate__((state["outside"], state["edits"], {}, {}))
        self._keeper, self._pickled = keeper, set()
        _become(self, fresh._Snapshot)


# `lightcoco.COCO` was read-only up to 0.3, and pickled each of its containers as an Index.


def _table(index: Index, name: str) -> Any:
    """The same list for all containers of one pickle."""
    return vars(index).get(name) or vars(index).setdefault(name, list_of(index.store, name))


def _list_view(make: Callable[[Index], Any]) -> type:
    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        try:
            self._slots = SharedList(make(state["_index"]))._slots
        except StoreError:
            self._slots = _lost_list()._slots
        _become(self, SharedList)

    return type("View", (SharedList,), {"__slots__": (), "__setstate__": __setstate__})


def _dict_view(kind: type, make: Callable[[Any], Any], table: str) -> type:
    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        try:
            vars(self).update(vars(make(Fields.of(_table(state["_index"], table), table))))
        except StoreError:
            vars(self).update(vars(kind()))
            self.fill(_lost_list(), _lost_list(), Slots((), Span()), Slots())
        _become(self, kind)

    return type("View", (kind,), {"__setstate__": __setstate__})


ImageList = _list_view(lambda index: _table(index, "images"))
AnnotationList = _list_view(lambda index: _table(index, "annotations"))
SortedImageIds = _list_view(lambda index: sorted({image["id"]: None for image in _table(index, "images")}))
Images = _dict_view(SharedDict, indexing.by_id, "images")
Annotations = _dict_view(SharedDict, indexing.by_id, "annotations")
AnnotationsByImage = _dict_view(SharedDefaultDict, indexing.by_image, "annotations")
ImagesByCategory = _dict_view(SharedDefaultDict, indexing.by_category, "annotations")


class Unparsed:
    """A large top-level value, as its store and key."""


class Document(dict):
    """`COCO.dataset`. It stays of this class until it is copied or saved again."""

    def __setitem__(self, key: str, value: Any) -> None:
        try:
            value = vars(value)["store"].member(vars(value)["key"]) if type(value) is Unparsed else value
        except StoreError:
            value = _lost_list()
        super().__setitem__(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


# Under `lightcoco run`, 0.2 pickled a served COCO object as these.


class _Link(int):
    pass


class Records(Source):
    """The annotations in file order, then the images, then each image's list of annotations, which links to those."""

    def __init__(self, index: Index, edits: dict[int, bytes]) -> None:
        self._index, self._edits = index, edits
        self._records = fresh.FreshList(_table(index, "annotations") + _table(index, "images"))
        self._groups = list(_places_by(index, "image_id").values())
        self.first_linked = len(self._records)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (self._index, self._edits)

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self._edits[number]) if number in self._edits else self._records[number]

    def pickled(self, number: int) -> Any:
        if number in self._edits or number < self.first_linked:
            return self._edits.get(number)
        links = list(map(_Link, self._groups[number - self.first_linked]))
        return codec.dump_each([links], link=lambda part: int(part) if type(part) is _Link else None)[0]


def _values(index: Index, field: str, table: str = "annotations") -> list[Any]:
    return [record[field] for record in _table(index, table)]


def _places_by(index: Index, field: str) -> dict[Any, list[int]]:
    places = defaultdict(list)
    for place, value in enumerate(_values(index, field)):
        places[value].append(place)
    return places


# These were classes, which a pickle calls with the index. So a function that gives the finished list will do.


def ImageIds(index: Index) -> list[Any]:
    return _values(index, "id", "images")


def AnnotationIds(index: Index) -> list[Any]:
    return _values(index, "id")


def AnnotatedImageIds(index: Index) -> list[Any]:
    return list(_places_by(index, "image_id"))


def CategoryIds(index: Index) -> list[Any]:
    return list(_places_by(index, "category_id"))


def ImageIdsByCategory(index: Index) -> Any:
    ids = _values(index, "image_id")
    return fresh._Pickles([[ids[place] for place in places] for places in _places_by(index, "category_id").values()])


def _indexed(kind: type) -> type:
    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.fill(self._keys, self._values, *(Slots((), as_codes(each)) for each in index_of(self._keys)))
        _become(self, kind)

    return type("Indexed", (kind,), {"__setstate__": __setstate__})


_Indexed, _IndexedDefault = _indexed(SharedDict), _indexed(SharedDefaultDict)
