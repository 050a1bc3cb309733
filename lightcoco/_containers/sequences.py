"""Stand-ins for long lists and tuples."""

from __future__ import annotations

import dis
import sys
from array import array
from collections.abc import MutableSequence, Sequence
from reprlib import recursive_repr
from types import FrameType
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from lightcoco._containers.keeper import Keeper, Source
from lightcoco._containers.references import LOCK
from lightcoco._containers.slots import MASK, SHIFT, Slots, as_numpy
from lightcoco._containers.stand_in import SavedByValue, StandIn, ask_real, disguise, real
from lightcoco._kernel import backend, is_compiled

SHORT = 256  # a slice of up to this many items is a real list
# Each is given a sequence, and how many more of its items a loop has read.
SCAN_WATCHERS: list[Callable[[Any, int], None]] = []


class SharedSequence(SavedByValue, StandIn, Sequence):
    # No `__dict__`, which scipy's `savemat` would write in place of the items.
    __slots__ = ("__weakref__", "_slots")
    _kind: Any

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._slots = Slots()
        self._slots.codes = self._codes_for(items)

    @classmethod
    def of(cls, slots: Slots) -> Any:
        made = cls.__new__(cls)
        made._slots = slots
        return made

    @classmethod
    def over(cls, items: Any) -> Any:
        """`items` has `__len__` and `__getitem__`, gives a new and equal item at each read, and pickles."""
        return cls.of(Slots([Keeper(Source(items))], range(len(items))))

    @classmethod
    def joined(cls, parts: Iterable[Iterable[Any]]) -> Any:
        """A concatenation that reads nothing."""
        made = cls()
        for part in parts:
            made._slots.writable().extend(made._codes_for(part))
        return made

    def take(self, indices: Any) -> Any:
        """A selection that reads nothing."""
        with LOCK:
            return self.of(self._slots.taken(indices))

    def origins(self) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Each thing that `over` was given, the places that hold unedited items of it, and their indices in it."""
        codes = as_numpy(self._slots.codes)
        for index, keeper in enumerate(self._slots.tables):
            if type(keeper) is not Keeper or type(keeper.source) is not Source:
                continue
            try:
                edited = [index << SHIFT | number for number in keeper.changes()]
            except Exception:  # only an edit can put in what does not pickle
                continue
            places = np.flatnonzero((codes >> SHIFT == index) & ~np.isin(codes, edited))
            if len(places):
                yield keeper.source.items, places, codes[places] & MASK

    def _codes_for(self, items: Iterable[Any]) -> array[int]:
        if isinstance(items, SharedSequence):
            with LOCK:
                return self._slots.adopt(items._slots, items._slots.codes)
        return array("q", map(self._slots.code_for, items))

    def __len__(self) -> int:
        return len(self._slots.codes)

    def _item(self, index: Any) -> Any:
        with LOCK:
            slots = self._slots
            if type(index) is slice:
                places = range(len(slots.codes))[index]
                if len(places) > SHORT:
                    return self.of(slots.sliced(index))
                return self._kind(map(self.__getitem__, places))
            try:
                code = slots.codes[index]
            except (IndexError, TypeError):
                self._kind()[index]  # raises, in the real container's words
                raise
            return slots.tables[code >> SHIFT][code & MASK]

    def _items(self) -> Iterator[Any]:
        index = 0
        while True:
            with LOCK:
                if index >= len(self._slots.codes):
                    return
                box = [self[index]]
            yield box.pop()  # a variable would keep the record in memory
            index += 1

    def _report_scan(self, count: int) -> None:
        """The kernel's iterator calls this."""
        for watcher in SCAN_WATCHERS:
            watcher(self, count)

    # The kernel has the usual cases of these two, and calls `_item` for the rest.
    __getitem__: Any = backend.sequence_item if is_compiled() else _item
    __iter__: Any = backend.sequence_iterator if is_compiled() else _items

    def __add__(self, other: Any) -> Any:
        return self.joined([self, other]) if isinstance(other, self._kind) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, self._kind) or (isinstance(other, list) and adds_in_place(sys._getframe(1))):
            return NotImplemented
        return self.joined([other, self])

    def __mul__(self, times: Any) -> Any:
        return self.joined([self] * times) if isinstance(times, (int, np.integer)) else self._real() * times

    __rmul__ = __mul__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        # `np.int64(2) * items` repeats a real list, but multiplies any other sequence, as `np.multiply` does.
        if isinstance(inputs[0], np.generic) and _operator_in(sys._getframe(1)) in ("*", "*=") and ufunc is np.multiply:
            return self * inputs[0]
        return getattr(ufunc, method)(*map(real, inputs), **{key: real(each) for key, each in named.items()})

    def __copy__(self) -> Any:
        with LOCK:
            return self.of(self._slots.copy())

    def _by_reference(self) -> tuple[Any, ...]:
        return type(self), (), {"_slots": self._slots}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._slots = state["_slots"]

    def _real(self) -> Any:
        return self._kind(self)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, self._kind):
            return NotImplemented
        return len(self) == len(other) and self._real() == real(other)

    __lt__, __le__, __gt__, __ge__ = map(ask_real, ("__lt__", "__le__", "__gt__", "__ge__"))
    __repr__ = recursive_repr("[...]")(ask_real("__repr__"))


class SharedTuple(SharedSequence):
    __slots__ = ()
    _kind = tuple
    __class__ = disguise(tuple)
    __hash__ = ask_real("__hash__")

    def _by_value(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


class SharedList(SharedSequence, MutableSequence):
    __slots__ = ()
    _kind = list
    __class__ = disguise(list)

    def _by_value(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is not slice:
            with LOCK:
                codes = self._slots.writable()
                replaced, codes[index] = codes[index], self._slots.code_for(value)
                self._slots.release([replaced])
        elif index.step in (None, 1):
            items = value if isinstance(value, SharedSequence) else list(value)
            with LOCK:
                codes = self._slots.writable()
                old, codes[index] = codes[index], self._codes_for(items)
                self._slots.release(old)
        else:
            self._change_real("__setitem__", index, value)

    def __delitem__(self, index: Any) -> None:
        with LOCK:
            codes = self._slots.writable()
            removed = codes[index] if type(index) is slice else [codes[index]]
            del codes[index]
            self._slots.release(removed)

    def insert(self, index: int, value: Any) -> None:
        with LOCK:
            self._slots.writable().insert(index, self._slots.code_for(value))

    def append(self, value: Any) -> None:
        self.insert(sys.maxsize, value)

    def extend(self, values: Iterable[Any]) -> None:
        if isinstance(values, SharedSequence):
            self[sys.maxsize :] = values
        else:
            for value in values:  # one by one, since a generator may look at this list
                self.append(value)

    def pop(self, index: int = -1) -> Any:
        with LOCK:
            return super().pop(index)

    def remove(self, value: Any) -> None:
        with LOCK:
            super().remove(value)

    def clear(self) -> None:
        self._slots = Slots()

    copy = SharedSequence.__copy__

    def reverse(self) -> None:
        with LOCK:
            self._slots = self._slots.sliced(slice(None, None, -1))

    def sort(self, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        keys = list(self if key is None else map(key, self))
        self._slots = self._slots.taken(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))

    def __imul__(self, times: Any) -> Any:
        if not isinstance(times, (int, np.integer)):
            return self._real() * times
        self._slots = (self * times)._slots
        return self

    def _change_real(self, method: str, *arguments: Any) -> None:
        with LOCK:
            items = self._real()
            getattr(items, method)(*arguments)
            self[:] = items


# For `real += lazy` and `real + lazy`, Python calls the same `lazy.__radd__`, and does not say which it is. The first
# must extend the real list, so the only way to tell is the instruction that the caller is at.
_INSTRUCTIONS = {"BINARY_ADD": "+", "INPLACE_ADD": "+=", "BINARY_MULTIPLY": "*", "INPLACE_MULTIPLY": "*="}
_BINARY_OP_ARGUMENTS = {0: "+", 13: "+=", 5: "*", 18: "*="}  # from Python 3.11 on, one instruction does them all
_IN_PLACE_ADDERS = {"iadd", "__iadd__"}
_ADDERS = {"sum", "add", "__add__", *_IN_PLACE_ADDERS}


def _operator_in(frame: FrameType) -> str | None:
    """Which of + += * *= the frame is carrying out."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    name = dis.opname[operation]
    return _BINARY_OP_ARGUMENTS.get(argument) if name == "BINARY_OP" else _INSTRUCTIONS.get(name)


def adds_in_place(frame: FrameType) -> bool:
    if symbol := _operator_in(frame):
        return symbol == "+="
    # A function in C is adding, and has no frame. Take it for the one that the caller named last.
    if _IN_PLACE_ADDERS.isdisjoint(frame.f_code.co_names):
        return False
    before = (step for step in dis.get_instructions(frame.f_code) if step.offset < frame.f_lasti)
    named = [step.argval for step in before if step.opcode in dis.hasname and step.argval in _ADDERS]
    return bool(named) and named[-1] in _IN_PLACE_ADDERS
