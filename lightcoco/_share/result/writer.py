"""Writing a result: a pickle for each record, then the blobs (arrays and indexes), then a table of contents."""

from __future__ import annotations

import pickle
import shutil
import struct
import tempfile
from array import array
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, BinaryIO, Iterator, NamedTuple

import numpy as np

from lightcoco._share.containers import codec, graph
from lightcoco._share.containers.mappings import index_of
from lightcoco._share.containers.slots import MASK
from lightcoco._share.result.plan import Plan, is_large_array, values_of

_CHUNK = 256
_ALIGNMENT = 64
_DEEPEST = 40  # records that link to records; loading them recurses
FOOTER = struct.Struct("<q")


class Column(NamedTuple):
    """The items of a container: a range or a blob's number, which holds record numbers or the integers themselves."""

    codes: Any
    is_integers: bool = False


class Contents(NamedTuple):
    root: bytes
    blobs: list[tuple[int, int]]  # start and size. The last holds the records' offsets
    first_linked: int | None
    arrays: list[tuple[Any, ...]]
    containers: list[tuple[Any, ...]]
    inner_links: set[Any]  # what records link to, apart from one another


class Unshareable(Exception):
    """The result cannot be written so that it comes back the same."""


def _refuse(value: Any) -> Any:
    raise Unshareable(f"a copy of its {type(value).__name__} would not be the same thing")


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets = tempfile.TemporaryFile(dir=Path(file.name).parent)  # noqa: SIM115
        self._offsets.write(bytes(8))
        self._count = self._size = 0
        self._first_linked: int | None = None
        self._numbers: dict[int, int] = {}  # of the records that others may link to, by id
        self._depths: dict[int, int] = {}
        self._open: list[int] = []
        self._blobs: list[np.ndarray] = []
        self._arrays: list[tuple[Any, ...]] = []
        self._containers: list[tuple[Any, ...]] = []
        self._links: dict[int, Any] = {}
        self._inner_links: set[Any] = set()
        self._alive: list[Any] = []  # so that no id in `_links` is used again

    def stream(self, items: Iterator[Any], given: dict[int, Any]) -> Any:
        """Write a generator's items as they come. Returns what stands for them in the result."""
        self._begin(None, given)
        for item in items:
            try:
                if self._given:
                    self._first_linked = 0
                    self._append([codec.dump_linked(item, self._link_to_given, self._reducers)])
                else:
                    self._append(codec.dump_each([item]))
            except OSError:
                raise
            except Exception as error:
                raise Unshareable(str(error)) from error
        marker = graph.Opaque()
        self._links[id(marker)] = ("container", 0)
        self._containers.append((list, Column(range(self._count))))
        return marker

    def _link_to_given(self, part: Any) -> Any:
        link = self._given.get(id(part))
        if link is not None:
            self._inner_links.add(link)
        return link

    def _begin(self, root: Any, given: dict[int, Any]) -> None:
        self._given = given
        self._plan = plan = Plan(root, self._given)
        self._reducers = {**codec.reducers(), object: _refuse, np.memmap: _refuse}
        for kind, reducer in self._reducers.items():
            if reducer is codec.reduce_tensor and root is not None:
                self._reducers[kind] = lambda tensor: codec.reduce_tensor(tensor, plan.array_of)

    def finish(self, root: Any, given: dict[int, Any]) -> None:
        self._begin(root, given)
        self._links.update(given)
        containers = list(self._plan.containers.values())
        for index, container in enumerate(containers, len(self._containers)):
            self._links[id(container)] = ("container", index)
        columns = self._write_columns(containers)
        for container, values in zip(containers, columns):
            self._containers.append((type(container), values, *self._write_keys(container)))
        factories = [getattr(each, "default_factory", None) for each in containers]
        pickled_root = self._dump((root, factories), is_root=True)
        spans = [self._write_blob(blob) for blob in self._blobs]
        start = self._align()
        self._offsets.seek(0)
        with self._offsets:
            shutil.copyfileobj(self._offsets, self._file)
        spans.append((start, 8 * (self._count + 1)))
        contents = Contents(pickled_root, spans, self._first_linked, self._arrays, self._containers, self._inner_links)
        self._file.write(FOOTER.pack(self._file.write(pickle.dumps(contents, codec.PROTOCOL))))

    def _write_columns(self, containers: list[Any]) -> list[Column]:
        """Records with no links go first, by a pickler that need not ask about every number in them."""
        plan, columns, later = self._plan, [], []
        for container in containers:
            for chunk in _chunks(values_of(container)):
                plan.note_items(chunk)
        claimed: set[int] = set()
        for container in containers:
            codes = _integers(values_of(container))
            columns.append((np.empty(len(container), np.int64), False) if codes is None else (codes, True))
            for index, chunk in enumerate(_chunks(values_of(container)) if codes is None else ()):
                new = self._unclaimed(chunk, claimed)
                later.append((columns[-1][0][index * _CHUNK :][: len(chunk)], chunk, new, plan.explore(new)))
        linked = []
        for codes, chunk, new, suspects in later:
            is_plain = not any(map(plan.is_outside, suspects))
            if is_plain and len(new) == len(chunk):
                codes[:] = self._write_plain(new)
                continue
            if is_plain:
                self._write_plain([item for item in new if id(item) in plan.shared])
            linked.append((codes, chunk))
        for codes, chunk in linked:
            codes[:] = [self._number(item) for item in chunk]
        return [self._column(codes, is_integers) for codes, is_integers in columns]

    def _unclaimed(self, chunk: list[Any], claimed: set[int]) -> list[Any]:
        """The items that no container before this one holds."""
        new = []
        for item in chunk:
            key = id(item)
            if key in self._plan.shared:
                if key in claimed or key in self._links or is_large_array(item):
                    continue
                claimed.add(key)
            new.append(item)
        return new

    def _write_plain(self, items: list[Any]) -> range:
        numbers = self._append(codec.dump_each(items))
        shared = self._plan.shared
        self._numbers.update((key, number) for key, number in zip(map(id, items), numbers) if key in shared)
        return numbers

    def _write_keys(self, container: Any) -> tuple[Any, ...]:
        if not isinstance(container, dict):
            return ()
        keys = list(container)
        codes, first = _integers(keys), self._count
        for chunk in _chunks(keys) if codes is None else ():
            self._append(codec.dump_each(chunk))
        column = Column(range(first, self._count)) if codes is None else self._column(codes, True)
        return (column, *(self._column(each, True) for each in index_of(keys)))

    def _column(self, codes: np.ndarray, is_integers: bool) -> Column:
        if (np.diff(codes) == 1).all():
            return Column(range(int(codes[0]), int(codes[-1]) + 1), is_integers)
        self._blobs.append(codes)
        return Column(len(self._blobs) - 1, is_integers)

    def _number(self, item: Any) -> int:
        key = id(item)
        if key in self._numbers:
            return self._numbers[key]
        if key in self._open or len(self._open) > _DEEPEST:
            raise Unshareable("its records refer to one another in a circle, or in a long chain")
        if self._first_linked is None:
            self._first_linked = self._count
        self._open.append(key)
        data = self._dump(item)
        self._open.pop()
        number = self._append([data])[0]
        if key in self._plan.shared:
            self._numbers[key] = number
        return number

    def _dump(self, item: Any, is_root: bool = False) -> bytes:
        shared, links, depth = self._plan.shared, self._links, 0

        def link(part: Any) -> Any:
            nonlocal depth
            if type(part) in graph.VALUES and not (links and callable(part)):
                return None
            key = id(part)
            if key not in links and (is_root or key in shared) and is_large_array(part):
                self._add_array(part)
            if key in links:
                if not is_root:
                    self._inner_links.add(links[key])
                return links[key]
            if key not in shared or part is item or graph.is_value(part):
                return None
            number = self._number(part)
            depth = max(depth, self._depths.get(id(part), 0) + 1)
            return number

        data = codec.dump_linked(item, link, self._reducers)
        if depth > _DEEPEST:
            raise Unshareable("its records refer to one another in a circle, or in a long chain")
        if depth and id(item) in shared:
            self._depths[id(item)] = depth
        return data

    def _add_array(self, value: np.ndarray) -> None:
        base = value.base
        if (
            isinstance(base, np.ndarray)
            and base.flags.forc
            and (id(base) in self._plan.shared or id(base) in self._links)
        ):
            return  # it is written as a view of that
        order = "F" if value.flags.fnc else "C"
        self._links[id(value)] = ("array", len(self._arrays))
        self._arrays.append((len(self._blobs), value.shape, value.dtype, order, value.flags.writeable))
        self._blobs.append(value.T if order == "F" else value)
        self._alive.append(value)

    def _append(self, pickles: list[bytes]) -> range:
        ends = array("q", accumulate(map(len, pickles), initial=self._size))
        self._file.writelines(pickles)
        self._offsets.write(ends[1:])
        self._count, self._size = self._count + len(pickles), ends[-1]
        return range(self._count - len(pickles), self._count)

    def _align(self) -> int:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        return self._file.tell()

    def _write_blob(self, blob: np.ndarray) -> tuple[int, int]:
        start = self._align()
        self._file.write(np.ascontiguousarray(blob).reshape(-1).view(np.uint8).data)
        return start, blob.nbytes


def _chunks(items: Any) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _CHUNK)), [])


def _integers(items: Any) -> np.ndarray | None:
    if type(next(iter(items))) is int and set(map(type, items)) == {int} and min(items) >= 0 and max(items) <= MASK:
        return np.fromiter(items, np.int64, len(items))
    return None
