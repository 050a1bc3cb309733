"""Walking the objects inside records. It goes a level at a time, so that C does most of the work."""

from __future__ import annotations

import datetime
import decimal
import enum
import gc
import logging
import pathlib
import re
import sys
import types
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from lightcoco._kernel import backend, is_compiled

SIMPLE = {type(None), bool, int, float, str, bytes}
# Things that no edit can reach, or that pickle names and does not copy. Subclasses join as they are met.
VALUES: set[type] = {*SIMPLE, complex, range}
_VALUE_BASES = (
    *(type, enum.Enum, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, logging.Logger, re.Pattern),
    *(np.dtype, np.number, np.bool_, np.character, np.datetime64, np.ufunc),
    *(pathlib.PurePath, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta),
)
ANY_DEPTH = 16  # walks that might never end stop here
BUILTIN = {list, dict, tuple}
PLAIN = {*BUILTIN, set, bytearray, np.ndarray}  # their pickles leave nothing out
_MUTABLE: set[type] = set(BUILTIN)


class Opaque:
    """One of lightcoco's own containers. A walk does not enter it."""

    __slots__ = ()


def is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def mutable_among(objects: Sequence[Any]) -> list[Any]:
    found = [each for each in objects if type(each) not in VALUES]
    unknown = set(map(type, found)) - _MUTABLE
    for kind in unknown:
        is_constant = issubclass(kind, _VALUE_BASES) or (kind.__module__, kind.__name__) == ("torch", "dtype")
        (VALUES if is_constant else _MUTABLE).add(kind)
    return mutable_among(found) if unknown else found


def is_value(value: object) -> bool:
    """Whether a copy is as good as the object itself."""
    if issubclass(type(value), (tuple, frozenset)) and not hasattr(value, "__dict__"):
        return all(map(is_value, value))  # type: ignore[call-overload]
    return not mutable_among([value])


def parts_of(level: list[Any]) -> list[Any]:
    """What the objects of `level` refer to, once for each reference, apart from numbers and strings."""
    kinds, inside_arrays = set(map(type, level)) - BUILTIN, []
    if any(issubclass(kind, Opaque) for kind in kinds):
        level = [each for each in level if not issubclass(type(each), Opaque)]
    if any(issubclass(kind, np.ndarray) for kind in kinds):  # arrays hide their parts from the collector
        for array in [each for each in level if issubclass(type(each), np.ndarray)]:
            if isinstance(array.base, np.ndarray):
                inside_arrays.append(array.base)
            elif array.dtype.hasobject:
                inside_arrays += array.ravel().tolist()
    return _referents(level) + [each for each in inside_arrays if type(each) not in SIMPLE]


def _plain_referents(level: list[Any]) -> list[Any]:
    return [each for each in gc.get_referents(*level) if type(each) not in SIMPLE]


_referents = backend.parts_of if is_compiled() else _plain_referents


def below(level: list[Any]) -> list[Any]:
    """The mutable objects that those of `level` refer to, once for each reference."""
    return mutable_among(parts_of(level))


def levels_of(item: Any) -> list[list[Any]]:
    """The item, if it is mutable, then each level of its mutable parts, down to `ANY_DEPTH`."""
    levels = [mutable_among([item])]
    while len(levels) <= ANY_DEPTH and (level := below(levels[-1])):
        levels.append(list({id(each): each for each in level}.values()))
    return levels


def reachable(root: Any, enters: Callable[[Any], bool] = lambda each: True) -> Iterator[Any]:
    """Each mutable object at or under `root`, once and nearest first. It looks into those that `enters` accepts."""
    seen: dict[int, Any] = {}  # holds them, so that no id is used twice
    level = mutable_among([root])
    while level:
        new = {id(each): each for each in level if id(each) not in seen}
        seen.update(new)
        yield from new.values()
        level = below([each for each in new.values() if enters(each)])


def attributes_of(value: Any) -> dict[str, Any] | None:
    """An object's own dict. Unlike `vars`, this runs no code of a proxy."""
    if not type(value).__dictoffset__:
        return None
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if type(found) is dict else None
