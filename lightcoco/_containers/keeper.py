"""Keeping edits to records that are read on demand.

Each record that is handed out is held, so that the next read gives the same object. Once nothing else refers to it, at
any depth, it is let go: forgotten if it is unchanged, else kept as a pickle.

A record may have a part that other records, or the program, have too. Its pickle then holds a link in that part's
place: the number of another record, or a key of `Keeper.outside`.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from lightcoco._containers import codec, graph, references

# Few enough that the records are still in the processor's cache, and do not set off the garbage collector.
_SWEEP_BYTES = 1 << 16
_BYTES_A_READ = 512  # what a read counts for, besides its pickle
_HEAVY_BYTES = 1 << 14
_BATCH = _SWEEP_BYTES // _BYTES_A_READ

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

KEEPERS: weakref.WeakSet[Keeper] = weakref.WeakSet()


class Source:
    """Numbered records, each read afresh. This one asks a sequence; a mapped file is the other kind."""

    first_linked = 2**63  # records from this number on may link to other objects
    depth = graph.ANY_DEPTH  # no record has more levels of mutable parts below it

    def __init__(self, items: Any) -> None:
        self.items = items

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __getitem__(self, number: int) -> Any:
        return self.items[number]

    def pickled(self, number: int) -> Any:
        return self.read(number)[1]

    def read(self, number: int) -> tuple[Any, bytes]:
        """The record, and its pickle."""
        item = self[number]
        return item, codec.dump_each([item])[0]


class Keeper(graph.Opaque):
    def __init__(self, source: Source) -> None:
        KEEPERS.add(self)
        self.source = source
        self.outside: dict[Any, Any] = {}  # what records link to, apart from one another
        self.edits: dict[int, bytes] = {}  # may itself be moved to a file, if it grows large
        self.held: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}  # of held records, by id
        self._links: dict[int, list[Any]] = {}  # of the held records that are not plain reads
        self._young: dict[int, bytes] = {}  # the records of the last few reads, and their pickles
        self._young_bytes = self._sweeps_to_go = 0
        self._heavy: deque[Any] = deque(maxlen=8)  # large link targets, or every read of a record might load one again

    def __getitem__(self, number: int) -> Any:
        with LOCK:
            if self._young_bytes > _SWEEP_BYTES:
                self._sweep_some()
            self._young_bytes += _BYTES_A_READ
            return self.held[number] if number in self.held else self._hold(number)

    def number_of(self, item: object) -> int | None:
        return self._numbers.get(id(item))

    def resolve(self, link: Any) -> Any:
        if type(link) is not int:
            return self.outside[link]
        if link in self.held:
            return self.held[link]
        target = self._hold(link)
        if len(self._young.get(link, b"")) > _HEAVY_BYTES:
            self._heavy.append(target)
        return target

    def _hold(self, number: int) -> Any:
        if number < self.source.first_linked and number not in self.edits:
            item, data = self.source.read(number)
        else:
            data = self._stored(number)
            item, links = self._load_linked(data)
            if type(item) not in graph.VALUES:
                self._links[number] = list(links.values())
        if type(item) not in graph.VALUES:
            self.held[number], self._numbers[id(item)], self._young[number] = item, number, data
            self._young_bytes += len(data)
        return item

    def _stored(self, number: int) -> bytes:
        return self.edits.get(number) or self.source.pickled(number)

    def _load_linked(self, data: Any) -> tuple[Any, dict[int, Any]]:
        links = {}

        def resolve(link: Any) -> Any:
            target = self.resolve(link)
            links[id(target)] = link
            return target

        return codec.load_linked(data, resolve), links

    def _sweep_some(self) -> None:
        """Look at the records of the last few reads, and now and then at all, so that a read's share stays constant."""
        self._sweeps_to_go -= 1
        self._release(list(self._young if self._sweeps_to_go >= 0 else self.held))
        if self._sweeps_to_go < 0:
            self._sweeps_to_go = len(self.held) // _BATCH
            self.held, self._numbers = dict(self.held), dict(self._numbers)  # a dict never shrinks

    def sweep(self) -> None:
        with LOCK:
            self._heavy.clear()
            self._release(list(self.held))

    def _release(self, numbers: list[int]) -> None:
        young, self._young, self._young_bytes = self._young, {}, 0
        plain = [each for each in numbers if each not in self._links]
        linked, before = [each for each in numbers if each in self._links], 0
        while len(linked) != before:  # letting one go may free those that it links to
            self._release_all(linked, young)
            linked, before = [each for each in linked if each in self.held], len(linked)
        self._release_all(plain, young)

    def _release_all(self, numbers: list[int], young: dict[int, bytes]) -> None:
        for start in range(0, len(numbers), _BATCH):
            for number in self._release_unchanged(numbers[start : start + _BATCH], young):
                self._release_one(number)

    def _release_unchanged(self, numbers: list[int], young: dict[int, bytes]) -> list[int]:
        """The usual case, for many records at once: all linked, or none. Returns those that need a closer look."""
        held, is_linked = self.held, numbers[0] in self._links
        owners = references.owners([held[number] for number in numbers])
        numbers = [number for number, count in zip(numbers, owners) if count == 1]
        items, links = [held[number] for number in numbers], self._links_of(*numbers) if is_linked else {}
        if not references.are_private(items, graph.ANY_DEPTH if is_linked else self.source.depth, links):
            return numbers
        try:
            pickles = _dump_each(items, links)
        except Exception:
            return numbers
        others = []
        for number, data in zip(numbers, pickles):
            if data == (young.get(number) or self._stored(number)):
                del self._numbers[id(held.pop(number))]
                self._links.pop(number, None)
            else:
                others.append(number)
        return others

    def _release_one(self, number: int) -> None:
        links = self._links_of(number)
        parts = references.private_parts([self.held[number]], 1, links)
        if parts is None or any(isinstance(part, graph.Opaque) for part in parts):
            return
        try:
            data = _dump_each([self.held[number]], links)[0]
        except Exception:  # an edit has put in something that does not pickle
            return
        if not self._is_unchanged(number, data):
            if not all(type(part) in graph.PLAIN and _owns_memory(part) for part in parts):
                return
            self.edits[number] = data
        elif (hidden := codec.hidden_state(parts)) and hidden != self._hidden_state_at_first(number):
            return
        self._numbers.pop(id(self.held.pop(number)), None)
        self._links.pop(number, None)

    def _hidden_state_at_first(self, number: int) -> list[Any]:
        box = [self._load_linked(self.source.pickled(number))[0]]
        return codec.hidden_state(references.private_parts(box, 0, self._links_of(number)) or [])

    def _links_of(self, *numbers: int) -> dict[int, Any]:
        """By the ids of their targets. A target that an edit took out of the record may have been let go since."""
        links = {link for number in numbers for link in self._links.get(number, ())}
        return {id(self.resolve(link)): link for link in links if type(link) is not int or link in self.held}

    def _is_unchanged(self, number: int, data: bytes) -> bool:
        stored = self._stored(number)
        # Loading may merge equal strings or reorder a set, so an untouched record can pickle otherwise than it did.
        if data == stored:
            return True
        item, links = self._load_linked(stored)
        return [data] == _dump_each([item], links)

    def changes(self) -> dict[int, bytes]:
        """Every record that differs from the source's, as a pickle with links."""
        with LOCK:
            self.sweep()
            changes = self.edits.copy()
            for number, item in list(self.held.items()):
                data = _dump_each([item], self._links_of(number))[0]
                if not self._is_unchanged(number, data):
                    changes[number] = data
            return changes

    def __reduce__(self) -> Any:
        with LOCK:
            self.sweep()
            return self.reduce_unswept()

    def reduce_unswept(self) -> Any:
        return Keeper, (self.source,), (self.outside, self.edits, dict(self.held), dict(self._links))

    def __setstate__(self, state: Any) -> None:
        self.outside, self.edits, self.held, self._links = state
        self._numbers = {id(item): number for number, item in self.held.items()}


def _dump_each(items: list[Any], links: dict[int, Any]) -> list[bytes]:
    return codec.dump_each(items, link=(lambda part: links.get(id(part))) if links else None)


def _owns_memory(part: Any) -> bool:
    return not isinstance(getattr(part, "base", None), np.ndarray)
