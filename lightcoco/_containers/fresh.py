"""A snapshot of a stand-in whose reads are fresh copies, as those of a list of pickles are."""

from __future__ import annotations

import pickle
from copy import deepcopy
from typing import Any, Callable, Iterator

from lightcoco._containers import codec, graph
from lightcoco._containers.keeper import Keeper, Source
from lightcoco._containers.sequences import SharedSequence
from lightcoco._containers.slots import MASK, SHIFT, Slots
from lightcoco._containers.stand_in import SavedByValue


class FreshList(SavedByValue):
    def __init__(self, items: SharedSequence | None = None, saved_as: Callable[[list[Any]], Any] = list) -> None:
        """It pickles as `saved_as` of a real list."""
        self._saved_as = saved_as
        if items is not None:
            tables, codes, own = items._slots.__getstate__()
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
    """Reads from a copy of a keeper, to which nothing else has access."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = deepcopy(keeper, _left_out_of_copies(keeper))
        self._keeper.sweep()
        self._pickled = set(self._keeper.held)  # their edits could not be put away

    def __getitem__(self, number: int) -> Any:
        keeper = self._keeper
        if number < keeper.source.first_linked and not keeper.outside and number not in self._pickled:
            return keeper.copy_of(number)
        # Of a large array, this copies only the record's rows.
        return pickle.loads(codec.dump_each([keeper[number]])[0])


def _left_out_of_copies(keeper: Keeper) -> dict[int, Any]:
    """A memo for `deepcopy`, with the large arrays and the objects that records link to."""
    memo: dict[int, Any] = {}
    for target in keeper.outside.values():
        if type(target) is Keeper:
            memo.update(_left_out_of_copies(target))
        elif type(target) not in graph.BUILTIN:
            memo[id(target)] = target
    return memo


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
    is_plain = table.source.first_linked == Source.first_linked and not table.may_have_changes()
    return table.source if is_plain else _Snapshot(table)
