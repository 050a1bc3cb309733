"""What the pickles of earlier releases name, and today's code no longer has. `__init__.py` leads here.

Most classes take the state that was saved, and turn into today's class.
"""

from __future__ import annotations

import os
import pickle
import warnings
from collections import defaultdict
from copy import deepcopy
from functools import partial
from typing import Any, Callable, NoReturn

from lightcoco import _containers
from lightcoco._base.errors import LightCocoError, StoreError
from lightcoco._containers import SharedDefaultDict, SharedDict, SharedList, Slots, Source, codec, fresh
from lightcoco._serve import mmdet
from lightcoco._serve.coco import indexing
from lightcoco._serve.coco.fields import Fields
from lightcoco._serve.coco.tables import list_of
from lightcoco._serve.records import text
from lightcoco._store.reader import Store


def _turning_into(kind: type, restore: Callable[[Any, Any], Any]) -> Any:
    """A class whose objects are given to `restore` with their saved state, and are of today's `kind` from then on."""

    def __setstate__(self: Any, state: Any) -> None:
        restore(self, state)
        vars(object)["__class__"].__set__(self, kind)  # a stand-in's own `__class__` is a disguise

    return type(kind.__name__, (kind,), {"__slots__": (), "__setstate__": __setstate__})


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


def _restore_keeper(keeper: Any, state: Any) -> None:
    """It kept each edited record as a pickle."""
    keeper.outside, edits, held, _ = state
    for number, pickled in edits.items():
        keeper._put_edit(number, pickled)
    for number, record in held.items():
        keeper._adopt(number, record)


def _restore_snapshot(snapshot: Any, state: dict[str, Any]) -> None:
    snapshot._keeper, snapshot._pickled = _containers.Keeper(state["source"]), set()
    _restore_keeper(snapshot._keeper, (state["outside"], state["edits"], {}, {}))


Keeper = _turning_into(_containers.Keeper, _restore_keeper)
_Snapshot = _turning_into(fresh._Snapshot, _restore_snapshot)
FreshList = _turning_into(fresh.FreshList, lambda self, state: vars(self).update(state, _saved_as=list))
TextFormat = _turning_into(text.TextFormat, lambda self, state: vars(self).update(state, is_named=True))


# Up to 0.3, `lightcoco.COCO` and mmdet's list were read-only, and pickled each container as an Index.


class Index:
    def __getstate__(self) -> dict[str, Store]:
        return {"store": self.store}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.store: Store = state.get("store") or Store.open_later(state["_generation"])
        self._tables: dict[str, Any] = {}

    def table(self, name: str) -> Any:
        """The same list for all containers of one pickle."""
        return self._tables.get(name) or self._tables.setdefault(name, list_of(self.store, name))

    def indexed(self, make: Callable[[Any], Any], table: str) -> Any:
        return make(Fields.of(self.table(table), table))


def _list_view(make: Callable[..., Any]) -> Any:
    def restore(view: Any, state: dict[str, Any]) -> None:
        try:
            view._slots = SharedList(make(**state))._slots
        except StoreError:
            view._slots = _lost_list()._slots

    return _turning_into(SharedList, restore)


def _dict_view(kind: type, make: Callable[[Any], Any], table: str) -> Any:
    def restore(view: Any, state: dict[str, Any]) -> None:
        try:
            made = state["_index"].indexed(make, table)
        except StoreError:
            made = kind().fill(_lost_list(), _lost_list(), Slots((), Span()), Slots())
        vars(view).update(vars(made))

    return _turning_into(kind, restore)


def _data_list(_index: Index, _dataset: Any, _wanted: Any, _places: Any) -> Any:
    """`_dataset` may have no attributes yet. It made its `cat_img_map` on first use."""
    vars(_dataset).setdefault("cat_img_map", _index.indexed(indexing.by_category, "annotations"))
    records = SharedList.over(mmdet.DataList(partial(_parse_with_proposals, _dataset), _index.store, _wanted))
    return records if _places is None else records.take(_places)


def _parse_with_proposals(dataset: Any, raw: Any) -> Any:
    record = dataset.parse_data_info(raw)
    if proposals := vars(dataset).get("_proposals"):
        folder, name = os.path.split(record["img_path"])
        record["proposals"] = deepcopy(proposals[os.path.join(os.path.basename(folder), name)])
    return record


DataList = _DataList = _list_view(_data_list)
ImageList = _list_view(lambda _index: _index.table("images"))
AnnotationList = _list_view(lambda _index: _index.table("annotations"))
SortedImageIds = _list_view(lambda _index: _index.indexed(indexing.by_id, "images").sorted_keys())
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
        self._records = fresh.FreshList(index.table("annotations") + index.table("images"))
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
    return [record[field] for record in index.table(table)]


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


def _restore_dict(mapping: Any, state: dict[str, Any]) -> None:
    vars(mapping).update(state)
    mapping.fill(mapping._keys, mapping._values)


_Indexed = _turning_into(SharedDict, _restore_dict)
_IndexedDefault = _turning_into(SharedDefaultDict, _restore_dict)
