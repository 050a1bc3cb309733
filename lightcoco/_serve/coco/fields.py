"""One field of all records in a list: from the store's column while no edit has touched it, else from the records."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np

from lightcoco._base.lazy import cached_property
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

    @cached_property
    def edited(self) -> set[str]:
        """The fields whose columns may no longer say what the records have."""
        if self.keeper is None:
            return set()
        self.keeper.sweep()
        held, read = self.keeper.held, self.table.reader()  # first, so that none is put away meanwhile
        if len(held) > _FEW + len(self._slots.codes) // 8:  # then reading all records is quicker than comparing these
            return set(Table.watched_keys)
        edited = set(filter(self.keeper.has_put_away, Table.watched_keys))
        for row, record in held.items():
            stored = read(row)
            edited.update(key for key in Table.watched_keys if not _agree_on(key, record, stored))
        return edited

    def values(self, field: str) -> np.ndarray | list[Any]:
        """An array if all are integers that a Slots can have as its codes, else a list."""
        if field not in self.edited:
            column = self.table.column(field)[self.rows()]
            return column if _are_codes(column) else self.table.values(field, self.rows())
        values = self.by_place(field)
        return np.array(values, np.int64) if set(map(type, values)) == {int} and _are_codes(values) else values

    def by_place(self, field: str) -> Any:
        """Gives the value that each record has now, whatever happens to it later."""
        if field not in self.edited:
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


def _agree_on(key: str, record: Any, stored: Any) -> bool:
    one, other = record.get(key, _ABSENT), stored.get(key, _ABSENT)
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and one == other)


def _are_codes(integers: Any) -> bool:
    least, greatest = (np.min, np.max) if type(integers) is np.ndarray else (min, max)
    return not len(integers) or (least(integers) >= 0 and greatest(integers) <= MASK)


def annotation_ids(dataset: Any, categories: Any, areas: Any, iscrowd: Any) -> list[Any] | None:
    """`getAnnIds` for all images. None if the store's columns cannot tell, as after an edit to a field that matters."""
    records = dataset.get("annotations") if isinstance(dataset, dict) else None
    fields = Fields.of(records, "annotations") if type(records) is SharedList else None
    if fields is None:
        return None
    if not (hasattr(categories, "__iter__") and hasattr(categories, "__len__")):
        categories = [categories]
    tests: dict[str, Callable[[Any], Any]] = {}
    if len(categories):
        tests["category_id"] = _member_of(categories)
    if len(areas):
        tests["area"] = lambda area: area > areas[0] and area < areas[1]
    if not iscrowd == None:  # noqa: E711, SIM201 (as pycocotools asks it, of an array too)
        tests["iscrowd"] = lambda crowd: crowd == iscrowd
    if fields.edited.intersection(["id", *tests]):
        return None
    store, rows = fields.table.store, fields.rows()
    passes = np.zeros(store.annotations.count, bool)
    passes[rows] = True
    for block in store.blocks if tests else ():
        own = passes[block.annotations.start :][: block.annotations.count]
        for field, test in tests.items():  # Python compares, since numpy would round a bound to a narrow column's type
            (local,) = np.nonzero(own)
            own[local] = np.fromiter(map(test, block.values(field, local)), bool, len(local))
    return fields.table.values("id", rows[passes[rows]])


def _member_of(ids: Any) -> Callable[[Any], bool]:
    if type(ids) in (list, tuple, set) and set(map(type, ids)) <= {int, str}:
        return set(ids).__contains__
    return functools.lru_cache(maxsize=None)(lambda value: value in ids)  # a set would compare tensors by identity
