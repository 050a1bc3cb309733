"""Sets whose copies are equal to them, but iterate in another order. That order follows from a set's history."""

from __future__ import annotations

import os
from enum import Enum
from pathlib import PurePath
from typing import Any, Collection, Iterable

REORDERED = "a copy of a set in its result iterates in another order; return a list or a dict in its place"

_SETS = (set, frozenset)
_HASHED_AS_TEXT = (str, bytes, Enum, PurePath)
_HAS_HASH_SEED = os.environ.get("PYTHONHASHSEED", "").isdigit()


def any_reordered(objects: Iterable[Any], kinds: Collection[type]) -> bool:
    """`kinds` are the types of `objects`."""
    if not any(issubclass(kind, _SETS) for kind in kinds):
        return False
    return any(_is_reordered(each) for each in objects if isinstance(each, _SETS))


def _is_reordered(members: Collection[Any]) -> bool:
    order = list(members)
    return not any(map(_hashes_anew_in_every_run, order)) and order != list(set(order))  # as pickle fills it


def _hashes_anew_in_every_run(member: Any) -> bool:
    """If so, the set has no order that a script could depend on."""
    if isinstance(member, (tuple, frozenset)):
        return any(map(_hashes_anew_in_every_run, member))
    is_hashed_by_address = member is not None and type(member).__hash__ is object.__hash__
    return is_hashed_by_address or (not _HAS_HASH_SEED and isinstance(member, _HASHED_AS_TEXT))
