"""Moving the large containers under an object from the heap to files, in place.

    search    walk from the object to its containers, and find every place that refers to each
    survey    walk their records: all must be plain data, and one that is held elsewhere stays the same object
    write     one file for each group of containers that share records
    swap      put the stand-ins in those places
    renew     give the small containers that stay fresh contents, so that the freed heap can go back to the system

A group is swapped only once its file is complete, so a failure leaves every container usable.
"""

from __future__ import annotations

import gc
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any, Iterable

import numpy as np

from lightcoco._base.log import MIB
from lightcoco._containers import Keeper, SharedList, Slots, codec, graph
from lightcoco._containers.keeper import KEEPERS
from lightcoco._containers.references import LOCK
from lightcoco._kernel import backend
from lightcoco._move import heap, holders, job, watching
from lightcoco._move.plain_data import MANY, PlainSurvey, is_cache, odd_one_in
from lightcoco._move.result import reader, survey
from lightcoco._move.result.layout import MappedFile, Output
from lightcoco._move.result.survey import DICTS, FEW, Survey, sample_of, values_of
from lightcoco._move.result.writer import Writer

LEAST_MOVED_BYTES = 16 * MIB  # of heap. The docs give this figure too
_LEAST_PICKLED_BYTES = MIB  # for records that are pickled already, since moving those changes nothing for the program
_MOST_SEARCHES = 6  # of the whole heap, for the other containers that have the same records
_COLLECTIONS = (list, tuple, dict, set, frozenset, deque)
# By the module of a class, the attributes in which it holds its serialised records.
_SERIALISED = {
    "mmengine.dataset.base_dataset": ("data_bytes", "data_address"),
    "detectron2.data.common": ("_lst", "_addr"),
}

_spared: set[int] = set()  # ids of objects never to move. If Python reuses one, another container merely stays


class Report:
    def __init__(self, files: Iterable[Any] = ()) -> None:
        self.heap = 0  # that went back to the system
        self.seconds = 0.0
        self.files: dict[str, int] = {}  # their sizes, by name
        self.left: dict[int, str] = {}  # why each large container stays, by id
        self.add(files)

    def add(self, sources: Iterable[Any]) -> None:
        """A store among them does not count."""
        self.files.update((each.name, each.size) for each in sources if isinstance(each, MappedFile))


def move(root: Any, least: float = LEAST_MOVED_BYTES) -> Report:
    """Move what takes `least` bytes or more."""
    report, started = Report(), time.monotonic()
    with LOCK, heap.collector_paused():
        search = _Search(root, report, least)
        if not (search.large or search.edited):
            return report
        if thread := watching.thread_at_work(set(map(id, search.nearby))):
            report.left.update(dict.fromkeys(search.large, f"the thread {thread!r} may still be changing it"))
            return report
        before = heap.size()
        heap.use_reserve()
        if search.give_back_mapped_records():
            search = _Search(root, report, least)
        try:
            search.move_containers()
            search.move_arrays()
        except Exception as error:
            reason = f"{error}; set LIGHTCOCO_CACHE to a folder with room" if isinstance(error, OSError) else error
            unwritten = search.large or map(id, search.edited)
            report.left.update(dict.fromkeys(unwritten, f"it cannot be written to a file ({reason})"))
        if report.files:
            search.renew_small_containers()
        del search
        heap.trim()
        report.heap, report.seconds = max(0, before - heap.size()), time.monotonic() - started
    return report


def compact(root: Any) -> None:
    """Give back the heap that the program has used since a move, as by reading all mapped records into a list."""
    with LOCK, heap.collector_paused():
        search = _Search(root, Report())
        if not watching.thread_at_work(set(map(id, search.nearby))):
            search.renew_small_containers()
    heap.trim()


def pickled(records: list[Any], report: Report) -> Any:
    """A stand-in whose reads are copies of these records as they are now, if that is worth a file. Else the list."""
    if len(records) < FEW or survey.weight(records) < LEAST_MOVED_BYTES or odd_one_in(sample_of(records)):
        return records
    if not _spared.isdisjoint(map(id, records)):
        return records
    started = time.monotonic()
    heap.use_reserve()
    with suppress(Exception), Output() as output:  # whoever pickles the list then meets the same error, if any
        for chunk in survey.chunks_of(records):
            output.add_records(codec.dump_each(chunk))
        report.add([file := output.close(b"")])
        report.seconds = time.monotonic() - started
        return SharedList.of(Slots([file], range(len(records))))
    return records


def spare(root: Any) -> None:
    """Never move what is under `root`, also after the program has put its records into another list."""
    search = _Search(root, Report(), is_sparing=True)
    _spared.update(search.containers)
    for container in search.containers.values():
        if type(container) in (list, *DICTS):
            _spared.update(map(id, graph.mutable_among(sample_of(container, MANY))))


class _Search:
    """The containers under an object. Only `containers` refers to them, so that their counts add up."""

    def __init__(self, root: Any, report: Report, least: float = LEAST_MOVED_BYTES, is_sparing: bool = False) -> None:
        """It stays out of the objects whose class --leave names, unless it is to find what to spare."""
        self.containers: dict[int, Any] = {}  # those that seem plain, and arrays of serialised records, by id
        self.large: dict[int, None] = {}  # the ids of those that are worth moving, in order
        self.nearby: list[Any] = []  # the objects on the way to them
        self.edited: list[Keeper] = []  # whose edits are worth moving
        self._report, self._least, self._is_sparing = report, least, is_sparing
        self._attribute_dicts: set[int] = set()
        self._sets: list[set[Any]] = []
        self._places: dict[int, list[holders.Place]] = {}
        deque(graph.reachable(root, self._enters), maxlen=0)  # runs the walk, during which `_enters` collects

    def _enters(self, value: Any) -> bool:
        if id(value) in _spared or (not self._is_sparing and job.leaves_class_of(value)):
            return False
        if issubclass(type(value), graph.Opaque):
            self._add_edits_of(value)
            return False
        if (attributes := graph.attributes_of(value)) is not None:
            self._attribute_dicts.add(id(attributes))
            self._add_serialised(type(value), attributes)
        if id(value) not in self._attribute_dicts and self._add(value):
            return False
        if type(value) is set and len(value) >= FEW:
            self._sets.append(value)
        if issubclass(type(value), _COLLECTIONS) and len(value) > MANY:
            return False
        self.nearby.append(value)
        return True

    def _add(self, value: Any) -> bool:
        if type(value) is tuple or not survey.can_be_mapped(value) or is_cache(sample := sample_of(value)):
            return False
        if _spared and not _spared.isdisjoint(map(id, values_of(value))):
            return False
        is_large = survey.weight(value) >= self._least
        if odd := odd_one_in(sample) or (None if survey.has_stable_keys(value) else "keys that are not plain"):
            if is_large and len(value) > MANY:
                self._report.left[id(value)] = f"a {type(value).__name__} holds {odd}, and only plain data is moved"
            return False
        self.containers[id(value)] = value
        if is_large:
            self.large[id(value)] = None
        return True

    def _add_edits_of(self, stand_in: Any) -> None:
        """A program that edits every mapped record has the differences on the heap."""
        for table in survey.tables_of(stand_in):
            if type(table) is Keeper:
                table.sweep()
                if table.private_bytes >= _LEAST_PICKLED_BYTES:
                    self.edited.append(table)

    def _add_serialised(self, kind: type, attributes: dict[str, Any]) -> None:
        for name in (name for base in kind.__mro__ for name in _SERIALISED.get(base.__module__, ())):
            value = attributes.get(name)
            array = codec.array_of(value) if graph.is_tensor(value) else value
            if type(array) is np.ndarray and array.nbytes >= _LEAST_PICKLED_BYTES and not reader.as_place(array):
                self.containers[id(value)], self.large[id(value)] = value, None

    def find_places(self) -> None:
        """Drops the containers that cannot be replaced everywhere."""
        self._places.clear()
        searched = self.containers if len(self.containers) <= FEW else self.large
        self._places = holders.places_of(self.containers, self.nearby, searched)
        for key in [key for key in self.containers if key not in self._places]:
            holder = holders.describe_holder(key) if key in self.large else ""
            self._leave(key, f"{holder} holds its {type(self.containers[key]).__name__}")

    def _leave(self, key: int, reason: str) -> None:
        if key in self.large:
            self._report.left.setdefault(key, reason)
        self.large.pop(key, None)
        self._places.pop(key, None)
        self.containers.pop(key, None)

    def _swap(self, key: int, replacement: Any) -> None:
        for place in self._places.pop(key):
            place(replacement)
        self.large.pop(key, None)
        del self.containers[key]

    def _large_containers(self) -> list[int]:
        return [key for key in self.large if type(self.containers[key]) in (list, *DICTS)]

    def give_back_mapped_records(self) -> bool:
        """A container that the program has filled with mapped records needs no file: it can refer to them by number."""
        keepers = {key: _keepers_of(self.containers[key]) for key in self._large_containers()}
        if not any(keepers.values()):
            return False
        self.find_places()
        for key in filter(self.large.__contains__, keepers):
            if keepers[key]:
                self._swap(key, _stand_in_over(keepers[key], self.containers[key]))
                self._report.add(keeper.source for keeper in keepers[key])
        self.containers.clear()
        self._places.clear()
        return True

    def move_containers(self) -> None:
        self.find_places()
        found = self._survey()
        held, groups, done = found.held_elsewhere(), found.groups(), set()
        is_held, staying = found.among(set(map(id, held))), None
        for key in self._large_containers():
            if key in done:
                continue
            group = groups[key]
            done.update(group)
            members = [each for each in group if each in self.containers]
            # If most records must stay on the heap anyway, a file saves nothing.
            half = max(len(found.containers[each]) for each in group) / 2
            if len(existing := found.objects_in(group, is_held)) <= half:  # else the slow walk below is not needed
                staying = found.staying(held) if staying is None else staying
                existing = found.objects_in(group, staying)
            if len(existing) > half:
                reasons = [*self._report.left.values(), "something else holds its records"]
                for each in members:
                    self._leave(each, reasons[0])
                continue
            # A defaultdict's factory may be a lambda, so the file only links to it.
            existing += filter(None, (getattr(found.containers[each], "default_factory", None) for each in group))
            with Output(limit=heap.size() or float("inf")) as output:
                writer = Writer(output, found, found.link_mapped_records(group, existing))
                file = writer.write([self.containers[each] for each in members], group)
            for each, stand_in in zip(members, reader.load(file, existing)):
                self._swap(each, stand_in)
            self._report.add([file])

    def _survey(self) -> PlainSurvey:
        """Of the large containers, and of those that share records with them. It starts again if that set changes."""
        searches = _MOST_SEARCHES
        while True:
            found = PlainSurvey()
            found.add(self.containers[key] for key in self._large_containers())
            found.add([each for each in self.containers.values() if found.shares_records_with(each)])
            if found.odd:
                for key, odd in found.odd.items():
                    for each in [key] if key in self.containers else found.groups()[key]:
                        self._leave(each, f"it holds {odd}, and only plain data is moved")
                continue
            held = found.held_elsewhere() if searches else []
            if len(held) <= survey.SHORT:
                return found
            clues, known = (held[0], held[len(held) // 2], held[-1]), set(self.containers)
            del found, held
            self._add_holders_of(clues)
            del clues
            self.find_places()
            searches = searches - 1 if self.containers.keys() - known else 0

    def _add_holders_of(self, records: tuple[Any, ...]) -> None:
        """The program's own containers of the same records, such as the list that the dataset has made an index of."""
        ours = {id(keeper.outside) for keeper in KEEPERS}
        ours.update(self.containers, (id(self.containers), id(self.nearby)))
        for _ in range(2):  # a record may be in a small list, and that in a large one
            found = tuple(each for each in gc.get_referrers(*records) if type(each) in (list, *DICTS))
            found = tuple(each for each in found if id(each) not in ours)
            records = tuple(each for each in found if not self._add(each) and len(each) <= MANY)[:FEW]

    def move_arrays(self) -> None:
        for key in list(self.large):
            self._swap(key, self._mapped(self.containers[key]))
        for keeper in self.edited:
            keeper.share_edits(self._mapped)

    def _mapped(self, array: Any) -> Any:
        with Output() as output:
            file = Writer(output, Survey(), {}).write(array, ())
        self._report.add([file])
        return reader.load(file, ())

    def renew_small_containers(self) -> None:
        """Give those that stay fresh, equal contents.

        Their numbers and strings were made among the records, and Python returns a block of memory only when all of it
        is free. A few hundred scattered floats can thus keep most of the heap.
        """
        for key in list(self.large):
            self._leave(key, "")
        gc.collect()  # or the copies would go into the holes between garbage
        small = [each for each in self.containers.values() if type(each) in (list, *DICTS)]
        backend.renew([*small, *self._sets], np.ndarray)


def _keepers_of(container: Any) -> list[Keeper]:
    """Those from which the container's items come, if most do."""
    sample = sample_of(container, survey.SHORT)
    counts = Counter(keeper for keeper in KEEPERS for each in sample if keeper.number_of(each) is not None)
    return list(counts) if 2 * sum(counts.values()) > len(sample) else []


def _stand_in_over(keepers: list[Keeper], container: Any) -> Any:
    values = SharedList.of(Slots(keepers))
    values.extend(values_of(container))
    if type(container) is list:
        return values
    made = reader.STAND_INS[type(container)]().fill(list(container), values)
    if hasattr(container, "default_factory"):
        made.default_factory = container.default_factory
    return made
