"""Turning a result into records, so that an object with several owners is written once."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, Iterator

import numpy as np

from lightcoco._share.containers import codec, graph
from lightcoco._share.containers.keys import index_of
from lightcoco._share.containers.slots import MASK
from lightcoco._share.result.layout import Column, Output
from lightcoco._share.result.plan import Plan, is_large_array, values_of
from lightcoco._share.result.refusals import Unshareable, careful_reducers
from lightcoco._share.result.stream import Stream

_CHUNK = 256
_DEEPEST = 40  # of records that link to records, since loading them recurses
_TANGLED = "its records refer to one another in a circle, or in a long chain"


class Writer:
    """`given` maps the id of each object that the ranks have already to its link."""

    def __init__(self, file: BinaryIO) -> None:
        self._output = Output(file)
        self._links: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}  # of the records that others may link to, by id
        self._depths: dict[int, int] = {}
        self._open: list[int] = []
        self._stream: Stream | None = None

    def stream(self, items: Iterator[Any], given: dict[int, Any]) -> list[Any]:
        """Write a generator's items as they come. Returns what stands for them in the result."""
        self._stream = Stream(self._output, given)
        self._stream.write(items)
        return self._stream.held

    def finish(self, root: Any, given: dict[int, Any]) -> int:
        """Returns the size of what is not mapped, as a pickle."""
        output = self._output
        if not output.inner_links <= set(given.values()):
            raise Unshareable("it edits an object that it has yielded")
        self._plan = plan = Plan(root, given, self._stream.held if self._stream else None)
        self._plain_reducers = careful_reducers()
        self._reducers = careful_reducers()
        self._reducers.update(
            {kind: plan.reduce_tensor for kind, each in self._reducers.items() if each is codec.reduce_tensor}
        )
        self._links.update(given)
        containers = list(plan.containers.values())
        for index, container in enumerate(containers):
            self._links[id(container)] = ("container", index)
        keys = [self._write_keys(each) for each in containers]
        for container, values, index_columns in zip(containers, self._write_values(containers), keys):
            output.containers.append((type(container), values, *index_columns))
        factories = [getattr(each, "default_factory", None) for each in containers]
        output.depth = max(output.depth, plan.depth)
        pickled = self._dump((root, factories), is_root=True)
        output.close(pickled)
        return len(pickled)

    def reorders_a_set(self) -> bool:
        """After `finish`."""
        return self._plan.reorders_a_set or bool(self._stream and self._stream.reorders_a_set)

    def _write_keys(self, container: Any) -> list[Column]:
        if not isinstance(container, dict):
            return []
        output, keys = self._output, list(container)
        codes, first = _integers(keys), output.count
        for chunk in _chunks(keys) if codes is None else ():
            output.add_records(codec.dump_each(chunk))
        column = Column(range(first, output.count)) if codes is None else output.add_column(codes, True)
        return [column, *(output.add_column(each, True) for each in index_of(keys))]

    def _write_values(self, containers: list[Any]) -> list[Column]:
        """Records with no links go first, by a pickler that need not ask about every number in them."""
        plan, columns, chunks = self._plan, [], []
        for container in containers:
            integers = _integers(values_of(container))
            codes = np.empty(len(container), np.int64) if integers is None else integers
            columns.append((container, codes, integers is not None))
            for index, chunk in enumerate(_chunks(values_of(container)) if integers is None else ()):
                chunks.append((codes[index * _CHUNK : (index + 1) * _CHUNK], chunk, plan.claim(chunk)))
        suspects = [plan.explore(new) for _, _, new in chunks]
        later = []
        for (codes, chunk, new), doubts in zip(chunks, suspects):
            if any(map(plan.is_outside, doubts)) or not self._write_plain(new, codes if new is chunk else None):
                later.append((codes, chunk))
        for codes, chunk in later:
            numbers = list(map(self._numbers.get, map(id, chunk)))
            codes[:] = [self._number(item) if number is None else number for item, number in zip(chunk, numbers)]
        return [self._column(*each) for each in columns]

    def _column(self, container: Any, codes: np.ndarray, is_integers: bool) -> Column:
        if self._stream and container is self._stream.held:
            return self._stream.column(codes)
        return self._output.add_column(codes, is_integers)

    def _write_plain(self, items: list[Any], codes: np.ndarray | None) -> bool:
        """With no `codes` to fill, only the items that will be found again by their ids. Says if `codes` is filled."""
        shared = self._plan.shared
        items = [item for item in items if id(item) in shared] if codes is None else items
        with suppress(*codec.NEEDS_A_LINK):
            numbers = self._output.add_records(codec.dump_each(items, self._plain_reducers))
            self._numbers.update(pair for pair in zip(map(id, items), numbers) if pair[0] in shared)
            if codes is not None:
                codes[:] = numbers
                return True
        return False

    def _number(self, item: Any) -> int:
        key = id(item)
        if key in self._numbers:
            return self._numbers[key]
        if key in self._open or len(self._open) > _DEEPEST:
            raise Unshareable(_TANGLED)
        self._open.append(key)
        number = self._output.add_records([self._dump(item)], is_linked=True)[0]
        self._open.pop()
        if key in self._plan.shared:
            self._numbers[key] = number
        return number

    def _dump(self, item: Any, is_root: bool = False) -> bytes:
        shared, links, numbers, depth = self._plan.shared, self._links, self._numbers, 0

        def link(part: Any) -> Any:
            nonlocal depth
            if type(part) in graph.SIMPLE:
                return None
            key = id(part)
            if key in numbers and type(part) is dict and key not in self._depths:  # the usual case, in short
                depth = depth or 1
                return numbers[key]
            if (is_root or key in shared) and key not in links and is_large_array(part) and not self._is_view(part):
                links[key] = ("array", self._output.add_array(part))
            if key in links:
                if not is_root:
                    self._output.inner_links.add(links[key])
                return links[key]
            if key not in shared or part is item or graph.is_value(part):
                return None
            number = self._number(part)
            depth = max(depth, self._depths.get(key, 0) + 1)
            return number

        data = codec.dump_each([item], self._reducers, link)[0]
        if depth > _DEEPEST:
            raise Unshareable(_TANGLED)
        if depth and id(item) in shared:
            self._depths[id(item)] = depth
        return data

    def _is_view(self, array: np.ndarray) -> bool:
        base = array.base
        return isinstance(base, np.ndarray) and base.flags.forc and self._plan.is_outside(id(base))


def _chunks(items: Any) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _CHUNK)), [])


def _integers(items: Any) -> np.ndarray | None:
    if (
        type(next(iter(items), None)) is int
        and set(map(type, items)) == {int}
        and min(items) >= 0
        and max(items) <= MASK
    ):
        return np.fromiter(items, np.int64, len(items))
    return None
