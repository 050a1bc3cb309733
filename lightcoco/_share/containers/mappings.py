"""Stand-ins for large dicts: the keys and values that were there at first, and what has changed since."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import ItemsView, Mapping, MutableMapping, ValuesView
from reprlib import recursive_repr
from typing import Any, Iterator, Sequence

import numpy as np

from lightcoco._base.operators import Keys
from lightcoco._base.serialisers import StandIn
from lightcoco._share.containers.disguise import disguise
from lightcoco._share.containers.graph import Opaque
from lightcoco._share.containers.keys import index_of, stable_hash
from lightcoco._share.containers.sequences import SharedList
from lightcoco._share.containers.slots import Slots, as_array


class _Keys(Keys):
    _mapping: SharedDict

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._mapping)


class _Values(ValuesView):
    _mapping: SharedDict

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._walk(self._mapping._values, dict.values)

    def __reversed__(self) -> Iterator[Any]:
        return map(self._mapping.__getitem__, reversed(self._mapping))


class _Items(ItemsView):
    _mapping: SharedDict

    def __contains__(self, item: Any) -> bool:
        return isinstance(item, tuple) and len(item) == 2 and item[0] in self._mapping and super().__contains__(item)

    def __iter__(self) -> Iterator[Any]:
        return zip(self._mapping, self._mapping.values())

    def __reversed__(self) -> Iterator[Any]:
        return ((key, self._mapping[key]) for key in reversed(self._mapping))


class SharedDict(Opaque, StandIn, MutableMapping):
    __class__ = disguise(dict)

    def __init__(self, *pairs: Any, **named: Any) -> None:
        self.fill(SharedList(), SharedList(), Slots(), Slots())
        self.update(*pairs, **named)

    def fill(self, keys: Any, values: Any, hashes: Slots, positions: Slots) -> None:
        self._keys, self._values, self._hashes, self._positions = keys, values, hashes, positions
        self._removed: set[int] = set()
        self._replaced: dict[int, Any] = {}
        self._added: dict[Any, Any] = {}

    @classmethod
    def over(cls, keys: Sequence[Any], values: Any) -> Any:
        """`keys` are distinct numbers, strings, or tuples of those. `values` is a SharedList or a source for one."""
        made = cls()
        hashes, positions = (Slots((), as_array(each)) for each in index_of(keys))
        made.fill(keys, values if isinstance(values, SharedList) else SharedList.over(values), hashes, positions)
        return made

    def _find(self, key: Any) -> int | None:
        hashes, wanted = self._hashes.codes, stable_hash(key)
        at = bisect_left(hashes, wanted)
        while at < len(hashes) and hashes[at] == wanted:
            position = self._positions.codes[at]
            if position not in self._removed and self._keys[position] == key:
                return position
            at += 1
        return None

    def __len__(self) -> int:
        return len(self._keys) - len(self._removed) + len(self._added)

    def __contains__(self, key: Any) -> bool:
        return key in self._added or self._find(key) is not None

    def __getitem__(self, key: Any) -> Any:
        position = self._find(key)
        if position is not None:
            return self._replaced[position] if position in self._replaced else self._values[position]
        return self._added[key] if key in self._added else self._missing(key)

    def _missing(self, key: Any) -> Any:
        raise KeyError(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        position = self._find(key)
        if position is None:
            self._added[key] = value
        else:
            self._replaced[position] = value

    def __delitem__(self, key: Any) -> None:
        position = self._find(key)
        if position is None:
            del self._added[key]
        else:
            self._removed.add(position)
            self._replaced.pop(position, None)

    def _walk(self, first: Any, view: Any, order: Any = iter) -> Iterator[Any]:
        size = len(self)
        if order is reversed:
            yield from reversed(view(self._added))
        for position in order(range(len(first))):
            if position not in self._removed:
                is_replaced = first is self._values and position in self._replaced
                yield self._replaced[position] if is_replaced else first[position]
                if len(self) != size:
                    raise RuntimeError("dictionary changed size during iteration")
        if order is iter:
            yield from view(self._added)

    def __iter__(self) -> Iterator[Any]:
        return self._walk(self._keys, dict.keys)

    def __reversed__(self) -> Iterator[Any]:
        return self._walk(self._keys, dict.keys, reversed)

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    # The inherited versions of these three would call a defaultdict's factory.
    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(key) if key in self else {}.pop(key, *default)

    def popitem(self) -> tuple[Any, Any]:
        for key in reversed(self):
            return key, self.pop(key)
        raise KeyError("popitem(): dictionary is empty")

    def clear(self) -> None:
        self.fill(SharedList(), SharedList(), Slots(), Slots())

    def copy(self) -> Any:
        made = type(self)()
        vars(made).update(vars(self), **{name: vars(self)[name].copy() for name in ("_removed", "_replaced", "_added")})
        return made

    def __copy__(self) -> Any:
        return self.copy()

    fromkeys = dict.fromkeys

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and all(key in other and other[key] in (value,) for key, value in self.items())

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other) if isinstance(other, dict) else NotImplemented

    def __ror__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        merged = other.copy()
        merged.update(self)
        return merged

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """To numpy, a dict is one object. Anything else with a length and items would be the list of its keys."""
        box = np.empty((), object)
        box[()] = self
        return box if dtype is None else box.astype(dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (), vars(self)

    @recursive_repr("{...}")
    def __repr__(self) -> str:
        return repr(dict(self.items()))
