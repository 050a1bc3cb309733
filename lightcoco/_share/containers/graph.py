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
from collections import Counter
from typing import Any, Container, Sequence

import numpy as np

SIMPLE = {type(None), bool, int, float, str, bytes}
# Things that no edit can reach, or that pickle names and does not copy. Subclasses join as they are met.
VALUES: set[type] = {*SIMPLE, complex, range}
_VALUE_BASES = (
    *(type, enum.Enum, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, logging.Logger, re.Pattern),
    *(np.dtype, np.number, np.bool_, np.character, np.datetime64, np.ufunc),
    *(pathlib.PurePath, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta),
)
ANY_DEPTH = 16  # stands for a depth that is not known
BUILTIN = {list, dict, tuple}
PLAIN = {*BUILTIN, set, bytearray, np.ndarray}  # their pickles leave nothing out
_MUTABLE: set[type] = set(BUILTIN)


class Opaque:
    """One of lightcoco's own containers. A walk does not enter it."""

    __slots__ = ()


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def mutable_among(objects: Sequence[Any]) -> list[Any]:
    found = [each for each in objects if type(each) not in VALUES]
    unknown = set(map(type, found)) - _MUTABLE
    for kind in unknown:
        is_constant = issubclass(kind, _VALUE_BASES) or (kind.__module__, kind.__name__) == ("torch", "dtype")
        (VALUES if is_constant else _MUTABLE).add(kind)
    return mutable_among(found) if unknown else found


def is_value(value: object) -> bool:
    """Whether a copy is as good as the object itself."""
    if isinstance(value, (tuple, frozenset)) and not isinstance(value, Opaque) and not hasattr(value, "__dict__"):
        return all(map(is_value, value))
    return not mutable_among([value])


def below(level: list[Any]) -> list[Any]:
    """The mutable objects that those of `level` refer to, once for each reference."""
    kinds = set(map(type, level)) - BUILTIN
    if not kinds:
        return mutable_among(gc.get_referents(*level))
    if any(issubclass(kind, Opaque) for kind in kinds):
        level = [each for each in level if not isinstance(each, Opaque)]
    found = gc.get_referents(*level)
    for array in [each for each in level if isinstance(each, np.ndarray)]:  # they hide from the collector
        if isinstance(array.base, np.ndarray):
            found.append(array.base)
        elif array.dtype.hasobject:
            found += array.ravel().tolist()
    return mutable_among(found)


def references(objects: list[Any]) -> list[int]:
    """Reference counts. An object that only this list and one owner refer to has `ONE_OWNER`."""
    return list(map(sys.getrefcount, objects))


ONE_OWNER = references([[]])[0] + 1


def are_private(items: list[Any], depth: int, apart: Container[int] = ()) -> bool:
    """A quick test that the parts of these items are plain and have one owner. `private_parts` has the last word.

    It looks `depth` levels down. Most numbers lie below the last mutable level, and passing over them takes time.
    """
    level = items
    for _ in range(depth):
        if not level or not set(map(type, level)) <= PLAIN:
            return not level
        level = [each for each in below(level) if id(each) not in apart] if apart else below(level)
        if max(map(sys.getrefcount, level), default=0) > ONE_OWNER:
            return False
    kinds = set(map(type, level))
    bases = {type(each.base) for each in level if type(each) is np.ndarray} if np.ndarray in kinds else set()
    return depth < ANY_DEPTH and kinds <= PLAIN and bases <= {bytearray, bytes}


def levels_of(item: Any) -> list[list[Any]]:
    """The item, if it is mutable, then each level of its mutable parts, down to `ANY_DEPTH`."""
    levels = [mutable_among([item])]
    while len(levels) <= ANY_DEPTH and (level := below(levels[-1])):
        levels.append(list({id(each): each for each in level}.values()))
    return levels


def private_parts(box: list[Any], owners: int, apart: Container[int] = ()) -> list[Any] | None:
    """The item in `box` and all its mutable parts, or None if anything outside refers to one of them.

    `owners` is how many references to the item are expected, besides the box. Objects whose ids are in `apart` do not
    count as parts.
    """
    inside = Counter({id(box[0]): owners + 1})
    parts, level = box[:], box[:]
    while level:
        level = [each for each in below(level) if id(each) not in apart]
        new = {id(each): each for each in level if id(each) not in inside}
        inside.update(map(id, level))
        level = list(new.values())
        parts += level
        del new
    for count, part in zip(references(parts), parts):
        if count - ONE_OWNER + 1 > inside[id(part)] and not is_value(part):
            return None
    return parts if _are_sole_tensors(parts) else None


def _are_sole_tensors(objects: list[Any]) -> bool:
    """A view of a tensor refers to its storage, where Python's counts do not show it."""
    torch = sys.modules.get("torch")
    if torch is None or not any(issubclass(kind, torch.Tensor) for kind in set(map(type, objects)) - BUILTIN):
        return True
    count = getattr(torch._C, "_storage_Use_Count", None)  # without it, such records are simply held
    tensors = [each for each in objects if isinstance(each, torch.Tensor)]
    if count is None or any(each.layout != torch.strided for each in tensors):
        return False
    return all(count(storage._cdata) <= 2 for storage in [each.untyped_storage() for each in tensors])


def refill(container: Any, contents: Any) -> None:
    """Make a list, dict or set equal to `contents`, in place."""
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
