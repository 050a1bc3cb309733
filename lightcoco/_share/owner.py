"""The `self` of a shared method, whose attributes are the result."""

from __future__ import annotations

import inspect
import types
from typing import Any, Generic, Sequence

from lightcoco._share.containers import graph

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def has_only_attributes(kind: type) -> bool:
    """False of a subclass of list, say, which has items too."""
    written_in_python = (each.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for each in kind.__mro__[:-1])
    return all(is_python or each is Generic for each, is_python in zip(kind.__mro__, written_in_python))


def is_made_by_init(kind: Any) -> bool:
    """Whether calling this is no more than calling `__init__` on an empty object."""
    return (
        isinstance(kind, type)
        and type(kind).__call__ is type.__call__
        and kind.__new__ in (object.__new__, Generic.__new__)
        and inspect.isfunction(kind.__init__)  # type: ignore[misc]
        and has_only_attributes(kind)
    )


def is_owner(first: Any, function: Any, is_bound: bool) -> bool:
    if not inspect.isfunction(function) or not graph.mutable_among([first]) or not has_only_attributes(type(first)):
        return False
    original = inspect.unwrap(function)
    members = (vars(kind).get(function.__name__) for kind in type(first).__mro__)
    is_member = any(inspect.isfunction(each) and inspect.unwrap(each) is original for each in members)
    return is_bound or is_member or next(iter(inspect.signature(function).parameters), None) == "self"


def _slots_of(owner: Any) -> dict[str, Any]:
    members = (each for kind in type(owner).__mro__ if "__slots__" in vars(kind) for each in vars(kind).items())
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def attributes_of(owner: Any) -> dict[str, Any]:
    slots = {name: getattr(owner, name) for name in _slots_of(owner) if hasattr(owner, name)}
    return {**getattr(owner, "__dict__", {}), **slots}


def attributes_held_elsewhere(owner: Any) -> set[str]:
    """Those that something besides `owner` refers to, at any depth."""
    attributes = attributes_of(owner)
    return {name for name in attributes if graph.private_parts([attributes[name]], 2, {id(owner)}) is None}


def set_attributes(owner: Any, attributes: Sequence[tuple[str, Any]]) -> None:
    slots = _slots_of(owner)
    for name in filter(lambda name: hasattr(owner, name), slots):
        slots[name].__delete__(owner)
    getattr(owner, "__dict__", {}).clear()
    for name, value in attributes:
        if name in slots:
            slots[name].__set__(owner, value)
        else:
            vars(owner)[name] = value
