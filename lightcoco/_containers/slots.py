"""What stands at each place of a sequence, in eight bytes: which table, and which row of it.

A table is a Keeper, `INTEGERS`, or anything else that takes an index. The last table of each Slots is its own: it holds
the objects that the program has put in, each for one place, and drops an object when its place is overwritten.
"""

from __future__ import annotations

from array import array
from itertools import count
from typing import Any, Iterable

import numpy as np

from lightcoco._containers.keeper import Keeper
from lightcoco._containers.references import LOCK

SHIFT = 44
MASK = (1 << SHIFT) - 1
INTEGERS = range(MASK + 1)  # the table in which each number stands for itself
_OWN = -1  # the index of the last table, so codes of the program's objects are negative


def as_numpy(codes: Any) -> np.ndarray:
    if isinstance(codes, range):
        return np.arange(codes.start, codes.stop, codes.step, dtype=np.int64)
    return np.asarray(codes, dtype=np.int64)


def as_codes(numbers: np.ndarray) -> array[int]:
    return array("q", numbers.astype(np.int64, copy=False).tobytes())


class Slots:
    """`codes` is a range or a view of a file until the first change, and an array from then on."""

    def __init__(self, tables: Iterable[Any] = (), codes: Any = range(0), own: dict[int, Any] | None = None) -> None:
        self.own = {} if own is None else own
        self.tables: list[Any] = [*tables, self.own]
        self.span = codes if hasattr(codes, "numbers") else None  # a place in a file, which pickles as such
        self.codes = codes if self.span is None else codes.numbers()
        self._free_rows = count(max(self.own, default=-1) + 1)

    def writable(self) -> array[int]:
        if not isinstance(self.codes, array):
            vars(self).update(codes=as_codes(as_numpy(self.codes)), span=None)  # at once, whatever interrupts
        return self.codes

    def code_for(self, item: object) -> int:
        """A record that came from a table goes back as its number, so that shuffling a list holds none of them."""
        for index, table in enumerate(self.tables):
            if type(table) is Keeper and (number := table.number_of(item)) is not None:
                return index << SHIFT | number
            if type(table) is range and type(item) is int and 0 <= item <= MASK:
                return index << SHIFT | item
        return self._keep(item)

    def _keep(self, item: object) -> int:
        row = next(self._free_rows)
        self.own[row] = item
        return _OWN << SHIFT | row

    def release(self, codes: Iterable[int]) -> None:
        """For codes whose places have been overwritten or removed."""
        for code in codes if self.own else ():
            if code < 0:
                del self.own[code & MASK]

    def adopt(self, other: Slots, codes: Any) -> array[int]:
        """Codes of the other, as they are written here."""
        theirs = as_numpy(codes)
        indices = np.full(len(other.tables), _OWN, np.int64)
        for index in _tables_in(theirs):
            indices[index] = self._index_of(other.tables[index])
        ours = indices[theirs >> SHIFT] << SHIFT | theirs & MASK
        ours[theirs < 0] = [self._keep(other.own[row]) for row in (theirs[theirs < 0] & MASK).tolist()]
        return as_codes(ours)

    def _index_of(self, table: Any) -> int:
        for index, each in enumerate(self.tables):
            if each is table:
                return index
        self.tables.insert(_OWN, table)
        return len(self.tables) - 2

    def copy(self) -> Slots:
        return Slots(*self.__getstate__())

    def sliced(self, where: slice) -> Slots:
        codes = self.codes[where]
        return Slots(self.tables[:_OWN], codes) if isinstance(codes, range) else self._with(codes)

    def taken(self, indices: Any) -> Slots:
        return self._with(as_numpy(self.codes)[as_numpy(indices)])

    def _with(self, codes: Any) -> Slots:
        made = Slots()
        made.codes = made.adopt(self, codes)
        return made

    def only_table(self) -> Any:
        """The table that every place refers to, if there is one."""
        codes = as_numpy(self.codes)
        indices = _tables_in(codes)
        return self.tables[indices[0]] if len(indices) == 1 and codes.min() >= 0 else None

    def __getstate__(self) -> tuple[Any, ...]:
        """Copies, since another thread may go on changing these."""
        with LOCK:
            return self.tables[:_OWN], self.codes[:] if self.span is None else self.span, self.own.copy()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Slots.__init__(self, *state)


def _tables_in(codes: np.ndarray) -> list[int]:
    return np.flatnonzero(np.bincount(codes[codes >= 0] >> SHIFT)).tolist()
