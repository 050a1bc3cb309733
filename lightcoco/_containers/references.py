"""All that lightcoco concludes from reference counts.

An object can be dropped, or replaced by a copy, only if nothing that lightcoco does not know of refers to it. CPython
counts the references to each object. So if the count equals the number of references that we have found ourselves,
there is no other. If it is higher, the object is kept as it is. A count that is too high thus only costs memory.

The caller's own variables count too. That is why these functions take lists, and why callers pass a single object in a
list of one (a "box") and not in a variable.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from typing import Any, Container

import numpy as np

from lightcoco._containers import graph

# Held by all that takes several steps to change a stand-in, or to count references.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

# What `sys.getrefcount` gives for an object to which only the list that holds it refers. It depends on the version.
_ONLY_THE_LIST = next(map(sys.getrefcount, [[]]))
_ONE_OWNER = _ONLY_THE_LIST + 1


def owners(objects: list[Any]) -> list[int]:
    """How many references each object has, besides its place in this list."""
    return [count - _ONLY_THE_LIST for count in map(sys.getrefcount, objects)]


def have_one_owner(objects: list[Any]) -> bool:
    return max(map(sys.getrefcount, objects), default=0) <= _ONE_OWNER


def has_private_memory(array: np.ndarray) -> bool:
    """If not, whatever else has that memory (an array, a tensor, a mapped file) can change the array."""
    base: list[Any] = [array.base]
    return base[0] is None or type(base[0]) is bytes or (type(base[0]) is bytearray and have_one_owner(base))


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
    # Another thread may have added a part, and let go of the one that it added it to, between the walk and the count.
    has_grown = any(id(each) not in inside and id(each) not in apart for each in graph.below(parts))
    return None if has_grown or not _are_sole_tensors(parts) else parts


def _are_sole_tensors(objects: list[Any]) -> bool:
    """A view of a tensor refers to its storage, where Python's counts do not show it."""
    torch = sys.modules.get("torch")
    if torch is None or not any(issubclass(kind, torch.Tensor) for kind in set(map(type, objects)) - graph.BUILTIN):
        return True
    count = getattr(torch._C, "_storage_Use_Count", None)  # without it, such records are simply held
    tensors = [each for each in objects if isinstance(each, torch.Tensor)]
    if count is None or any(each.layout != torch.strided or each.is_shared() for each in tensors):
        return False
    return all(count(storage._cdata) <= 2 for storage in [each.untyped_storage() for each in tensors])
