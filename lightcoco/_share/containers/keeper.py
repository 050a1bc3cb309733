"""Keeping edits to records that are read on demand.

Each record that is handed out is held, so that the next read gives the same object. Once nothing else refers to it, at
any depth, it is let go: forgotten if it is unchanged, else kept as a pickle.
"""

from __future__ import annotations

import os
import pickle
import threading
from typing import Any

import numpy as np

from lightcoco._share.containers import codec, graph

_SWEEP_RECORDS = 32
_SWEEP_BYTES = 1 << 19
_EXACTLY_PICKLED = {*graph.BUILTIN, set, bytearray, np.ndarray}

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class Source:
    """Numbered records, each read afresh. This one asks a sequence; a result's file is the other kind."""

    first_linked = 2**63  # records from this number on may link to other objects

    def __init__(self, items: Any) -> None:
        self.items = items

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __getitem__(self, number: int) -> Any:
        return self.items[number]

    def pickled(self, number: int) -> Any:
        return codec.dump_each([self[number]])[0]

    def size(self, number: int) -> int:
        """About how many bytes the record's pickle has, if that is known at no cost."""
        return 0


class Keeper(graph.Opaque):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.outside: dict[Any, Any] = {}  # what records link to, apart from one another
        self.edits: dict[int, bytes] = {}
        self.held: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}  # of held records, by id
        self._links: dict[int, list[Any]] = {}  # of held records
        self._young: list[int] = []
        self._young_bytes = self._reads = self._survivors = 0

    def __getitem__(self, number: int) -> Any:
        with LOCK:
            self._reads += 1
            if self._reads > _SWEEP_RECORDS or self._young_bytes > _SWEEP_BYTES:
                self._sweep_some()
            return self._hold(number)

    def number_of(self, item: object) -> int | None:
        return self._numbers.get(id(item))

    def resolve(self, link: Any) -> Any:
        return self._hold(link) if type(link) is int else self.outside[link]

    def _hold(self, number: int) -> Any:
        if number in self.held:
            return self.held[number]
        source = self.source
        if number >= source.first_linked:
            item, links = self._load_linked(self.edits.get(number) or source.pickled(number))
            self._links[number] = list(links.values())
        else:
            item = pickle.loads(self.edits[number]) if number in self.edits else source[number]
        if type(item) in graph.VALUES:
            self._links.pop(number, None)
            return item
        self.held[number] = item
        self._numbers[id(item)] = number
        self._young.append(number)
        self._young_bytes += source.size(number)
        return item

    def _load_linked(self, data: Any) -> tuple[Any, dict[int, Any]]:
        links = {}

        def resolve(link: Any) -> Any:
            target = self.resolve(link)
            links[id(target)] = link
            return target

        return codec.load_linked(data, resolve), links

    def _sweep_some(self) -> None:
        """Look at the records of the last few reads, and now and then at all, so that a read's share stays constant."""
        self._survivors -= self._reads
        if self._survivors < 0:
            self.sweep()
        else:
            self._release(self._young)

    def sweep(self) -> None:
        with LOCK:
            self._release(list(self.held))
            self._survivors = len(self.held)
            self.held, self._numbers = dict(self.held), dict(self._numbers)  # a dict never shrinks

    def _release(self, numbers: list[int]) -> None:
        self._young, self._young_bytes, self._reads = [], 0, 0
        first_linked = self.source.first_linked
        # A record goes before those that it links to, which were loaded before it.
        for number in [each for each in reversed(numbers) if each >= first_linked]:
            self._release_one(number)
        plain = [each for each in numbers if each < first_linked]
        for start in range(0, len(plain), 2 * _SWEEP_RECORDS):
            for number in self._release_unchanged(plain[start : start + 2 * _SWEEP_RECORDS]):
                self._release_one(number)

    def _release_unchanged(self, numbers: list[int]) -> list[int]:
        """The usual case, for many records at once. Returns those that need a closer look."""
        held = self.held
        counts = graph.references([held[number] for number in numbers])
        numbers = [number for number, count in zip(numbers, counts) if count == graph.ONE_OWNER]
        items = [held[number] for number in numbers]
        if not graph.are_private(items):
            return numbers
        try:
            pickles = codec.dump_each(items)
        except Exception:
            return numbers
        others = []
        for number, data in zip(numbers, pickles):
            if data == (self.edits.get(number) or self.source.pickled(number)):
                del self._numbers[id(held.pop(number))]
            else:
                others.append(number)
        return others

    def _release_one(self, number: int) -> None:
        links = self._links_of(number)
        parts = graph.private_parts([self.held[number]], 1, links)
        if parts is None:
            return
        try:
            data = self._dump(self.held[number], links)
        except Exception:  # an edit has put in something that does not pickle
            return
        if not self._is_unchanged(number, data):
            if not all(type(part) in _EXACTLY_PICKLED and _owns_memory(part) for part in parts):
                return
            self.edits[number] = data
        del self._numbers[id(self.held.pop(number))]
        self._links.pop(number, None)

    def _links_of(self, number: int) -> dict[int, Any]:
        """By the ids of their targets. A target that an edit took out of the record may have been let go since."""
        links = self._links.get(number, ())
        return {id(self.resolve(link)): link for link in links if type(link) is not int or link in self.held}

    @staticmethod
    def _dump(item: Any, links: dict[int, Any]) -> bytes:
        return codec.dump_linked(item, lambda part: links.get(id(part))) if links else codec.dump_each([item])[0]

    def _is_unchanged(self, number: int, data: bytes) -> bool:
        stored = self.edits.get(number) or self.source.pickled(number)
        # Loading may merge equal strings or reorder a set, so an untouched record can pickle otherwise than it did.
        return data == stored or data == self._dump(*self._load_linked(stored))

    def changes(self) -> dict[int, bytes]:
        """Every record that differs from the source's, as a pickle with links."""
        with LOCK:
            self.sweep()
            changes = dict(self.edits)
            for number, item in list(self.held.items()):
                data = self._dump(item, self._links_of(number))
                if not self._is_unchanged(number, data):
                    changes[number] = data
            return changes

    def __reduce__(self) -> Any:
        with LOCK:
            self.sweep()
            return Keeper, (self.source,), (self.outside, dict(self.edits), dict(self.held), dict(self._links))

    def __setstate__(self, state: Any) -> None:
        self.outside, self.edits, self.held, self._links = state
        self._numbers = {id(item): number for number, item in self.held.items()}


def _owns_memory(part: Any) -> bool:
    return not isinstance(getattr(part, "base", None), np.ndarray)
