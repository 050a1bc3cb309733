"""A snapshot of a stand-in whose reads are fresh copies, as those of a list of pickles are."""

from __future__ import annotations

import pickle
from copy import deepcopy
from typing import Any, Callable, Iterator

from lightcoco._containers import codec, graph
from lightcoco._containers.keeper import LOCK, Keeper, Source
from lightcoco._containers.sequences import SharedSequence
from lightcoco._containers.slots import MASK, SHIFT, Slots
from lightcoco._containers.stand_in import SavedByValue


class FreshList(SavedByValue):
    _saved_as: Callable[[list[Any]], Any] = list

    def __init__(self, items: SharedSequence | None = None, saved_as: Callable[[list[Any]], Any] = list) -> None:
        """It pickles as `saved_as` of a real list."""
        self._saved_as = saved_as
        if items is not None:
            with LOCK:
                tables, codes, own = items._slots.copy().__getstate__()
                self._slots = Slots(map(_frozen, tables), codes, dict(zip(own, codec.dump_each(own.values()))))

    def __len__(self) -> int:
        return len(self._slots.codes)

    def __getitem__(self, index: Any) -> Any:
        slots = self._slots
        if type(index) is slice:
            return [self[each] for each in range(len(self))[index]]
        code = slots.codes[index]
        item = slots.tables[code >> SHIFT][code & MASK]
        return pickle.loads(item) if code < 0 else item  # what the program had put in is held as a pickle

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def _by_value(self) -> tuple[Any, ...]:
        return self._saved_as, (list(self),)


class _Snapshot:
    """A keeper's records as they are now."""

    def __init__(self, keeper: Keeper) -> None:
        self.source, self.edits = keeper.source, keeper.changes()
        self.outside = {
            link: deepcopy(each) if type(each) in graph.BUILTIN else each for link, each in keeper.outside.items()
        }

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

    def __getitem__(self, row: int) -> Any:
        return pickle.loads(self.pickles[row])


def _frozen(table: Any) -> Any:
    if isinstance(table, SharedSequence):
        return FreshList(table)
    if type(table) is list:
        return _Pickles(table)
    if type(table) is not Keeper:
        return table
    snapshot = _Snapshot(table)
    is_plain = not snapshot.edits and table.source.first_linked == Source.first_linked
    return table.source if is_plain else snapshot
