"""Which containers may be moved unasked, and which of them have to be moved together."""

from __future__ import annotations

import enum
import pathlib
from typing import Any

import numpy as np

from lightcoco._containers import graph
from lightcoco._containers.keeper import KEEPERS
from lightcoco._move.result.survey import DICTS, Survey, sample_of
from lightcoco._move.result.writer import links_to

MANY = 1000  # a quick look does not go through more items
_IMAGE = 16 << 10  # an array of this size is taken for one
_PLAIN_VALUES = (enum.Enum, pathlib.PurePath, np.number, np.bool_, np.character, np.datetime64)


def _odd_one_among(objects: list[Any]) -> str | None:
    """What among these is not plain data."""
    for kind in set(map(type, objects)) - graph.BUILTIN - {complex}:
        if kind is np.ndarray:
            if not all(_owns_its_memory(each) for each in objects if type(each) is kind):
                return "arrays on the memory of another object"
        elif not issubclass(kind, _PLAIN_VALUES):
            return f"{kind.__name__} objects"
    return None


def _owns_its_memory(array: np.ndarray) -> bool:
    """A tensor or a mapped file may change an array in ways that no reference count shows."""
    base = array.base.obj if type(array.base) is memoryview else array.base
    return base is None or type(base) in (np.ndarray, bytes, bytearray)


def is_cache(sample: list[Any]) -> bool:
    """Whether most items are images, or places that are kept for them."""

    def is_image(item: Any) -> bool:
        parts = [item, *graph.parts_of([item])] if type(item) in graph.BUILTIN else [item]
        return item is None or any(type(each) is np.ndarray and each.nbytes >= _IMAGE for each in parts)

    return 2 * sum(map(is_image, sample)) > len(sample)


def odd_one_in(sample: list[Any]) -> str | None:
    """A quick look at every depth, which spares most unsuitable containers the survey."""
    level = [each for each in sample if type(each) not in graph.SIMPLE]
    for _ in range(graph.ANY_DEPTH):
        if odd := _odd_one_among(level):
            return odd
        level = graph.parts_of(list({id(each): each for each in graph.mutable_among(level[:MANY])}.values()))
    return None


class PlainSurvey(Survey):
    def __init__(self) -> None:
        # Records that lie in a store or a file already are linked to, and not written again.
        self._keeper_of = {id(each): keeper for keeper in list(KEEPERS) for each in keeper.held.values()}
        super().__init__(self._keeper_of)
        self.odd: dict[int, str] = {}  # what is not plain in a container, by its id

    def look_at(self, container: int, objects: list[Any]) -> None:
        if odd := _odd_one_among(objects):
            self.odd[container] = odd
        if container in self.odd:
            objects.clear()  # ends the walk, which might lead anywhere

    def shares_records_with(self, container: Any) -> bool:
        """One that is itself a part of a record has to stay a real list or dict."""
        if type(container) not in (list, *DICTS) or id(container) in self.containers or self.has_met(container):
            return False
        items = graph.mutable_among(sample_of(container))
        return any(self.has_met(each) and id(each) not in self.stops for each in (*items, *graph.below(items)))

    def groups(self) -> dict[int, list[int]]:
        """For each container, those that have to be in one file with it, since they have an object in common."""
        is_part, is_container = self.is_part(), self.among(self.containers)
        groups = {key: {key} for key in self.containers}
        for key in self.containers:
            numbers = self.references_in(key)
            inside = (id(self.numbering.objects[each]) for each in numbers[is_container[numbers]])
            for other in (*self.containers_of(numbers[is_part[numbers]]), *inside):
                smaller, larger = sorted([groups[key], groups[other]], key=len)
                if smaller is not larger:
                    larger |= smaller
                    groups.update(dict.fromkeys(smaller, larger))
        ordered: dict[int, list[int]] = {}
        for key, group in groups.items():
            ordered.setdefault(id(group), []).append(key)
        return {key: ordered[id(group)] for key, group in groups.items()}

    def staying(self, held: list[Any]) -> np.ndarray:
        """By number, what must remain the same object: all that is held elsewhere, and its parts that records have."""
        inside = graph.reachable(tuple(held), lambda each: id(each) not in self.stops)
        return self.among(set(map(id, inside))) & self.is_part()

    def objects_in(self, group: list[int], wanted: np.ndarray) -> list[Any]:
        numbers = np.concatenate(list(map(self.references_in, group)))
        return [self.numbering.objects[each] for each in np.unique(numbers[wanted[numbers]])]

    def link_mapped_records(self, group: list[int], existing: list[Any]) -> dict[int, Any]:
        """Adds their keepers to `existing`, and gives the links to all."""
        records = self.objects_in(group, self.among(self._keeper_of))
        keepers = [self._keeper_of[id(each)] for each in records]
        existing += dict.fromkeys(keepers)
        links = links_to(existing)
        links.update({id(each): (*links[id(keeper)], keeper.number_of(each)) for each, keeper in zip(records, keepers)})
        return links
