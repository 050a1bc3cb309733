"""What _kernel/c/keeper.c does, for an installation without a compiler. It settles every record by its pickle.

An interrupt or a signal handler may cut in between any two lines. So `_held` alone says what is held, and each change
to it is one call.
"""

from __future__ import annotations

from collections import deque
from typing import Any, Callable

from lightcoco._containers import graph, references
from lightcoco._containers.references import LOCK

_BYTES_A_RECORD = 1 << 10


class KeeperCore:
    # The subclass has these.
    _read_linked: Callable[[int], Any]
    _unpickle: Callable[[bytes], Any]
    _pickled_edit: Callable[[int, list[Any]], bytes | None]

    def __init__(self, read: Callable[[int], Any], first_linked: int, watched_keys: Any, young_bytes: int) -> None:
        self._read, self._first_linked = read, first_linked
        self._held: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}  # by id. It may have entries that are out of date
        self._edits: dict[int, bytes] = {}
        self._leaving: list[int] = []  # the record that is being let go, until it is handed out again
        self._is_sweeping = False
        self._next_sweep = self._most_young = young_bytes // _BYTES_A_RECORD + 2
        self._edited_keys = 0  # the lowest bit says that an edit was put away. Then comes one for each watched key
        self._symbols: list[Any] = []
        self.private_bytes = 0  # of edits that `_share_log` could give to a file. Here there are none such

    def __getitem__(self, number: int) -> Any:
        """The same object as last time, if anything still refers to that."""
        with LOCK:
            if len(self._held) >= self._next_sweep and number not in self._held:
                self.sweep()
            while True:
                if number in self._leaving:
                    self._leaving.clear()
                if (record := self._held.get(number)) is not None:
                    return record
                edit, record = self._edits.get(number), self.copy_of(number)
                if type(record) in graph.VALUES or (type(record) is tuple and not record):
                    return record
                if self._edits.get(number) is edit:
                    self._adopt(number, record)
                    return self._held.get(number, record)

    def copy_of(self, number: int) -> Any:
        """A copy that is not held, with the edit that was put away, if any."""
        if edit := self._edits.get(number):
            return self._unpickle(edit)
        return self._read(number) if number < self._first_linked else self._read_linked(number)

    def number_at(self, address: int) -> int | None:
        """Of the held record with this `id()`."""
        number = self._numbers.get(address)
        return number if number in self._held and id(self._held.get(number)) == address else None

    def number_of(self, record: object) -> int | None:
        return self.number_at(id(record))

    @property
    def held(self) -> dict[int, Any]:
        """The records that are in memory, by number."""
        with LOCK:
            self._leaving.clear()
            return self._held.copy()

    @property
    def edits(self) -> dict[int, bytes]:
        """The edits that were put away, by number. A held record counts in place of its entry here."""
        return self._edits.copy()

    def sweep(self) -> None:
        """Let go of every record to which nothing else refers."""
        with LOCK:
            if self._is_sweeping:
                return
            try:
                self._is_sweeping, before = True, -1
                while len(self._held) < before or before < 0:  # a record's links go in the next round
                    before = len(self._held)
                    for number in reversed(list(self._held)):
                        self._release(number)
                self._next_sweep = 2 * len(self._held) + self._most_young
            finally:
                self._is_sweeping = False

    def _release(self, number: int) -> None:
        self._leaving[:] = [number]
        box = [self._held[number]]
        if references.owners(box) != [1] or (edit := self._pickled_edit(number, box)) is None:
            return
        self._put_edit(number, edit)
        deque(map(self._held.pop, self._leaving), maxlen=0)  # one call, which does nothing if it was handed out again
        if number not in self._held:
            self._numbers.pop(id(box[0]), None)

    def _put_edit(self, number: int, pickled: bytes) -> None:
        """Empty bytes undo an edit."""
        if pickled:
            self._edited_keys = -1
            self._edits[number] = pickled
        else:
            self._edits.pop(number, None)

    def _adopt(self, number: int, record: Any) -> None:
        """Hold this object as that record, unless one is held already."""
        if self.number_of(record) is None:
            self._numbers[id(record)] = number
            self._held.setdefault(number, record)

    def _set_symbols(self, symbols: list[Any]) -> None:
        """The objects that an edit names, and does not copy."""
        self._symbols = symbols

    def _share_log(self, copy: Any) -> bool:
        """Read the edits from this buffer from now on, if it is equal to them."""
        return False

    def _state(self) -> tuple[dict[int, Any], Any]:
        """`held`, and what `_restore` needs to have the same edits."""
        with LOCK:
            return self.held, self.edits

    def _restore(self, edits: Any) -> None:
        for number, pickled in edits.items():
            self._put_edit(number, pickled)
