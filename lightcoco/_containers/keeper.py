"""Keeping edits to records that are read on demand.

Each record that is handed out is held, so that the next read gives the same object. Once nothing else refers to it, at
any depth, it is let go: forgotten if it is unchanged, else kept as a pickle. For most records, a snapshot that was
taken at the read tells both. The others are walked in Python, and pickled to be compared.

A record may have a part that other records, or the program, have too. Its pickle then holds a link in that part's
place: the number of another record, or a key of `Keeper.outside`.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from itertools import islice
from typing import Any, Callable

import numpy as np

from lightcoco._containers import codec, graph, references

# Few enough that the records are still in the processor's cache, and do not set off the garbage collector.
_SWEEP_BYTES = 1 << 16
_BYTES_A_READ = 512  # what a read counts for, besides its record
_HEAVY_BYTES = 1 << 14
_BATCH = _SWEEP_BYTES // _BYTES_A_READ
_MOST_SNAPSHOTS = 512  # beyond this they are dropped, or a program that holds every record would hold each twice

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

KEEPERS: weakref.WeakSet[Keeper] = weakref.WeakSet()


class Source:
    """Numbered records, each read afresh. This one asks a sequence; a mapped file is the other kind."""

    first_linked = 2**63  # records from this number on may link to other objects

    def __init__(self, items: Any) -> None:
        self.items = items

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __getitem__(self, number: int) -> Any:
        return self.items[number]

    def pickled(self, number: int) -> Any:
        return codec.dump_each([self[number]])[0]

    def linked(self, number: int, resolve: Callable[..., Any]) -> Any:
        """A record that may have links. If this has just read a link's target, `resolve` takes that too."""
        return codec.load_linked(self.pickled(number), resolve)


class Keeper(graph.Opaque):
    def __init__(self, source: Source) -> None:
        KEEPERS.add(self)
        self.source = source
        self.outside: dict[Any, Any] = {}  # what records link to, apart from one another
        self.edits: dict[int, bytes] = {}  # may itself be moved to a file, if it grows large
        self.held: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}  # of held records, by id
        self._links: dict[int, list[Any]] = {}  # of the held records that are not plain reads
        self._snapshots: dict[int, tuple[Any, ...]] = {}
        self._old = 0  # how many were held after the last sweep. `held` has the young ones after those
        self._young_bytes = self._sweeps_to_go = 0
        self._heavy: deque[Any] = deque(maxlen=8)  # large link targets, or every read of a record might load one again
        self._last_linked: Any = None  # stays over a sweep, since what it links to is often read next

    def __getitem__(self, number: int) -> Any:
        """The caller holds `LOCK`."""
        if self._young_bytes > _SWEEP_BYTES:
            self._sweep_some()
        self._young_bytes += _BYTES_A_READ
        return self.held[number] if number in self.held else self._hold(number)

    def number_of(self, item: object) -> int | None:
        return self._numbers.get(id(item))

    def resolve(self, link: Any, fresh: Any = None) -> Any:
        if type(link) is not int:
            return self.outside[link]
        if link in self.held:
            return self.held[link]
        before = self._young_bytes
        target = self._hold(link, fresh)
        if self._young_bytes - before > _HEAVY_BYTES:
            self._heavy.append(target)
        return target

    def _hold(self, number: int, fresh: Any = None) -> Any:
        links: Any = ()
        if number < self.source.first_linked and number not in self.edits:
            item = self.source[number] if fresh is None else fresh
        else:
            item, links = self._load(number)
        if type(item) not in graph.VALUES:
            self.held[number], self._numbers[id(item)] = item, number
            if links:
                self._links[number], self._last_linked = list(links.values()), item
            self._snapshots[number] = notes = references.snapshot(item, links)
            self._young_bytes += notes[-1] if notes else len(self._stored(number))
        return item

    def _stored(self, number: int) -> bytes:
        return self.edits.get(number) or self.source.pickled(number)

    def _load(self, number: int, edited: bool = True) -> tuple[Any, dict[int, Any]]:
        """A new copy of a record, and its links by the ids of their targets."""
        links = {}

        def resolve(link: Any, fresh: Any = None) -> Any:
            target = self.resolve(link, fresh)
            links[id(target)] = link
            return target

        if edited and number in self.edits:
            return codec.load_linked(self.edits[number], resolve), links
        return self.source[number] if number < self.source.first_linked else self.source.linked(number, resolve), links

    def _sweep_some(self) -> None:
        """Usually check only the newest records. Check all so rarely that the cost of a read stays constant."""
        self._sweeps_to_go -= 1
        self._release(len(self.held) - (self._old if self._sweeps_to_go >= 0 else 0))
        if self._sweeps_to_go < 0:
            self._sweeps_to_go = len(self.held) // _BATCH
            self.held, self._numbers = dict(self.held), dict(self._numbers)  # a dict never shrinks

    def sweep(self) -> None:
        with LOCK:
            self._heavy.clear()
            self._last_linked = None
            self._release(len(self.held))
            self._snapshots = {}  # they refer to the targets of links, and callers may be about to count those

    def _release(self, count: int) -> None:
        """Of that many records. It goes from the newest, since a record is newer than those that it links to."""
        held, snapshots, is_untouched = self.held, self._snapshots, references.is_untouched
        numbers = list(islice(reversed(held), count))
        while numbers:
            others = []
            for number in numbers:
                if is_untouched(held, number, snapshots.get(number, ())):
                    self._forget(number)
                else:
                    others.append(number)
            linked = [number for number in others if number in self._links]
            for number, owners in zip(others, references.owners([held[number] for number in others])):
                if owners == 1 and self._can_go(number):
                    self._forget(number)
            has_freed_targets = not all(map(held.__contains__, linked))
            numbers = [number for number in others if number in held] if has_freed_targets else []
        self._old, self._young_bytes = len(held), 0
        if len(snapshots) > _MOST_SNAPSHOTS:
            self._snapshots = {}

    def _forget(self, number: int) -> None:
        self._numbers.pop(id(self.held.pop(number)), None)
        self._snapshots.pop(number, None)
        self._links.pop(number, None)

    def _can_go(self, number: int) -> bool:
        """A closer look at a record to which nothing else refers. If it has been edited, this keeps the edit."""
        links = self._links_of(number)
        lacks_snapshot = self._snapshots.pop(number, None) is None and references.snapshot(self.held[number], links)
        if lacks_snapshot and references.is_untouched(self.held, number, references.snapshot(*self._load(number))):
            return True
        parts = references.private_parts([self.held[number]], 1, links)
        if parts is None or any(isinstance(part, graph.Opaque) for part in parts):
            return False
        try:
            data = _dump(self.held[number], links)
        except Exception:  # an edit has put in something that does not pickle
            return False
        if self._is_unchanged(number, data):
            return not (hidden := codec.hidden_state(parts)) or hidden == self._hidden_state_at_first(number)
        if not all(map(_is_whole_in_a_pickle, parts)):
            return False
        self.edits[number] = data
        return True

    def _hidden_state_at_first(self, number: int) -> list[Any]:
        box = [self._load(number, edited=False)[0]]
        return codec.hidden_state(references.private_parts(box, 0, self._links_of(number)) or [])

    def _links_of(self, number: int) -> dict[int, Any]:
        """By the ids of their targets. A target that an edit took out of the record may have been let go since."""
        links = self._links.get(number, ())
        return {id(self.resolve(link)): link for link in links if type(link) is not int or link in self.held}

    def _is_unchanged(self, number: int, data: bytes) -> bool:
        # Loading may merge equal strings or reorder a set, so an untouched record can pickle otherwise than it did.
        return data == self._stored(number) or data == _dump(*self._load(number))

    def changes(self) -> dict[int, bytes]:
        """Every record that differs from the source's, as a pickle with links."""
        with LOCK:
            self.sweep()
            changes = self.edits.copy()
            for number, item in list(self.held.items()):
                data = _dump(item, self._links_of(number))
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


def _dump(item: Any, links: dict[int, Any]) -> bytes:
    return codec.dump_each([item], link=(lambda part: links.get(id(part))) if links else None)[0]


def _is_whole_in_a_pickle(part: Any) -> bool:
    return references.has_private_memory(part) if type(part) is np.ndarray else type(part) in graph.PLAIN
