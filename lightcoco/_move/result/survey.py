"""Which containers are worth mapping, and which objects inside them have several owners.

A record is an item of a mapped container, or an object that several records, or a record and the rest of a result, have
in common. Each is written once, and its other owners get a link to it.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from itertools import islice
from typing import Any, Collection, Iterable, Iterator, NamedTuple

import numpy as np

from lightcoco._base.log import MIB
from lightcoco._containers import FreshList, SharedDict, SharedSequence, graph, references
from lightcoco._containers.mappings import has_stable_hash
from lightcoco._containers.sequences import SHORT
from lightcoco._move.result.numbering import NONE, Numbering

FEW = 32  # a container with fewer items is never mapped itself
LARGE_ARRAY = 1 << 18
CHUNK = 256
DICTS = (dict, defaultdict, OrderedDict)
_SAMPLE = 24
_WEIGHED_WHOLE = 128
_MOST_GROUPS = 1 << 14  # each takes some heap in every process


def values_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def sample_of(container: Any, count: int = _SAMPLE) -> list[Any]:
    step = max(1, len(container) // count)
    return list(islice(container.values(), 0, None, step) if isinstance(container, dict) else container[::step])


def chunks_of(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, CHUNK)), [])


def is_large_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE_ARRAY and not value.dtype.hasobject


def weight(value: Any, only_own: bool = False, depth: int = 0) -> float:
    """About how much heap an object and its contents take.

    With `only_own`, a part with several owners, such as a number that a load has shared, counts for its share alone.
    That takes a larger sample.
    """
    kind = type(value)
    if kind in graph.VALUES or issubclass(kind, graph.Opaque):
        return 0 if value is None else sys.getsizeof(value)
    if issubclass(kind, np.ndarray):
        return 112 + value.nbytes
    if graph.is_tensor(value):
        return 400 + value.numel() * value.element_size()
    inner = value if kind in (list, tuple, *DICTS) else graph.attributes_of(value)
    if not inner or depth > 6 or (inner is not value and graph.is_value(value)):
        return sys.getsizeof(value)
    is_whole = depth == 0 and len(inner) <= _WEIGHED_WHOLE  # one item of a few may hold all the data
    count = 256 >> 2 * depth if only_own else _SAMPLE >> depth
    sample = list(values_of(inner)) if is_whole else sample_of(inner, max(2, count))
    weights = [weight(each, only_own, depth + 1) for each in sample]
    if only_own:
        for place, owners in enumerate(references.owners(sample)):
            if depth or type(sample[place]) not in graph.BUILTIN:  # a record counts whole, though indexes hold it too
                weights[place] /= max(1, owners)
    elif kind in DICTS and len(inner) >= FEW:
        weights.append(weight(next(iter(inner)), depth=depth + 1) * len(sample))  # for the keys
    return sys.getsizeof(inner) + sum(weights) * len(inner) / len(sample)


def can_be_mapped(value: Any) -> bool:
    return type(value) in (list, tuple, *DICTS) and len(value) >= FEW and not graph.attributes_of(value)


def has_stable_keys(container: Any) -> bool:
    is_dict = isinstance(container, dict)
    return not is_dict or set(map(type, container)) <= {int, str} or all(map(has_stable_hash, container))


def groups_in(container: Any) -> Iterator[Any]:
    """Items that are large containers themselves, such as a class's records. A read would decode all of one."""
    if len(container) > _MOST_GROUPS:
        return
    found = [each for each in values_of(container) if type(each) in (list, *DICTS) and len(each) > SHORT]
    for count, group in zip(references.owners(found), found):
        if count == 1 and (type(group) is list or (weight(group) >= MIB and has_stable_keys(group))):
            yield group
            yield from groups_in(group)


def tables_of(stand_in: Any) -> list[Any]:
    """Where a stand-in's items come from. The last table holds what the program has put in."""
    items = stand_in._values if isinstance(stand_in, SharedDict) else stand_in
    return items._slots.tables if isinstance(items, (SharedSequence, FreshList)) else []


class Chunk(NamedTuple):
    """A run of a container's items. The numbers are those that the survey gives to objects with several owners."""

    items: np.ndarray  # the number of each, or NONE
    inner: np.ndarray  # a number for each reference inside those that were first met here
    first: int  # the lowest number that was given out here


class Survey:
    """One walk over all that is inside some containers. It does not enter the objects whose ids are in `outside`."""

    def __init__(self, outside: Iterable[int] = ()) -> None:
        self.containers: dict[int, Any] = {}  # these, and all below, are by id
        self.chunks: dict[int, list[Chunk]] = {}
        self.numbering = Numbering()
        self.stops = set(outside)
        self._ids = np.zeros(0, np.uint64)  # by number
        self._firsts: list[int] = []  # the lowest number of each container in `chunks`
        self._constants: list[int] = []  # the numbers of objects whose copies are as good, such as enums

    def add(self, containers: Iterable[Any]) -> None:
        new = {}
        for container in containers:
            new[id(container)] = container
            for group in groups_in(container):
                new[id(group)] = group
        self.containers.update(new)
        self.stops.update(new)
        # Lists of groups go last: a record that is first met as an item is written by the quicker way.
        for key in sorted(new, key=lambda key: type(next(iter(values_of(new[key])))) is list):
            self._firsts.append(len(self.numbering.objects))
            self.chunks[key] = [self._walk(key, items) for items in chunks_of(values_of(new[key]))]

    def has_met(self, value: Any) -> bool:
        """Of an object with several owners."""
        return self.numbering.number_of(value) != NONE

    def among(self, ids: Collection[int]) -> np.ndarray:
        """By number, whether an object's id is among these. As in all such arrays, a last place stands for NONE."""
        if len(self._ids) < len(self.numbering.objects):
            self._ids = np.fromiter(map(id, self.numbering.objects), np.uint64)
        return np.append(np.isin(self._ids, np.fromiter(ids, np.uint64)), False)

    def references_in(self, key: int) -> np.ndarray:
        found = np.concatenate([each for chunk in self.chunks[key] for each in (chunk.items, chunk.inner)])
        return found[found != NONE]

    def containers_of(self, numbers: np.ndarray) -> list[int]:
        """Those in which these objects were first met."""
        keys = list(self.chunks)
        return [keys[each] for each in np.flatnonzero(np.bincount(np.searchsorted(self._firsts, numbers, "right") - 1))]

    def is_part(self) -> np.ndarray:
        """By number, whether an object is a mutable part of the containers."""
        found = ~self.among(self.stops)
        found[[*self._constants, NONE]] = False
        return found

    def _references(self) -> np.ndarray:
        found = np.concatenate([np.zeros(0, np.int64), *map(self.references_in, self.chunks)])
        return np.bincount(found, minlength=len(self.numbering.objects) + 1)

    def shared(self) -> np.ndarray:
        """By number, whether several references to an object were found."""
        return self.is_part() & (self._references() > 1)

    def held_elsewhere(self) -> list[Any]:
        """The objects to which something outside the containers refers."""
        is_held = np.append(references.owners(self.numbering.objects), 0) > self._references()
        return [self.numbering.objects[each] for each in np.flatnonzero(is_held & self.is_part())]

    def look_at(self, container: int, objects: list[Any]) -> None:
        """For subclasses. It is given all that the walk meets, apart from numbers, strings, lists, tuples and dicts."""

    def parts_of(self, level: list[Any]) -> list[Any]:
        return graph.parts_of(level)

    def _walk(self, container: int, level: list[Any]) -> Chunk:
        first = len(self.numbering.objects)
        items, inner, others = self.numbering.walk(level, self.stops)
        level.clear()  # its references would count as owners
        found = [inner]
        while others:
            self.look_at(container, others)
            level = self.parts_of(graph.mutable_among(others))
            others.clear()
            *numbers, others = self.numbering.walk(level, self.stops)
            level.clear()
            found += [each[each != NONE] for each in numbers]
        for number, each in enumerate(self.numbering.objects[first:] if len(found) > 1 else (), first):
            if type(each) not in graph.BUILTIN and graph.is_value(each):
                self._constants.append(number)
        return Chunk(items, np.concatenate(found), first)
