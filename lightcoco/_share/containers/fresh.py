"""A snapshot of a list whose reads are fresh copies, as those of a list of pickles are."""

from __future__ import annotations

import pickle
from copy import deepcopy
from typing import Any, Iterator

from lightcoco._share.containers import codec
from lightcoco._share.containers.graph import Opaque
from lightcoco._share.containers.keeper import Keeper
from lightcoco._share.containers.slots import MASK, SHIFT, Slots
from lightcoco._share.containers.source import Source


class _Snapshot:
    """A keeper's records as they are now."""

    def __init__(self, keeper: Keeper) -> None:
        self.source, self.edits = keeper.source, keeper.changes()
        self.outside = dict(keeper.outside)

    def __getitem__(self, number: int) -> Any:
        if number < self.source.first_linked and number not in self.edits:
            return self.source[number]
        loaded: dict[Any, Any] = {}
        record = self._load(number, loaded)
        # Copying the record, and not what it links to, copies only its own rows of a large array.
        return record if all(type(link) is int for link in loaded) else deepcopy(record)

    def _load(self, link: Any, loaded: dict[Any, Any]) -> Any:
        if link not in loaded:
            if type(link) is int:
                data = self.edits.get(link) or self.source.pickled(link)
                loaded[link] = codec.load_linked(data, lambda inner: self._load(inner, loaded))
            else:
                loaded[link] = self.outside[link]
        return loaded[link]


class _Pickles:
    def __init__(self, items: list[Any]) -> None:
        self.pickles = codec.dump_each(items)

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self.pickles[number])


def _frozen(shelf: Any) -> Any:
    if type(shelf) is list:
        return _Pickles(shelf)
    if type(shelf) is not Keeper:
        return shelf
    snapshot = _Snapshot(shelf)
    is_plain = not snapshot.edits and shelf.source.first_linked == Source.first_linked
    return shelf.source if is_plain else snapshot


class FreshList(Opaque):
    def __init__(self, slots: Slots) -> None:
        shelves, codes = slots.__getstate__()
        self._slots = Slots(map(_frozen, shelves), codes)

    def __len__(self) -> int:
        return len(self._slots.codes)

    def __getitem__(self, index: Any) -> Any:
        slots = self._slots
        if type(index) is slice:
            return [self[each] for each in range(len(self))[index]]
        code = slots.codes[index]
        return slots.shelves[code >> SHIFT][code & MASK]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
