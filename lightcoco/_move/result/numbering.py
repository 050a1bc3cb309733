"""Numbering the objects that have several owners, in the order in which a walk meets them.

The functions after the class are what _kernel/c/move.c does, in plain Python. Each takes a table, which is a dict here
and a bytearray there, and the list of the objects that have been numbered.
"""

from __future__ import annotations

from array import array
from functools import partial
from itertools import chain
from typing import Any, Callable

import numpy as np

from lightcoco._containers import graph, references
from lightcoco._kernel import backend, is_compiled

NONE = -1
_DEEPEST = _FEW = 32


class Numbering:
    def __init__(self, in_kernel: bool = is_compiled()) -> None:
        self.objects: list[Any] = []
        table: Any = bytearray() if in_kernel else {}
        functions: Any = [backend.walk_level, backend.number_of, backend.link_to] if in_kernel else _PLAIN
        self._walk, self.number_of, self._link = (partial(each, table, self.objects) for each in functions)

    def walk(self, level: list[Any], stops: set[int]) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        """The number of each item or NONE, a number for each reference inside the items, and what is left to enter.

        It enters lists, tuples and dicts, each when it is first met, unless its id is in `stops`.
        """
        items, inner, others = self._walk(level, stops)
        return np.frombuffer(items, np.int64), np.frombuffer(inner, np.int64), others

    def linker(self, records: bytearray, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A pickler's `persistent_id`. `records` has a 64-bit link for each number, or NONE to ask `otherwise`."""
        return partial(self._link, records, otherwise)


def _walk_level(table: dict[int, int], objects: list[Any], level: list[Any], stops: set[int]) -> tuple[Any, ...]:
    walk: Any = table, objects, stops, array("q"), []
    return array("q", map(partial(_meet, walk, 0), references.owners(level), level)), *walk[3:]


def _meet(walk: tuple[Any, ...], depth: int, owners: int, value: Any) -> int:
    table, objects, stops, inner, others = walk
    if _is_constant(value) or id(value) in table:
        return table.get(id(value), NONE)
    if owners > 1:
        table[id(value)] = len(objects)
        objects.append(value)
        if id(value) in stops:
            return table[id(value)]
    if type(value) not in graph.BUILTIN or depth > _DEEPEST:
        others.append(value)
    else:
        members = chain.from_iterable(value.items()) if type(value) is dict else value
        parts = [each for each in members if type(each) not in graph.SIMPLE]
        for number in map(partial(_meet, walk, depth + 1), references.owners(parts), parts):
            if number != NONE:
                inner.append(number)
    return table.get(id(value), NONE)


def _is_constant(value: Any, depth: int = 0) -> bool:
    if type(value) is not tuple or len(value) >= _FEW or depth > _DEEPEST:
        return type(value) in graph.SIMPLE
    return all(_is_constant(each, depth + 1) for each in value)


def _number_of(table: dict[int, int], objects: list[Any], value: Any) -> int:
    return table.get(id(value), NONE)


def _link_to(table: dict[int, int], objects: list[Any], records: bytearray, otherwise: Any, part: Any) -> Any:
    number = table.get(id(part), NONE)
    if number == NONE:
        return None if type(part) in graph.SIMPLE or type(part) in graph.BUILTIN else otherwise(part)
    record = memoryview(records).cast("q")[number]
    return otherwise(part) if record == NONE else record


_PLAIN = (_walk_level, _number_of, _link_to)
