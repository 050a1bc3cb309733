"""Deciding which containers of a result to map, and which objects have several owners."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from itertools import islice
from typing import Any, Iterable

import numpy as np

from lightcoco._share.containers import codec, graph
from lightcoco._share.containers.keys import is_stable
from lightcoco._share.result.sets import any_reordered

LARGE_BYTES = 1 << 18  # of heap. Less, such as a list of class names, is better left a real list
_FEW, _MANY = 32, 1000
_HEAVY_ITEM_BYTES = 1 << 20
_SAMPLE = 24
_DICTS = (dict, defaultdict, OrderedDict)


def values_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def is_large_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE_BYTES and not value.dtype.hasobject


def _weight(value: Any, depth: int = 0) -> float:
    """About how much heap an object and its contents take."""
    if isinstance(value, np.ndarray):
        return 112 + value.nbytes
    if graph.is_tensor(value):
        return 400 + value.numel() * value.element_size()
    size = sys.getsizeof(value)
    if depth > 6 or isinstance(value, graph.Opaque) or not graph.mutable_among([value]):
        return size
    inner = value if isinstance(value, (dict, list, tuple)) else getattr(value, "__dict__", ())
    step = max(1, len(inner) // max(2, _SAMPLE >> depth))
    sample = [_weight(each, depth + 1) for each in islice(values_of(inner), 0, None, step)]
    return size + (sum(sample) * len(inner) / len(sample) if sample else 0)


def _is_large(value: Any) -> bool:
    if type(value) not in (list, tuple, *_DICTS) or len(value) < _FEW or getattr(value, "__dict__", None):
        return False
    weight = _weight(value)
    # A read unpickles a whole item, so of a few heavy items it is better to map each.
    if weight < LARGE_BYTES or (len(value) < _MANY and weight > len(value) * _HEAVY_ITEM_BYTES):
        return False
    return not isinstance(value, dict) or set(map(type, value)) <= {int, str} or all(map(is_stable, value))


class Plan:
    """A record is an item of a mapped container, or an object that has several owners, one of them a record."""

    def __init__(self, root: Any, given: dict[int, Any], streamed: list[Any] | None) -> None:
        """`streamed` is mapped whatever its size."""
        self._streamed = streamed
        self.containers: dict[int, Any] = {}
        self.shared: set[int] = set()  # ids of the records that others may link to
        self.given = given
        self.depth = 0
        self.reorders_a_set = False
        self._met: dict[int, Any] = {}  # outside the records
        self._met_inside: set[int] = set()
        self._storages: dict[int, np.ndarray] = {}
        self._find_containers(root)

    def _find_containers(self, root: Any) -> None:
        level = graph.mutable_among([root])
        while level:
            entered = []
            for each in level:
                if id(each) in self._met or id(each) in self.given:
                    if isinstance(each, np.ndarray) and not each.dtype.hasobject:  # perhaps the base of several views
                        self.shared.add(id(each))
                    continue
                self._met[id(each)] = each
                if each is self._streamed or _is_large(each):
                    self.containers[id(each)] = each
                else:
                    entered.append(each)
            # An object's own dict has to stay a dict, however large it is.
            states = [vars(each) for each in entered if type(getattr(each, "__dict__", None)) is dict]
            self._met.update(zip(map(id, states), states))
            level = self._below(entered + states)

    def _below(self, level: list[Any]) -> list[Any]:
        found, kinds = graph.below(level), set(map(type, level))
        self._look_for_sets(level, kinds)
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        if tensor in kinds:
            arrays = [self.array_of(each) for each in level if type(each) is tensor]
            found += [array.base for array in arrays if array is not None and isinstance(array.base, np.ndarray)]
        return found

    def _look_for_sets(self, objects: list[Any], kinds: set[type]) -> None:
        self.reorders_a_set = self.reorders_a_set or any_reordered(objects, kinds)

    def array_of(self, tensor: Any) -> np.ndarray | None:
        """As a view of one array for each storage, so that tensors that share memory go on doing so."""
        array = codec.array_of(tensor)
        if array is None or not array.size:
            return array
        storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
        if storage.data_ptr() not in self._storages:
            length = storage.size() * storage.element_size() // array.itemsize
            self._storages[storage.data_ptr()] = codec.array_of(tensor.as_strided((length,), (1,), 0))  # type: ignore[assignment]
        function, arguments = codec.reduce_view(array, self._storages[storage.data_ptr()])
        return function(*arguments)

    def reduce_tensor(self, tensor: Any) -> Any:
        return codec.reduce_tensor(tensor, self.array_of)

    def claim(self, items: list[Any]) -> list[Any]:
        """Those of a container's items that are new records: the same list, if all are. Call it before `explore`."""
        counts = graph.references(items)
        if max(counts) <= graph.ONE_OWNER:
            return items
        new: list[Any] = []
        shared = self.shared
        if shared.issuperset(map(id, items)):
            return new
        for item, count in zip(items, counts):
            if count > graph.ONE_OWNER and type(item) not in graph.SIMPLE:
                key = id(item)
                is_known = key in shared or key in self.given or key in self.containers
                shared.add(key)
                if is_known or (type(item) is np.ndarray and is_large_array(item)):
                    continue
            new.append(item)
        return items if len(new) == len(items) else new

    def explore(self, items: list[Any]) -> list[int]:
        """Walk these records. Returns the ids of the parts that may turn out to lie outside them."""
        suspects: list[int] = []
        level, depth = self._below(graph.mutable_among(items)), 0
        while level:
            depth += 1
            if self.shared.issuperset(map(id, level)):
                return [*suspects, id(level[0])]
            counts = graph.references(level)
            if max(counts) > graph.ONE_OWNER:
                level = [each for each, n in zip(level, counts) if n <= graph.ONE_OWNER or self._enters(each, suspects)]
            level = self._below(level)
        self.depth = min(max(self.depth, depth), graph.ANY_DEPTH)
        return suspects

    def _enters(self, part: Any, suspects: list[int]) -> bool:
        key = id(part)
        if self.is_outside(key):
            suspects.append(key)
            return False
        if graph.is_value(part):
            if key not in self._met_inside:
                self._met_inside.add(key)
                for level in graph.levels_of(part):
                    self._look_for_sets(level, set(map(type, level)))
            return False
        suspects.append(key)
        is_first = key not in self._met_inside
        self._met_inside.add(key)
        if not is_first or key in self._met:
            self.shared.add(key)
        return is_first

    def is_outside(self, key: int) -> bool:
        return key in self.shared or key in self.given or key in self.containers
