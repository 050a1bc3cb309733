"""Finding what refers to a container: to replace it in every place or in none, and to name its holder in the log."""

from __future__ import annotations

import gc
import inspect
import sys
import types
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Container, Iterable, Iterator

from lightcoco._base.introspection import callers
from lightcoco._base.patching import namespaces
from lightcoco._containers import graph, references
from lightcoco._kernel import backend
from lightcoco._move.result.survey import SHORT, weight

Place = Callable[[Any], None]  # puts a value there

_MOST_PLACES = 64


def places_of(containers: dict[int, Any], nearby: list[Any], searched: Container[int]) -> dict[int, list[Place]]:
    """By id, the places of each container whose references have all been found. A function's variable is no place.

    The caller must refer to the containers through this dict alone. `nearby` are the objects that most likely hold
    them. The whole heap is searched only for those in `searched`, since that takes as long as a full collection.
    """
    counts = dict(zip(containers, references.owners(list(containers.values()))))
    found: dict[int, dict[tuple[int, Any], Place]] = defaultdict(dict)

    def look_in(holders: Iterable[Any]) -> None:
        for holder in holders:
            for key, where, place in _places_in(holder, containers) if holder is not containers else ():
                found[key][where] = place

    def is_complete(key: int) -> bool:
        return len(found[key]) + 1 == counts[key]  # the one is the caller's dict

    def is_nearly_complete(key: int) -> bool:
        """Whether few references are missing. With many, it is a part of records, such as a list of classes."""
        return 0 < counts[key] - len(found[key]) - 1 <= _MOST_PLACES

    look_in(nearby)
    if missing := tuple(each for key, each in containers.items() if key in searched and is_nearly_complete(key)):
        look_in(gc.get_referrers(*missing))
    return {key: list(found[key].values()) for key in containers if is_complete(key)}


def _places_in(holder: Any, wanted: Container[int]) -> Iterator[tuple[int, tuple[int, Any], Place]]:
    """For each wanted object in `holder`: its id, what tells that place from all others, and the place."""
    kind = type(holder)
    if issubclass(kind, list):
        for index, value in enumerate(list.__iter__(holder)):
            if id(value) in wanted:
                yield id(value), (id(holder), index), partial(list.__setitem__, holder, index)
    elif issubclass(kind, dict):
        for key, value in dict.items(holder):
            if id(value) in wanted:
                yield id(value), (id(holder), id(key)), _place_in_dict(holder, key)
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError):
            if id(slot.__get__(holder)) in wanted:
                yield id(slot.__get__(holder)), (id(holder), name), partial(slot.__set__, holder)
    if (attributes := graph.attributes_of(holder)) is not None and attributes is not holder:
        yield from _places_in(attributes, wanted)


def _place_in_dict(holder: dict[Any, Any], key: Any) -> Place:
    # Python caches the attributes of classes, so a class's dict must not be written to directly.
    referrers = gc.get_referrers(holder) if dict.__contains__(holder, "__module__") else []
    classes = [each for each in referrers if issubclass(type(each), type)]
    return partial(type.__setattr__, classes[0], key) if classes else partial(dict.__setitem__, holder, key)


def slots_of(kind: type) -> dict[str, Any]:
    members = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).items())
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def largest_on_the_heap(least: float) -> tuple[float, str] | None:
    """The size of the largest list or dict in this process and what holds it, if it takes `least` bytes."""
    with suppress(Exception):  # these are any library's objects, and another thread may change them meanwhile
        found = backend.long_containers(gc.get_objects, SHORT)
        sizes = [weight(each, only_own=True) if weight(each) >= least else 0 for each in found]
        if max(sizes, default=0) >= least:
            found[:] = [found[sizes.index(max(sizes))]]
            return max(sizes), f"a {type(found[0]).__name__} that {_name_of(found)} holds"
    return None


def _name_of(box: list[Any], depth: int = 3) -> str:
    """What a user would call the object in `box`: by the attribute, the global or the variable that leads to it."""
    referrers = [each for each in gc.get_referrers(box[0]) if each is not box and type(each) is not types.FrameType]
    modules = {id(each): each.get("__name__") for each in namespaces()}
    for holder in referrers:
        attributes = holder if type(holder) is dict else graph.attributes_of(holder) or {}
        for name in [name for name, value in attributes.items() if value is box[0] and type(name) is str]:
            if id(holder) in modules:
                return f"the global `{name}` of {modules[id(holder)]}"
            owners = gc.get_referrers(holder) if attributes is holder else [holder]
            if kinds := [type(each) for each in owners if graph.attributes_of(each) is attributes]:
                return f"the attribute `{name}` of a {kinds[0].__name__}"
    outer = [each for each in referrers if type(each) in graph.BUILTIN][:1] if depth else []
    referrers.clear()
    return describe_holder(id(box[0]), "") or (_name_of(outer, depth - 1) if outer else "a closure or an iterator")


def describe_holder(key: int, otherwise: str = "a tuple, a closure, an iterator or an argument") -> str:
    """What holds the object with this id, and is no place."""
    for module, frame in callers(sys._getframe(1)):
        is_users_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED and not module.startswith("lightcoco.")
        if is_users_function and (names := [name for name, each in _variables(frame).items() if each == key]):
            return f"the variable `{names[0]}` of the running function {frame.f_code.co_name}()"
    return otherwise


def _variables(frame: types.FrameType) -> dict[str, int]:
    """The id of each variable's value."""
    box = [frame.f_locals]
    found = {name: id(value) for name, value in box[0].items()}
    # Before Python 3.13 that made a copy, which the frame keeps, and which would keep every value alive.
    if type(box[0]) is dict and references.owners(box) == [1]:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            box[0].pop(name, None)
    return found
