"""What stands at each place of a list, in eight bytes: which shelf, and which number on it.

A shelf is a Keeper, a plain list of the objects that the user has put in, or `INTEGERS`.
"""

from __future__ import annotations

from array import array
from typing import Any, Iterable

import numpy as np

from lightcoco._share.containers.keeper import Keeper

SHIFT = 44
MASK = (1 << SHIFT) - 1
INTEGERS = range(MASK + 1)  # the shelf on which each number stands for itself


def as_numpy(codes: Any) -> np.ndarray:
    if isinstance(codes, range):
        return np.arange(codes.start, codes.stop, codes.step, dtype=np.int64)
    return np.asarray(codes, dtype=np.int64)


def as_array(codes: np.ndarray) -> array[int]:
    return array("q", codes.astype(np.int64, copy=False).tobytes())


class Slots:
    """`codes` is a range or a view of a file until the first change, and an array from then on."""

    def __init__(self, shelves: Iterable[Any] = (), codes: Any = range(0)) -> None:
        self.shelves = list(shelves)
        self.span = codes if hasattr(codes, "numbers") else None  # a place in a file, which pickles as such
        self.codes = codes.numbers() if self.span else codes
        self._own: list[Any] | None = None

    def writable(self) -> array[int]:
        if not isinstance(self.codes, array):
            self.codes, self.span = as_array(as_numpy(self.codes)), None
        return self.codes

    def code_for(self, item: object) -> int:
        """A record that came from a shelf goes back as its number, so that shuffling a list holds none of them."""
        for index, shelf in enumerate(self.shelves):
            if type(shelf) is Keeper and (number := shelf.number_of(item)) is not None:
                return index << SHIFT | number
            if shelf is INTEGERS and type(item) is int and 0 <= item <= MASK:
                return index << SHIFT | item
        if self._own is None:
            self._own = []
        self._own.append(item)
        return self._index_of(self._own) << SHIFT | len(self._own) - 1

    def _index_of(self, shelf: Any) -> int:
        for index, each in enumerate(self.shelves):
            if each is shelf:
                return index
        self.shelves.append(shelf)
        return len(self.shelves) - 1

    def adopt(self, other: Slots) -> array[int]:
        """The other's codes, as they are written here."""
        indices = np.array([self._index_of(shelf) for shelf in other.shelves[:]], dtype=np.int64)
        codes = as_numpy(other.codes)
        return as_array(indices[codes >> SHIFT] << SHIFT | codes & MASK)

    def copy(self) -> Slots:
        return Slots(self.shelves, self.span or self.codes[:])

    def sliced(self, where: slice) -> Slots:
        codes = self.codes[where]
        return Slots(self.shelves, as_array(as_numpy(codes)) if isinstance(codes, memoryview) else codes)

    def taken(self, indices: Any) -> Slots:
        return Slots(self.shelves, as_array(as_numpy(self.codes)[as_numpy(indices)]))

    def tidy(self) -> None:
        """Drop the user's objects that have been replaced, once they outnumber the places."""
        if self._own is not None and len(self._own) > 2 * len(self.codes) + 16:
            self.__setstate__(self.__getstate__())

    def __getstate__(self) -> tuple[list[Any], Any]:
        """Only what is in use. A plain shelf may be another list's too, so it is replaced and never changed."""
        if not isinstance(self.codes, array):
            return self.shelves[:], self.span or self.codes
        codes = as_numpy(self.codes).copy()
        shelves: list[Any] = []
        homes = codes >> SHIFT
        for index in np.flatnonzero(np.bincount(homes)).tolist():
            shelf, here = self.shelves[index], homes == index
            numbers = codes[here] & MASK
            if type(shelf) is list:
                shelf, numbers = [shelf[number] for number in numbers.tolist()], np.arange(len(numbers))
            codes[here] = len(shelves) << SHIFT | numbers
            shelves.append(shelf)
        return shelves, as_array(codes)

    def __setstate__(self, state: tuple[list[Any], Any]) -> None:
        Slots.__init__(self, *state)
