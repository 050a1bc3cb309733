"""Writing surveyed containers as records, so that an object with several owners is written once."""

from __future__ import annotations

from contextlib import suppress
from itertools import compress
from typing import Any, Iterable

import numpy as np

from lightcoco._containers import codec, graph
from lightcoco._containers.mappings import index_of
from lightcoco._containers.slots import MASK
from lightcoco._move.result.layout import Column, MappedFile, Output, Unshareable
from lightcoco._move.result.numbering import NONE
from lightcoco._move.result.survey import CHUNK, Chunk, Survey, chunks_of, is_large_array, values_of

_DEEPEST = 40  # of records that link to records, since loading them recurses
_TANGLED = "its records refer to one another in a circle, or in a long chain"


def links_to(existing: Iterable[Any]) -> dict[int, Any]:
    """For objects that are not written, and that `reader.load` is given in the same order."""
    return {id(each): ("existing", place) for place, each in enumerate(existing)}


class Writer:
    def __init__(self, output: Output, survey: Survey, links: dict[int, Any]) -> None:
        """`links` is from `links_to`. A link with a third member is to that record of an existing keeper."""
        self._output, self._survey, self._links = output, survey, dict(links)
        self.plain_reducers = self.reducers = codec.reducers()  # for records without links, and for all else
        # These arrays go by the numbers that the survey has given to objects.
        self._is_shared, self._is_outside = survey.shared(), survey.among({*links, *survey.containers})
        self._plain_bytes = bytearray(np.full(len(self._is_shared), NONE, np.int64).data)
        self._plain_records = np.frombuffer(self._plain_bytes, np.int64)  # of shared objects that have no links
        self._linked_records: dict[int, int] = {}  # of the other shared objects, by id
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
                places = codes[index * CHUNK : (index + 1) * CHUNK]
                self._write_plain(chunk, items, places)
                later += [(chunk, items, places)] if NONE in places else []
        for each in later:
            self._write_linked(*each)
        return [self._output.add_column(*each) for each in columns]

    def _write_plain(self, chunk: Chunk, items: list[Any], codes: np.ndarray) -> None:
        """Fills in the codes of the items that could be written, here or earlier."""
        numbers, is_shared = chunk.items, self._is_shared[chunk.items]
        codes[:] = NONE
        if not (self._is_shared[chunk.inner].any() or self._is_outside[chunk.inner].any()):
            # What the survey first met elsewhere may hold links that this chunk does not know of.
            is_first = numbers > np.maximum.accumulate(np.append(chunk.first - 1, numbers[:-1]))
            is_due = (is_first | ~is_shared) & ~self._is_outside[numbers]
            for place in np.flatnonzero(is_due & is_shared) if np.ndarray in map(type, items) else ():
                is_due[place] = not is_large_array(items[place])  # which becomes a blob
            with suppress(*codec.NEEDS_A_LINK):
                records = self._output.add_records(
                    codec.dump_each(compress(items, is_due.tolist()), self.plain_reducers)
                )
                codes[is_due] = np.arange(records.start, records.stop)
                self._plain_records[numbers[is_due & is_shared]] = codes[is_due & is_shared]
        codes[is_shared] = self._plain_records[numbers[is_shared]]

    def _write_linked(self, chunk: Chunk, items: list[Any], codes: np.ndarray) -> None:
        is_own = (codes == NONE) & ~self._is_shared[chunk.items]
        own = list(compress(items, is_own.tolist()))
        codes[is_own] = self._output.add_records(self._dump(own), is_linked=bool(own))
        for place in np.flatnonzero(codes == NONE):
            codes[place] = self._record_of(items[place])

    def _record_of(self, item: Any) -> int:
        """A shared object is written when it is first asked for."""
        key = id(item)
        if (record := int(self._plain_records[self._survey.numbering.number_of(item)])) != NONE:
            return record
        if key not in self._linked_records:
            if key in self._open or len(self._open) > _DEEPEST:
                raise Unshareable(_TANGLED)
            self._open.append(key)
            self._linked_records[key] = self._output.add_records(self._dump([item], key), is_linked=True)[0]
            self._open.pop()
        return self._linked_records[key]

    def _has_several_owners(self, value: Any) -> bool:
        return self._is_shared[self._survey.numbering.number_of(value)]

    def _dump(self, items: list[Any], own_key: int | None = None, is_root: bool = False) -> list[bytes]:
        """`own_key` is the id of the one item, if that is a shared record."""
        links, depths, depth = self._links, self._depths, 0

        def link(part: Any) -> Any:
            nonlocal depth
            if type(part) in graph.SIMPLE:
                return None
            key, is_shared = id(part), self._has_several_owners(part)
            if (is_root or is_shared) and key not in links and is_large_array(part) and not self._is_view(part):
                links[key] = ("array", self._output.add_array(part))
            if key in links:
                if not is_root:
                    self._output.inner_links.add(links[key][:2])
                return links[key]
            if not is_shared or key == own_key:
                return None
            number = self._record_of(part)
            depth = max(depth, depths.get(key, 0) + 1)
            return number

        # The kernel answers for the usual parts. But it knows only what was surveyed, and counts no depth.
        is_usual = own_key is None and not is_root
        linker = self._survey.numbering.linker(self._plain_bytes, link) if is_usual else link
        pickles = codec.dump_each(items, self.reducers, linker)
        if depth > _DEEPEST:
            raise Unshareable(_TANGLED)
        if depth and own_key is not None:
            depths[own_key] = depth
        return pickles

    def _is_view(self, array: np.ndarray) -> bool:
        base = array.base
        return (
            isinstance(base, np.ndarray)
            and base.flags.forc
            and (self._has_several_owners(base) or id(base) in self._links)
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
