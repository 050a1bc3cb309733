"""Keeping edits to records that are read on demand.

Each record that is handed out is held, so that the next read gives the same object. Once nothing else refers to it, at
any depth, it is let go: it is compared with what the source gave, and only the difference is kept. The kernel does this
for records of plain data, each step at once. For any other record it asks `_pickled_edit`.

A record may have a part that other records, or the program, have too. The source then gives a link in that part's
place: the number of another record, a key of `Keeper.outside`, or the key of another keeper there with a number added.
"""

from __future__ import annotations

import enum
import weakref
from types import BuiltinFunctionType, ModuleType
from typing import Any, Callable, Iterator

import numpy as np

from lightcoco._containers import codec, graph, plain_keeper, references
from lightcoco._kernel import backend, is_compiled

# Records of this size in all stay after their last use. So few are still in the processor's cache when they go.
_YOUNG_BYTES = 1 << 16
# What an edit names by its place here, and does not copy.
_SYMBOLS = (*codec.NAMED_NANS, *map(np.dtype, "?bBhHiIlLqQefdFD"))

KEEPERS: weakref.WeakSet[Keeper] = weakref.WeakSet()


def _array_from(data: bytes, shape: tuple[int, ...], dtype: np.dtype, writeable: bool) -> np.ndarray:
    array = np.ndarray(shape, dtype, data).copy()
    array.flags.writeable = writeable
    return array


Core: Any = backend.KeeperCore if is_compiled() else plain_keeper.KeeperCore
if is_compiled():
    backend.set_vocabulary(np.ndarray, enum.Enum, (_array_from, codec.view_of, *codec.SCALAR_TYPES), graph.VALUES)


class Source:
    """Numbered records. Each read gives a new object, equal to that of every other read. This one asks a sequence."""

    first_linked = 2**63 - 1  # records from this number on may link to other objects
    watched_keys: tuple[str, ...] = ()  # those about which `Keeper.has_put_away` can be asked

    def __init__(self, items: Any) -> None:
        self.items = items

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __getitem__(self, number: int) -> Any:
        return self.items[number]

    def reader(self) -> Callable[[int], Any]:
        """The quickest way to call `__getitem__`."""
        return self.__getitem__

    def pickled(self, number: int) -> Any:
        """The record's pickle, if the source has one at hand."""
        return None

    def linked(self, number: int, resolve: Callable[[Any], Any]) -> Any:
        """A record that may have links."""
        return codec.load_linked(self.pickled(number), resolve)


class Keeper(Core, graph.Opaque):
    """plain_keeper.py has the rest of its methods."""

    def __init__(self, source: Source, outside: dict[Any, Any] | None = None) -> None:
        super().__init__(source.reader(), source.first_linked, source.watched_keys, _YOUNG_BYTES)
        self.source = source
        self.outside = outside or {}
        KEEPERS.add(self)

    @property
    def outside(self) -> dict[Any, Any]:
        """What records link to, apart from one another. Set it before the first read."""
        return self._outside

    @outside.setter
    def outside(self, targets: dict[Any, Any]) -> None:
        self._outside = targets
        self._set_symbols([*_SYMBOLS, *targets.values()])

    def resolve(self, link: Any) -> Any:
        if type(link) is int:
            return self[link]
        return self._outside[link] if len(link) == 2 else self._outside[link[:2]][link[2]]

    def has_put_away(self, key: str) -> bool:
        """Whether an edit to a watched key may be among those of the records that are not held."""
        return bool(self._edited_keys & 2 << self.source.watched_keys.index(key))

    def changes(self) -> dict[int, bytes]:
        """For each record that has been edited, bytes that tell the edit from any other."""
        self.sweep()
        held = dict(self._held_changes())  # first, since a record may be put away meanwhile
        return {**self.edits, **held}

    def may_have_changes(self) -> bool:
        """Quicker than `changes`, but an edit that was undone may count too."""
        self.sweep()
        return any(self._held_changes()) or bool(self._edited_keys)

    def _held_changes(self) -> Iterator[tuple[int, bytes]]:
        for number, record in self.held.items():
            if (now := _dump(self, record)) != _dump(self, self.copy_of(number)):
                yield number, now

    def members_named(self) -> list[Any]:
        """The members of enums that records had, which edits name by their place in this list."""
        return self._symbols[len(_SYMBOLS) + len(self._outside) :]

    def share_edits(self, mapped: Callable[[np.ndarray], np.ndarray]) -> None:
        """Keep the edits in a file. `mapped` gives an array that is equal to its argument."""
        if self.private_bytes:
            shared, own, _ = self._state()[1]
            self._share_log(mapped(np.frombuffer(own if shared is None else shared.tobytes() + own, np.uint8)))

    def __reduce__(self) -> Any:
        self.sweep()
        return self.reduce_unswept()

    def reduce_unswept(self) -> Any:
        held, edits = self._state()
        # Another thread may have read one of these records, and so its targets, after their keeper was copied.
        targets = {key: each.held for key, each in self._outside.items() if type(each) is Keeper}
        return Keeper, (self.source,), (self._outside, self.members_named(), edits, held, targets)

    def __setstate__(self, state: Any) -> None:
        self.outside, members, edits, held, targets = state
        self._set_symbols([*self._symbols, *members])
        self._restore(edits)
        for keeper, records in [(self, held), *((self._outside[key], each) for key, each in targets.items())]:
            for number, record in records.items():
                keeper._adopt(number, record)

    # The kernel calls the rest.

    def _read_linked(self, number: int) -> Any:
        return self.source.linked(number, self.resolve)

    def _unpickle(self, edit: bytes) -> Any:
        return codec.load_linked(edit, self.resolve)

    def _pickled_edit(self, number: int, box: list[Any]) -> bytes | None:
        """For the held record in `box`: no bytes if it is unchanged, else its pickle. None if it has to stay."""
        links = _Links(self, box[0])
        parts = references.private_parts(box, 1, links)
        if parts is None or any(isinstance(part, graph.Opaque) or _has_foreign_memory(part) for part in parts):
            return None
        try:
            data, hidden = links.dump(box[0]), codec.hidden_state(parts)
        except Exception:  # an edit has put in something that does not pickle
            return None
        if not hidden and data == self.source.pickled(number):
            return b""
        # Loading may merge equal strings or reorder a set, so an untouched record can pickle otherwise than it did.
        original = self.source[number] if number < self.source.first_linked else self._read_linked(number)
        original_links = _Links(self, original)
        original_parts = original_links.walk(original)
        if data == original_links.dump(original):
            return b"" if not hidden or hidden == codec.hidden_state(original_parts) else None
        # Reading a record reads all that it links to, so a new link must not make a chain or a circle.
        new = {link for link in links.found.values() if type(link) is int} - set(original_links.found.values())
        are_links_safe = not new or max(new) < self.source.first_linked <= number
        return data if are_links_safe and all(map(_is_whole_in_a_pickle, parts)) else None


class _Links:
    """The parts of one record that are links. A walk over the record finds them by asking `id(part) in` this."""

    def __init__(self, keeper: Keeper, record: Any) -> None:
        self._keepers = [(None, keeper), *(pair for pair in keeper.outside.items() if type(pair[1]) is Keeper)]
        self._record_id = id(record)  # a reference would count as an owner
        self.found = {id(target): link for link, target in keeper.outside.items()}  # by the id of the target

    def __contains__(self, address: Any) -> bool:
        for key, keeper in self._keepers if address != self._record_id else ():
            if (number := keeper.number_at(address)) is not None:
                self.found[address] = number if key is None else (*key, number)
        return address in self.found

    def walk(self, record: Any) -> list[Any]:
        """Returns the parts that are no links."""
        return [part for part in graph.reachable(record, lambda part: id(part) not in self) if id(part) not in self]

    def dump(self, record: Any) -> bytes:
        """After a walk."""
        table = {**codec.reducers(), BuiltinFunctionType: _reduce_builtin}
        return codec.dump_each([record], table, (lambda part: self.found.get(id(part))) if self.found else None)[0]


def _dump(keeper: Keeper, record: Any) -> bytes:
    links = _Links(keeper, record)
    links.walk(record)
    return links.dump(record)


def _reduce_builtin(function: Any) -> Any:
    if not isinstance(function.__self__, (type, ModuleType, type(None))):
        raise TypeError("a pickle of this method, such as a list's `append`, would copy its object")
    return function.__reduce__()


def _has_foreign_memory(part: Any) -> bool:
    """Whatever else has that memory, such as a tensor or a mapped file, can change the array later."""
    return type(part) is np.ndarray and type(part.base) is not np.ndarray and not references.has_private_memory(part)


def _is_whole_in_a_pickle(part: Any) -> bool:
    """A set is not: its copy may iterate in another order."""
    if type(part) is np.ndarray:
        return references.has_private_memory(part)
    return type(part) in (*graph.BUILTIN, bytearray)
