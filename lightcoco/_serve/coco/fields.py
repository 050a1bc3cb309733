"""One field of all records in a list: from the store's column while no edit has touched it, else from the records."""

from __future__ import annotations

from typing import Any

import numpy as np

from lightcoco._containers import Keeper, SharedList, Slots
from lightcoco._containers.keeper import KEEPERS
from lightcoco._containers.slots import MASK, as_numpy
from lightcoco._serve.coco.derived import Recipe
from lightcoco._serve.coco.tables import FileOrder, Table

_FEW = 1 << 12  # a real list of no more records is better left to the library's own code
_ABSENT = object()


class Fields:
    """Of a list whose records all come from one table of a store."""

    def __init__(self, table: Table, slots: Slots, keeper: Keeper | None = None) -> None:
        """Without a keeper, the records are as the store has them."""
        self.table, self._slots, self.keeper = table, slots, keeper
        self.is_whole = type(slots.span) is FileOrder
        self._is_as_stored: dict[str, bool] = {}
        self._read: dict[str, list[Any]] = {}

    @classmethod
    def of(cls, records: Any, name: str) -> Fields | None:
        """None unless that holds, for a table of this name."""
        if type(records) is list and len(records) > _FEW:  # as from a comprehension over such a list
            keepers = [keeper for keeper in list(KEEPERS) if keeper.number_of(records[0]) is not None]
            if keepers:
                items, records = records, SharedList.of(Slots(keepers))
                records.extend(items)
        if type(records) is not SharedList:
            return None
        slots = records._slots.copy()
        keeper = slots.tables[0] if type(slots.span) is FileOrder else slots.only_table()
        table = keeper.source if type(keeper) is Keeper else None
        is_coco = type(table) is Table and table.name == name and table.store.contents.kind == "coco"
        return cls(table, slots, keeper) if is_coco else None  # type: ignore[arg-type]

    def rows(self) -> np.ndarray:
        return as_numpy(self._slots.codes) & MASK

    def is_as_stored(self, field: str) -> bool:
        if self.keeper is None:
            return True
        if field not in self._is_as_stored:
            self.keeper.sweep()
            held, read = self.keeper.held, self.table.reader()  # first, so that none is put away meanwhile
            # If a good part of the records is held, reading all is quicker than comparing those.
            self._is_as_stored[field] = (
                not self.keeper.has_put_away(field)
                and len(held) <= _FEW + len(self._slots.codes) // 8
                and all(
                    _is_same(record.get(field, _ABSENT), read(row).get(field, _ABSENT)) for row, record in held.items()
                )
            )
        return self._is_as_stored[field]

    def values(self, field: str) -> np.ndarray | list[Any]:
        """An array if all are integers that a Slots can have as its codes, else a list."""
        if self.is_as_stored(field):
            column = self.table.column(field)[self.rows()]
            return column if _are_codes(column) else self.table.values(field, self.rows())
        values = self.by_place(field)
        return np.array(values, np.int64) if set(map(type, values)) == {int} and _are_codes(values) else values

    def by_place(self, field: str) -> Any:
        """Gives the value that each record has now, whatever happens to it later."""
        if self.is_as_stored(field):
            return _StoredField(self.table, self._slots, field)
        if field not in self._read:
            self._read[field] = [record[field] for record in SharedList.of(self._slots)]
        return self._read[field]


class _StoredField(Recipe):
    def __init__(self, table: Table, slots: Slots, field: str) -> None:
        slots = Slots((), slots.span or slots.codes)  # without the keeper
        super().__init__(table, slots, field)
        self._read, self._codes, self._field = table.reader(), slots.codes, field

    def __getitem__(self, place: int) -> Any:
        return self._read(self._codes[place] & MASK)[self._field]


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and one == other)


def _are_codes(integers: Any) -> bool:
    least, greatest = (np.min, np.max) if type(integers) is np.ndarray else (min, max)
    return not len(integers) or (least(integers) >= 0 and greatest(integers) <= MASK)
