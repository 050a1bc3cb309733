"""Writing a generator's items as they come, so that the result equals `list(generator)` in bounded memory.

An item is written once nothing else refers to any part of it. The others may yet be edited, or share a part, so they
are held and written with the rest of the result.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import chain
from typing import Any, Iterator

import numpy as np

from lightcoco._share.containers import codec, graph
from lightcoco._share.result.layout import Column, Output
from lightcoco._share.result.refusals import Unshareable, careful_reducers
from lightcoco._share.result.sets import any_reordered

_DELAY = 4  # items, by when the generator's own variables have moved on


class Stream:
    def __init__(self, output: Output, given: dict[int, Any]) -> None:
        self.held: list[Any] = []
        self.reorders_a_set = False
        self._output, self._given, self._reducers = output, given, careful_reducers()
        self._held_places: list[int] = []
        self._count = 0

    def write(self, items: Iterator[Any]) -> None:
        waiting: deque[list[Any]] = deque()
        for box in map(lambda item: [item], items):  # noqa: C417  (a variable would refer to the item too)
            waiting.append(box)
            if len(waiting) > _DELAY:
                self._add(waiting.popleft())
        while waiting:
            self._add(waiting.popleft())

    def column(self, held_numbers: np.ndarray) -> Column:
        if not self.held:
            return Column(range(self._count))
        numbers = np.arange(self._count - len(self.held))
        before = np.array(self._held_places) - np.arange(len(self.held))
        return self._output.add_column(np.insert(numbers, before, held_numbers), False)

    def _add(self, box: list[Any]) -> None:
        depth, is_linked, is_private = self._look_at(box)
        if is_private or id(box[0]) in self._given or graph.private_parts(box, 0, self._given) is not None:
            self._output.depth = max(self._output.depth, depth)
            try:
                self._write(box, is_linked)
            except Exception as error:
                raise Unshareable(f"its result cannot be pickled ({error})") from error
        else:
            self.held += box
            self._held_places.append(self._count)
        self._count += 1

    def _look_at(self, box: list[Any]) -> tuple[int, bool, bool]:
        """The item's depth, whether it may hold an argument, and whether each part plainly has one owner."""
        levels = graph.levels_of(box[0])
        kinds = set(map(type, chain.from_iterable(levels)))
        self.reorders_a_set = self.reorders_a_set or any_reordered(chain.from_iterable(levels), kinds)
        is_deep = len(levels) > graph.ANY_DEPTH
        is_linked = is_deep or not self._given.keys().isdisjoint(map(id, chain.from_iterable(levels)))
        owners = max(chain.from_iterable(map(graph.references, levels)), default=0)
        return len(levels) - 1, is_linked, owners <= graph.ONE_OWNER and not is_deep

    def _write(self, box: list[Any], is_linked: bool) -> None:
        if not is_linked:
            with suppress(*codec.NEEDS_A_LINK):
                self._output.add_records(codec.dump_each(box, self._reducers))
                return
        self._output.add_records(codec.dump_each(box, self._reducers, self._link), is_linked=True)

    def _link(self, part: Any) -> Any:
        if id(part) in self._given:
            self._output.inner_links.add(self._given[id(part)])
        return self._given.get(id(part))
