"""Which containers are worth mapping, and which objects inside them have several owners.

A record is an item of a mapped container, or an object that several records, or a record and the rest of a result, have
in common. Each is written once, and its other owners get a link to it.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, defaultdict
from itertools import islice
from typing import Any, Container, Iterable, Iterator, NamedTuple

import numpy as np

from lightcoco._containers import FreshList, SharedDict, SharedSequence, graph, references
from lightcoco._containers.mappings import has_stable_hash
from lightcoco._containers.sequences import SHORT
from lightcoco._share.heap import MIB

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


def weight(value: Any, depth: int = 0) -> float:
    """About how much heap an object and its contents take."""
    kind = type(value)
    if kind in graph.VALUES or issubclass(kind, graph.Opaque):
        return 0 if value is None else sys.getsizeof(value)
    if issubclass(kind, np.ndarray):
        return 112 + value.nbytes
    if graph.is_tensor(value):
        return 400 + value.numel() * value.element_size()
    inner = value if kind in (list, tuple, *DICTS) else graph.attributes_of(value)
    if not inner or depth > 6:
        return sys.getsizeof(value)
    is_whole = depth == 0 and len(inner) <= _WEIGHED_WHOLE  # one item of a few may hold all the data
    sample = list(values_of(inner)) if is_whole else sample_of(inner, max(2, _SAMPLE >> depth))
    keys = weight(next(iter(inner)), depth + 1) * len(inner) if kind in DICTS and len(inner) >= FEW else 0
    return sys.getsizeof(value) + keys + sum(weight(each, depth + 1) for each in sample) * len(inner) / len(sample)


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
    """A run of a container's items."""

    number: int
    inner: list[int]  # the ids of the parts inside those items that have several owners


class Survey:
    """One walk over all that is inside some containers. It does not enter the objects whose ids are in `outside`."""

    def __init__(self, outside: Container[int] = ()) -> None:
        self.containers: dict[int, Any] = {}  # these, and all below, are by id
        self.chunks: dict[int, list[Chunk]] = {}
        self.neighbours: dict[int, set[int]] = defaultdict(set)  # containers that have an object in common
        # Of the objects that have several owners:
        self.objects: list[Any] = []
        self.references: Counter[int] = Counter()  # those that the walk has found
        self.first_chunk: dict[int, int] = {}
        self._outside = outside
        self._container_of_chunk: list[int] = []

    def add(self, containers: Iterable[Any]) -> None:
        new = {}
        for container in containers:
            new[id(container)] = container
            for group in groups_in(container):
                new[id(group)] = group
        self.containers.update(new)
        # Lists of groups go last: a record that is first met as an item is written by the quicker way.
        for key in sorted(new, key=lambda key: type(next(iter(values_of(new[key])))) is list):
            self.chunks[key] = [self._walk(key, items) for items in chunks_of(values_of(new[key]))]

    def container_of(self, key: int) -> int:
        """The container in which an object with several owners was first met."""
        return self._container_of_chunk[self.first_chunk[key]]

    def shared(self) -> set[int]:
        return {key for key, count in self.references.items() if count > 1}

    def held_elsewhere(self) -> list[Any]:
        """The objects to which something outside the containers refers."""
        counts = references.owners(self.objects)
        return [each for each, count in zip(self.objects, counts) if count > self.references[id(each)]]

    def look_at(self, container: int, objects: list[Any]) -> None:
        """For subclasses. It is given all that the walk meets, apart from numbers and strings."""

    def parts_of(self, level: list[Any]) -> list[Any]:
        return graph.parts_of(level)

    def _walk(self, container: int, items: list[Any]) -> Chunk:
        chunk = Chunk(len(self._container_of_chunk), [])
        self._container_of_chunk.append(container)
        level, depth = [each for each in items if type(each) not in graph.SIMPLE], 0
        items.clear()  # its references would count as owners
        while level:
            self.look_at(container, level)
            level = graph.mutable_among(level)
            if not references.have_one_owner(level):
                level = self._to_enter(container, chunk, level, is_inner=depth > 0)
            level, depth = self.parts_of(level), depth + 1
        return chunk

    def _to_enter(self, container: int, chunk: Chunk, level: list[Any], is_inner: bool) -> list[Any]:
        """Counts the objects that have several owners. Each is entered only when it is first met."""
        keys, entered = list(map(id, level)), []
        if not all(map(self.first_chunk.__contains__, keys)):
            keys = []
            for count, part in zip(references.owners(level), level):
                key = id(part)
                if count <= 1 or (type(part) in (tuple, frozenset) and len(part) < FEW and graph.is_value(part)):
                    entered.append(part)
                elif key in self.containers or key in self._outside:
                    chunk.inner.append(key)
                    self.neighbours[container].update({key} & self.containers.keys())
                else:
                    keys.append(key)
                    if key not in self.first_chunk:
                        self.first_chunk[key] = chunk.number
                        self.objects.append(part)
                        entered.append(part)
                        is_inner = is_inner or is_large_array(part)  # it becomes a blob, to which the item links
        self.references.update(keys)
        self.neighbours[container].update(self._container_of_chunk[each] for each in {*map(self.first_chunk.get, keys)})  # type: ignore[index]
        if is_inner:
            chunk.inner.extend(keys)
        return entered
