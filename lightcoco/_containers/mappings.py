"""Stand-ins for large dicts: the keys and values that were there at first, and what has changed since."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import ItemsView, KeysView, MutableMapping, ValuesView
from reprlib import recursive_repr
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np
import xxhash

from lightcoco._containers.references import LOCK
from lightcoco._containers.sequences import SharedList
from lightcoco._containers.slots import INTEGERS, Slots, as_codes
from lightcoco._containers.stand_in import SavedByValue, StandIn, ask_real, disguise, real
from lightcoco._kernel import backend, is_compiled

_STABLE = {int, str, bytes, bool, float}


def stable_hash(key: Any) -> int:
    """As with `hash`, equal keys have equal ones. But these are the same in every process."""
    if isinstance(key, str):
        key = str.encode(key, "utf-8", "surrogatepass")
    if isinstance(key, bytes):
        return xxhash.xxh3_64_intdigest(key) >> 1
    if isinstance(key, tuple):
        return hash(tuple(map(stable_hash, key)))
    return 0 if key is None else hash(key)


def has_stable_hash(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(has_stable_hash, key))
    return key is None or ((type(key) in _STABLE or isinstance(key, (np.integer, np.str_))) and key == key)


def index_of(keys: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The keys' hashes in order, and the position of the key that has each."""
    hashes = np.fromiter(map(hash if set(map(type, keys)) == {int} else stable_hash, keys), np.int64, len(keys))
    order = np.argsort(hashes, kind="stable")
    return hashes[order], order


class _View(StandIn):
    _mapping: Any
    __reversed__, __repr__ = ask_real("__reversed__"), ask_real("__repr__")


class _SetView(_View):
    """A set's order follows from how it was made, so these make theirs as a real dict's views do."""

    __sub__, __rsub__, __or__, __ror__ = map(ask_real, ("__sub__", "__rsub__", "__or__", "__ror__"))
    __xor__, __rxor__, __and__, __rand__ = map(ask_real, ("__xor__", "__rxor__", "__and__", "__rand__"))


class _Keys(_SetView, KeysView):
    def _real(self) -> Any:
        return dict.fromkeys(self).keys()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping)


class _Items(_SetView, ItemsView):
    def _real(self) -> Any:
        return dict(self).items()

    def __iter__(self) -> Iterator[Any]:
        return zip(self._mapping, self._mapping.values())

    def __contains__(self, item: Any) -> bool:
        return isinstance(item, tuple) and len(item) == 2 and item[0] in self._mapping and super().__contains__(item)


class _Values(_View, ValuesView):
    def _real(self) -> Any:
        return dict(self._mapping.items()).values()

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._iterate(self._mapping._values, self._mapping._replaced, "values")


def _change_real(name: str) -> Callable[..., Any]:
    """A method that turns the stand-in into a wrapper of the real dict for good, and calls the method on that."""

    def method(self: SharedDict, *arguments: Any, **named: Any) -> Any:
        with LOCK:
            self._reset(self._real() if len(self._keys) else self._added)
            return getattr(self._added, name)(*arguments, **named)

    return method


class SharedDict(SavedByValue, StandIn, MutableMapping):
    _kind: Any = dict
    __class__ = disguise(dict)
    _keys_are_hashes = False
    _removed: set[int]  # positions among the first keys
    _replaced: dict[int, Any]  # values, by those positions
    _added: dict[Any, Any]

    def __init__(self, *pairs: Any, **named: Any) -> None:
        self._reset(self._empty())
        self.update(*pairs, **named)

    def _empty(self) -> Any:
        return self._kind()

    def _reset(self, added: dict[Any, Any]) -> None:
        empty = {"_keys": SharedList(), "_values": SharedList(), "_hashes": Slots(), "_positions": Slots()}
        vars(self).update(empty, _removed=set(), _replaced={}, _added=added)  # at once, whatever interrupts

    def fill(self, keys: Any, values: Any, *index: Slots) -> Any:
        """Give an empty one its first contents, and return it. `index` is `index_of(keys)`, if that is at hand."""
        self._hashes, self._positions = index or [Slots((), as_codes(each)) for each in index_of(keys)]
        self._keys, self._values = keys, values
        self._keys_are_hashes = type(keys) is SharedList and keys._slots.tables == [INTEGERS, {}]
        return self

    def sorted_keys(self) -> Any:
        """`sorted(self)`, which takes no memory if the index has them in that order."""
        is_indexed = self._keys_are_hashes and not (self._removed or self._added)
        return SharedList.of(Slots([INTEGERS], self._hashes.__getstate__()[1])) if is_indexed else sorted(self)

    def _find(self, key: Any) -> int | None:
        hashes, wanted = self._hashes.codes, hash(key) if type(key) is int else stable_hash(key)
        if type(hashes) is range:
            at = wanted - hashes.start if wanted in hashes else len(hashes)
        else:
            at = bisect_left(hashes, wanted)
        while at < len(hashes) and hashes[at] == wanted:
            position = self._positions.codes[at]
            if position not in self._removed and (wanted if self._keys_are_hashes else self._keys[position]) == key:
                return position
            at += 1
        return None

    def __len__(self) -> int:
        return len(self._keys) - len(self._removed) + len(self._added)

    def _has(self, key: Any) -> bool:
        with LOCK:
            return key in self._added or self._find(key) is not None

    def _item(self, key: Any) -> Any:
        with LOCK:
            position = self._find(key)
            if position is not None:
                return self._replaced[position] if position in self._replaced else self._values[position]
            if key in self._added or not hasattr(self, "__missing__"):
                return self._added[key]
        return self.__missing__(key)

    # The kernel finds integers among the first keys, and calls the two methods above for all else.
    __contains__: Any = backend.mapping_has if is_compiled() else _has
    __getitem__: Any = backend.mapping_item if is_compiled() else _item

    def __setitem__(self, key: Any, value: Any) -> None:
        with LOCK:
            position = self._find(key)
            if position is None:
                self._added[key] = value
            else:
                self._replaced[position] = value

    def __delitem__(self, key: Any) -> None:
        with LOCK:
            position = self._find(key)
            if position is None:
                del self._added[key]
            else:
                self._removed.add(position)
                self._replaced.pop(position, None)

    def _iterate(self, items: Iterable[Any], replaced: dict[int, Any], view: str) -> Iterator[Any]:
        keys, removed, added = self._keys, self._removed, self._added
        growth = len(added) - len(removed)
        for position, item in enumerate(items):
            if not (removed and position in removed):  # most dicts have no changes, and these tests are quickest then
                yield replaced.get(position, item) if replaced else item
                if ((added or removed or growth) and len(added) - len(removed) != growth) or self._keys is not keys:
                    raise RuntimeError("dictionary changed size during iteration")
        yield from getattr(added, view)()

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(self._keys._slots.codes if self._keys_are_hashes else self._keys, {}, "keys")

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    # The inherited versions of these three would call a defaultdict's factory.
    def get(self, key: Any, default: Any = None) -> Any:
        with LOCK:
            return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        with LOCK:
            if key not in self:
                self[key] = default
            return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        with LOCK:
            return super().pop(key) if key in self else {}.pop(key, *default)

    def clear(self) -> None:
        with LOCK:
            self._reset(self._empty())

    def _by_reference(self) -> tuple[Any, ...]:
        with LOCK:
            changes = {name: vars(self)[name].copy() for name in ("_removed", "_replaced", "_added")}
            return type(self), (), {**vars(self), **changes}

    def copy(self) -> Any:
        made = type(self)()
        vars(made).update(self._by_reference()[2])
        return made

    __copy__ = copy

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """To numpy, a dict is one object. Anything else with a length and items would be the list of its keys."""
        box = np.empty((), object)
        box[()] = self
        return box if dtype is None else box.astype(dtype)

    def _real(self) -> Any:
        made = self._empty()
        made.update(self.items())
        return made

    def _by_value(self) -> tuple[Any, ...]:
        return self._kind, (), None, None, iter(self.items())

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        return len(self) == len(other) and self._real() == real(other)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.keys())

    __or__, __ror__ = ask_real("__or__"), ask_real("__ror__")
    __repr__ = recursive_repr("{...}")(ask_real("__repr__"))
    popitem = _change_real("popitem")
    fromkeys = dict.fromkeys


class SharedDefaultDict(SharedDict):
    _kind = defaultdict
    __class__ = disguise(defaultdict)

    def __init__(self, default_factory: Any = None, *pairs: Any, **named: Any) -> None:
        self.default_factory = default_factory
        super().__init__(*pairs, **named)

    def _reset(self, added: dict[Any, Any]) -> None:
        super()._reset(added if type(added) is dict else dict(added))  # only `__missing__` may call the factory

    def _empty(self) -> Any:
        return defaultdict(self.default_factory)

    def _by_value(self) -> tuple[Any, ...]:
        return defaultdict, (self.default_factory,), None, None, iter(self.items())

    def __missing__(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        return self.setdefault(key, self.default_factory())


class SharedOrderedDict(SharedDict):
    _kind = OrderedDict
    __class__ = disguise(OrderedDict)
    move_to_end = _change_real("move_to_end")
