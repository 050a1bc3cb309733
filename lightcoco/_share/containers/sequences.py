"""Stand-ins for long lists and tuples."""

from __future__ import annotations

import operator
import sys
from array import array
from collections.abc import MutableSequence, Sequence
from reprlib import recursive_repr
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from lightcoco._base.operators import adds_in_place, operator_in
from lightcoco._base.serialisers import StandIn
from lightcoco._share.containers.disguise import disguise
from lightcoco._share.containers.fresh import FreshList
from lightcoco._share.containers.graph import Opaque
from lightcoco._share.containers.keeper import Keeper
from lightcoco._share.containers.slots import MASK, SHIFT, Slots, as_numpy
from lightcoco._share.containers.source import Source

SHORT = 256  # a slice of up to this many items is a real list


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, self._real):
            return NotImplemented
        for mine, theirs in zip(self, other):
            if mine is not theirs and not mine == theirs:  # noqa: SIM201  (as a list does, it never asks for !=)
                return compare is not operator.eq and compare(mine, theirs)
        return compare(len(self), len(other))

    return method


class SharedSequence(Opaque, StandIn, Sequence):
    _real: Any

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._slots = Slots()
        self._slots.codes = self._codes_for(items)

    @classmethod
    def of(cls, slots: Slots) -> Any:
        made = object.__new__(cls)
        made._slots = slots
        return made

    @classmethod
    def over(cls, source: Any) -> Any:
        return cls.of(Slots([Keeper(Source(source))], range(len(source))))

    @classmethod
    def joined(cls, parts: Iterable[Iterable[Any]]) -> Any:
        made = cls()
        for part in parts:
            made._slots.writable().extend(made._codes_for(part))
        return made

    def take(self, indices: Any) -> Any:
        return self.of(self._slots.taken(indices))

    def fresh(self) -> FreshList:
        return FreshList(self._slots)

    def origin(self) -> tuple[Any, np.ndarray] | None:
        shelves, _ = self._slots.__getstate__()
        if len(shelves) != 1 or type(shelves[0]) is not Keeper or type(shelves[0].source) is not Source:
            return None
        numbers = as_numpy(self._slots.codes) & MASK
        try:
            is_edited = np.isin(numbers, list(shelves[0].changes())).any()
        except Exception:  # only an edit can put in what does not pickle
            return None
        return None if is_edited else (shelves[0].source.items, numbers)

    def _codes_for(self, items: Iterable[Any]) -> array[int]:
        if isinstance(items, SharedSequence):
            return self._slots.adopt(items._slots)
        return array("q", map(self._slots.code_for, items))

    def __len__(self) -> int:
        return len(self._slots.codes)

    def __getitem__(self, index: Any) -> Any:
        slots = self._slots
        if type(index) is slice:
            part = self.of(slots.sliced(index))
            return part if len(part) > SHORT else self._real(part)
        try:
            code = slots.codes[index]
        except (IndexError, TypeError):
            self._real()[index]  # raises, in the real container's words
            raise
        return slots.shelves[code >> SHIFT][code & MASK]

    def __iter__(self) -> Iterator[Any]:
        index = 0
        while index < len(self._slots.codes):
            yield self[index]
            index += 1

    def index(self, value: Any, start: int = 0, stop: int = sys.maxsize) -> int:
        for index in range(len(self))[start:stop]:
            if value in (self[index],):
                return index
        raise ValueError(f"{value!r} is not in {self._real.__name__}")

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, self._real) and len(self) != len(other):
            return False
        return _ordering(operator.eq)(self, other)

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def __add__(self, other: Any) -> Any:
        return self.joined([self, other]) if isinstance(other, self._real) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, self._real) or (isinstance(other, list) and adds_in_place(sys._getframe(1))):
            return NotImplemented
        return self.joined([other, self])

    def __mul__(self, times: Any) -> Any:
        return self.joined([self] * times) if isinstance(times, (int, np.integer)) else self._real(self) * times

    __rmul__ = __mul__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        # `np.int64(2) * items` repeats a real list, but multiplies any other sequence, as `np.multiply` does.
        if isinstance(inputs[0], np.generic) and operator_in(sys._getframe(1)) in ("*", "*=") and ufunc is np.multiply:
            return self * inputs[0]
        return getattr(ufunc, method)(*map(_as_real, inputs), **{key: _as_real(each) for key, each in named.items()})

    def __copy__(self) -> Any:
        return self.of(self._slots.copy())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (), vars(self)

    @recursive_repr("[...]")
    def __repr__(self) -> str:
        return repr(self._real(self))


def _as_real(value: Any) -> Any:
    return value._real(value) if isinstance(value, SharedSequence) else value


class SharedTuple(SharedSequence):
    _real = tuple
    __class__ = disguise(tuple)

    def __hash__(self) -> int:
        return hash(tuple(self))


class SharedList(SharedSequence, MutableSequence):
    _real = list
    __class__ = disguise(list)

    def __setitem__(self, index: Any, value: Any) -> None:
        code: Any = self._codes_for(value) if type(index) is slice else self._slots.code_for(value)
        codes = self._slots.writable()
        if type(index) is slice and not code and index.step not in (None, 1) and codes[index]:
            raise ValueError(f"attempt to assign sequence of size 0 to extended slice of size {len(codes[index])}")
        codes[index] = code
        self._slots.tidy()

    def __delitem__(self, index: Any) -> None:
        del self._slots.writable()[index]
        self._slots.tidy()

    def insert(self, index: int, value: Any) -> None:
        self._slots.writable().insert(index, self._slots.code_for(value))

    def extend(self, values: Iterable[Any]) -> None:
        if isinstance(values, SharedSequence):
            self._slots.writable().extend(self._codes_for(values))
        else:
            for value in values:
                self.append(value)

    def __imul__(self, times: Any) -> Any:
        if not isinstance(times, (int, np.integer)):
            return operator.imul(list(self), times)
        self._slots = (self * times)._slots
        return self

    def clear(self) -> None:
        self._slots = Slots()

    def copy(self) -> Any:
        return self.__copy__()

    def reverse(self) -> None:
        self._slots = self._slots.sliced(slice(None, None, -1))

    def sort(self, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        keys = list(self if key is None else map(key, self))
        self._slots = self._slots.taken(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))
