"""Writing surveyed containers as records, so that an object with several owners is written once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Iterable

import numpy as np

from lightcoco._containers import codec, graph
from lightcoco._containers.mappings import index_of
from lightcoco._containers.slots import MASK
from lightcoco._share.result.layout import Column, MappedFile, Output, Unshareable
from lightcoco._share.result.survey import CHUNK, Chunk, Survey, chunks_of, is_large_array, values_of

_DEEPEST = 40  # of records that link to records, since loading them recurses
_TANGLED = "its records refer to one another in a circle, or in a long chain"


def links_to(existing: Iterable[Any]) -> dict[int, Any]:
    """For objects that are not written, and that `reader.load` is given in the same order."""
    return {id(each): ("existing", place) for place, each in enumerate(existing)}


class Writer:
    def __init__(self, output: Output, survey: Survey, shared: set[int], links: dict[int, Any]) -> None:
        """`shared` are the ids of the objects that several others link to. `links` is from `links_to`."""
        self._output, self._survey, self._shared, self._links = output, survey, shared, dict(links)
        self.plain_reducers = self.reducers = codec.reducers()  # for records without links, and for all else
        self._numbers: dict[int, int] = {}  # of the shared records that have been written
        self._depths: dict[int, int] = {}
        self._open: list[int] = []

    def write(self, root: Any, container_ids: Iterable[int]) -> MappedFile:
        output, containers = self._output, [self._survey.containers[key] for key in container_ids]
        for index, container in enumerate(containers):
            self._links[id(container)] = ("container", index)
        keys = [self._write_keys(each) for each in containers]
        for container, values, index_columns in zip(containers, self._write_values(containers), keys):
            output.containers.append((type(container), values, *index_columns))
        factories = [getattr(each, "default_factory", None) for each in containers]
        return output.close(self._dump([(root, factories)], is_root=True)[0])

    def _write_keys(self, container: Any) -> list[Column]:
        if not isinstance(container, dict):
            return []
        output, keys = self._output, list(container)
        codes, first = _integers(keys), output.count
        for chunk in chunks_of(keys) if codes is None else ():
            output.add_records(codec.dump_each(chunk))
        column = Column(range(first, output.count)) if codes is None else output.add_column(codes, True)
        return [column, *(output.add_column(each, True) for each in index_of(keys))]

    def _write_values(self, containers: list[Any]) -> list[Column]:
        """Records with no links go first, by a pickler that need not ask about every number in them."""
        columns, later = [], []
        for container in containers:
            integers = _integers(values_of(container))
            codes = np.empty(len(container), np.int64) if integers is None else integers
            columns.append((codes, integers is not None))
            runs = zip(self._survey.chunks[id(container)], chunks_of(values_of(container))) if integers is None else ()
            for index, (chunk, items) in enumerate(runs):
                later.append((codes[index * CHUNK : (index + 1) * CHUNK], items, self._write_plain(chunk, items)))
        for codes, items, numbers in later:
            codes[:] = numbers if type(numbers) is range else self._write_linked(items, numbers)
        return [self._output.add_column(*each) for each in columns]

    def _write_plain(self, chunk: Chunk, items: list[Any]) -> range | dict[int, int]:
        """The numbers of all the items in order, or by id those of the items that could be written."""
        shared, first_chunk = self._shared, self._survey.first_chunk
        if not (shared.isdisjoint(chunk.inner) and self._links.keys().isdisjoint(chunk.inner)):
            return {}
        keys = list(map(id, items))
        if not (shared.isdisjoint(keys) and self._links.keys().isdisjoint(keys)):
            # What the survey first met elsewhere may hold links that this chunk does not know of.
            new = {
                key: item
                for key, item in zip(keys, items)
                if first_chunk.get(key, chunk.number) == chunk.number and key not in self._links
            }
            keys, items = list(new), list(new.values())
        with suppress(*codec.NEEDS_A_LINK):
            numbers = self._output.add_records(codec.dump_each(items, self.plain_reducers))
            self._numbers.update(pair for pair in zip(keys, numbers) if pair[0] in shared)
            return numbers if len(keys) == CHUNK else dict(zip(keys, numbers))
        return {}

    def _write_linked(self, items: list[Any], written: dict[int, int]) -> list[int]:
        keys = list(map(id, items))
        own = {key: item for key, item in zip(keys, items) if key not in self._shared and key not in written}
        written.update(zip(own, self._output.add_records(self._dump(list(own.values())), is_linked=bool(own))))
        numbers = list(map(self._numbers.get, keys, map(written.get, keys)))
        return [self._number(item) if number is None else number for item, number in zip(items, numbers)]

    def _number(self, item: Any) -> int:
        """Of a shared record, which is written when it is first asked for."""
        key = id(item)
        if key not in self._numbers:
            if key in self._open or len(self._open) > _DEEPEST:
                raise Unshareable(_TANGLED)
            self._open.append(key)
            self._numbers[key] = self._output.add_records(self._dump([item], key), is_linked=True)[0]
            self._open.pop()
        return self._numbers[key]

    def _dump(self, items: list[Any], own_key: int | None = None, is_root: bool = False) -> list[bytes]:
        """`own_key` is the id of the one item, if that is a shared record."""
        shared, links, numbers, depths, depth = self._shared, self._links, self._numbers, self._depths, 0

        def link(part: Any) -> Any:
            nonlocal depth
            if type(part) in graph.SIMPLE:
                return None
            key = id(part)
            if key in numbers and type(part) is dict and key not in depths:  # the usual case, in short
                depth = depth or 1
                return numbers[key]
            if (is_root or key in shared) and key not in links and is_large_array(part) and not self._is_view(part):
                links[key] = ("array", self._output.add_array(part))
            if key in links:
                if not is_root:
                    self._output.inner_links.add(links[key])
                return links[key]
            if key not in shared or key == own_key:
                return None
            number = self._number(part)
            depth = max(depth, depths.get(key, 0) + 1)
            return number

        pickles = codec.dump_each(items, self.reducers, link)
        if depth > _DEEPEST:
            raise Unshareable(_TANGLED)
        if depth and own_key is not None:
            depths[own_key] = depth
        return pickles

    def _is_view(self, array: np.ndarray) -> bool:
        base = array.base
        return (
            isinstance(base, np.ndarray) and base.flags.forc and (id(base) in self._shared or id(base) in self._links)
        )


def _integers(items: Any) -> np.ndarray | None:
    """The items as an array, if all are integers that a code can stand for."""
    if (
        type(next(iter(items), None)) is int
        and set(map(type, items)) == {int}
        and min(items) >= 0
        and max(items) <= MASK
    ):
        return np.fromiter(items, np.int64, len(items))
    return None
