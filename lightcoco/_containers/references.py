"""All that lightcoco concludes from reference counts.

An object can be dropped, or replaced by a copy, only if nothing that lightcoco does not know of refers to it. CPython
counts the references to each object. So if the count equals the number of references that we have found ourselves,
there is no other. If it is higher, the object is kept as it is. A count that is too high thus only costs memory.

The caller's own variables count too. That is why these functions take lists, and why callers pass a single object in a
list of one (a "box") and not in a variable.
"""

from __future__ import annotations

import struct
import sys
from collections import Counter
from functools import partial
from itertools import chain
from typing import Any, Container

import numpy as np

from lightcoco._containers import codec, graph
from lightcoco._kernel import backend

# What `sys.getrefcount` gives for an object to which only the list that holds it refers. It depends on the version.
_ONLY_THE_LIST = next(map(sys.getrefcount, [[]]))
_ONE_OWNER = _ONLY_THE_LIST + 1


def owners(objects: list[Any]) -> list[int]:
    """How many references each object has, besides its place in this list."""
    return [count - _ONLY_THE_LIST for count in map(sys.getrefcount, objects)]


def have_one_owner(objects: list[Any]) -> bool:
    return max(map(sys.getrefcount, objects), default=0) <= _ONE_OWNER


def _plain_snapshot(item: Any, links: Container[int]) -> tuple[Any, ...]:
    """Notes of all that is in a record, and last about how many bytes it takes. Empty unless the record is simple.

    Simple means a tree of lists, tuples, dicts and arrays, each with one owner. Its leaves are values that no edit can
    reach, and the objects whose ids are in `links`. The notes hold the leaves themselves, and a copy of each array.
    """
    notes: list[Any] = []
    if not _note(item, notes, links, 0):
        return ()
    return (*notes, 8 * len(notes) + sum(len(each) for each in notes if type(each) in (str, bytes)))


def _note(value: Any, notes: list[Any], links: Container[int], depth: int) -> bool:
    kind = type(value)
    if depth > graph.ANY_DEPTH:
        return False
    if kind is np.ndarray:
        return _note_array(value, notes, links)
    if kind not in graph.BUILTIN or (kind is dict and not graph.SIMPLE.issuperset(map(type, value))):
        return False
    notes += kind, len(value)
    parts = list(chain.from_iterable(value.items()) if kind is dict else value)
    if graph.SIMPLE.issuperset(map(type, parts)):
        notes += parts
        return True
    for count, part in zip(owners(parts), parts):
        if count == 1 and type(part) in (*graph.BUILTIN, np.ndarray):
            if not _note(part, notes, links, depth + 1):
                return False
        elif issubclass(type(part), type):  # it cannot be noted, since there a class marks the start of a container
            return False
        elif type(part) in graph.VALUES or id(part) in links or (type(part) is tuple and not part):
            notes.append(part)
        else:
            return False
    return True


def _note_array(array: np.ndarray, notes: list[Any], links: Container[int]) -> bool:
    if not array.flags.c_contiguous or array.dtype.kind not in "biufcSU":
        return False
    notes += np.ndarray, array.dtype, not array.flags.writeable, struct.pack(f"{array.ndim}n", *array.shape)
    if type(array.base) is np.ndarray:
        notes += array.base, codec.address(array)
        return id(array.base) in links
    if not has_private_memory(array):
        return False
    notes.append(array.tobytes())
    return True


def has_private_memory(array: np.ndarray) -> bool:
    """If not, whatever else has that memory (an array, a tensor, a mapped file) can change the array."""
    base: list[Any] = [array.base]
    return base[0] is None or type(base[0]) is bytes or (type(base[0]) is bytearray and have_one_owner(base))


def _plain_is_untouched(held: dict[int, Any], number: int, notes: tuple[Any, ...]) -> bool:
    """Whether only `held` refers to that record or any part of it, and it is exactly as the snapshot has it."""
    if not notes or owners([held[number]]) != [1]:
        return False
    now = _plain_snapshot(held[number], set(map(id, notes)))
    return len(now) == len(notes) and all(map(_is_same, now, notes))


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other) or type(one) not in graph.SIMPLE:
        return one is other
    return struct.pack("d", one) == struct.pack("d", other) if type(one) is float else one == other


snapshot: Any = _plain_snapshot
is_untouched: Any = _plain_is_untouched
if hasattr(backend, "snapshot"):  # the same, from _kernel/c/objects.c
    snapshot = partial(backend.snapshot, np.ndarray, graph.VALUES)
    is_untouched = partial(backend.is_untouched, np.ndarray)


def private_parts(box: list[Any], known_owners: int, apart: Container[int] = ()) -> list[Any] | None:
    """The item in `box` and all its mutable parts, or None if anything outside refers to one of them.

    `known_owners` is how many references to the item are expected, besides the box. Objects whose ids are in `apart` do
    not count as parts.
    """
    inside = Counter({id(box[0]): known_owners + 1})
    parts, level = box[:], box[:]
    while level:
        level = [each for each in graph.below(level) if id(each) not in apart]
        new = {id(each): each for each in level if id(each) not in inside}
        inside.update(map(id, level))
        level = list(new.values())
        parts += level
        del new
    for count, part in zip(owners(parts), parts):
        if count > inside[id(part)] and not graph.is_value(part):
            return None
    return parts if _are_sole_tensors(parts) else None


def _are_sole_tensors(objects: list[Any]) -> bool:
    """A view of a tensor refers to its storage, where Python's counts do not show it."""
    torch = sys.modules.get("torch")
    if torch is None or not any(issubclass(kind, torch.Tensor) for kind in set(map(type, objects)) - graph.BUILTIN):
        return True
    count = getattr(torch._C, "_storage_Use_Count", None)  # without it, such records are simply held
    tensors = [each for each in objects if isinstance(each, torch.Tensor)]
    if count is None or any(each.layout != torch.strided for each in tensors):
        return False
    return all(count(storage._cdata) <= 2 for storage in [each.untyped_storage() for each in tensors])
