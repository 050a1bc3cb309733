"""Writing a generator's items as they come, so that the result equals `list(generator)` in bounded memory.

An item is written once nothing else refers to any part of it. The others may yet be edited, or share a part, so they
stay on the heap. So does an item that cannot be pickled, and everything if the disk is full.
"""

from __future__ import annotations

from collections import deque
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, Iterator

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._containers import Keeper, SharedList, Slots, codec, graph, references
from lightcoco._containers.slots import SHIFT, as_codes
from lightcoco._move.once import whole
from lightcoco._move.result.layout import Output

_DELAY = 4  # items, by when the generator's own variables have moved on
_BATCH_BYTES = 1 << 15


def listed(items: Iterator[Any], existing: list[Any], links: dict[int, Any]) -> Any:
    """`links` are the places in `existing` of the objects that stay the caller's own, by id."""
    with ExitStack() as stack:
        try:
            stream = _Stream(stack.enter_context(Output()), existing, links)
        except (OSError, LightCocoError):
            return list(items)
        waiting: deque[list[Any]] = deque()
        for box in map(lambda item: [item], items):  # noqa: C417  (a variable would refer to the item too)
            waiting.append(box)
            if len(waiting) > _DELAY:
                stream.add(waiting.popleft())
        while waiting:
            stream.add(waiting.popleft())
        return stream.finish()


class _Stream:
    def __init__(self, output: Output, existing: list[Any], links: dict[int, Any]) -> None:
        self._output, self._existing, self._links = output, existing, links
        self._reducers = whole.careful_reducers(output)
        self._held: list[Any] = []
        self._held_after: list[int] = []  # how many items were written before each
        self._batch: list[bytes] = []
        self._batch_bytes, self._is_linked, self._has_room = 0, False, True

    def add(self, box: list[Any]) -> None:
        data = None
        with suppress(Exception):
            data = self._pickled(box) if self._has_room else None
        if data is None:
            self._held += box
            self._held_after.append(self._output.count + len(self._batch))
            return
        self._batch.append(data)
        self._batch_bytes += len(data)
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def _pickled(self, box: list[Any]) -> bytes | None:
        is_linked, is_private = self._look_at(box)
        if not (is_private or id(box[0]) in self._links or references.private_parts(box, 0, self._links) is not None):
            return None
        if not is_linked:
            with suppress(*codec.NEEDS_A_LINK):
                return codec.dump_each(box, self._reducers)[0]
        self._is_linked = True
        return codec.dump_each(box, self._reducers, self._link)[0]

    def _look_at(self, box: list[Any]) -> tuple[bool, bool]:
        """Whether the item may hold an argument, and whether each part plainly has one owner."""
        levels = graph.levels_of(box[0])
        is_deep = len(levels) > graph.ANY_DEPTH
        is_linked = is_deep or not self._links.keys().isdisjoint(map(id, chain.from_iterable(levels)))
        is_private = not is_deep and all(map(references.have_one_owner, levels))
        whole.refuse_what_a_copy_would_change([each for each in chain.from_iterable(levels) if not self._link(each)])
        return is_linked, is_private

    def _link(self, part: Any) -> Any:
        if link := self._links.get(id(part)):
            self._output.inner_links.add(link)
        return link

    def _flush(self) -> None:
        try:
            self._output.add_records(self._batch, self._is_linked)
            self._batch, self._batch_bytes = [], 0
        except OSError:
            self._has_room = False

    def finish(self) -> Any:
        outside = {link: self._existing[link[1]] for link in self._output.inner_links}
        if self._has_room:
            self._flush()
        if self._has_room:
            with suppress(OSError):
                keeper = Keeper(self._output.close(b""))
                keeper.outside = outside
                return self._in_order(keeper)
        pickles = chain(self._output.records(), self._batch)
        return list(self._in_order([codec.load_linked(data, outside.__getitem__) for data in pickles]))

    def _in_order(self, written: Any) -> SharedList:
        count = self._output.count + len(self._batch)
        if not self._held:
            return SharedList.of(Slots([written], range(count)))
        codes = np.insert(np.arange(count), self._held_after, 1 << SHIFT | np.arange(len(self._held)))
        return SharedList.of(Slots([written, self._held], as_codes(codes)))
