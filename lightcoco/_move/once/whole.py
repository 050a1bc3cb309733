"""Writing a whole result, of any type: its large containers and arrays to be mapped, and the rest as one pickle."""

from __future__ import annotations

import copy
import inspect
import mmap
import os
import re
import sys
import weakref
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, Collection

import numpy as np

from lightcoco._containers import Keeper, SharedDict, codec, graph
from lightcoco._containers.stand_in import SavedByValue
from lightcoco._move import heap
from lightcoco._move.result import survey
from lightcoco._move.result.layout import MappedFile, Output, Unshareable, open_file
from lightcoco._move.result.writer import Writer

LEAST_SHARED_BYTES = 1 << 18  # bytes of heap
_LIST_OF_NAMES_BYTES = 2 * heap.MIB  # a smaller list of strings is taken for one of classes, and stays real
_MANY, _HEAVY_ITEM = 1000, heap.MIB

_HASHED_AS_TEXT = (str, bytes, Enum, PurePath)
_HAS_HASH_SEED = os.environ.get("PYTHONHASHSEED", "").isdigit()


def write(root: Any, links: dict[int, Any], least: float) -> MappedFile:
    """Containers of `least` bytes or more are mapped. Raises Unshareable if a copy would not be the same."""
    try:
        with heap.collector_paused(), Output() as output:
            plan = _Plan(root, links, least)
            writer = Writer(output, plan, links)
            writer.plain_reducers, writer.reducers = careful_reducers(output), careful_reducers(output)
            if "torch" in sys.modules:
                writer.reducers[sys.modules["torch"].Tensor] = plan.reduce_tensor
            return writer.write(root, plan.containers)
    except Unshareable:
        raise
    except OSError as error:
        raise Unshareable(f"its result cannot be written ({error}); set LIGHTCOCO_CACHE") from None
    except Exception as error:
        raise Unshareable(f"its result cannot be pickled ({error})") from None


class _Plan(survey.Survey):
    """Finds the containers to map, and surveys them."""

    def __init__(self, root: Any, links: dict[int, Any], least: float) -> None:
        super().__init__(links)
        self._met: dict[int, Any] = {}  # outside the records
        self._bases: list[np.ndarray] = []  # arrays that were met twice there, as the base of several views is
        self._storages: dict[int, np.ndarray] = {}
        self.add(self._find_containers(root, links, least))
        self.numbering.walk(self._bases, self.stops)

    def _find_containers(self, root: Any, links: dict[int, Any], least: float) -> list[Any]:
        containers, level = [], graph.mutable_among([root])
        while level:
            entered, inside_stand_ins = [], []
            for each in level:
                if id(each) in self._met or id(each) in links:
                    if isinstance(each, np.ndarray) and not each.dtype.hasobject and id(each) not in links:
                        self._bases.append(each)
                    continue
                self._met[id(each)] = each
                if issubclass(type(each), graph.Opaque):
                    inside_stand_ins += _on_the_heap(each, links)
                elif _is_large(each, least):
                    containers.append(each)
                else:
                    _refuse_if_finalised(each)
                    entered.append(each)
            refuse_what_a_copy_would_change(entered)
            # An object's own dict has to stay a dict, however large it is.
            states = [state for state in map(graph.attributes_of, entered) if state is not None]
            self._met.update(zip(map(id, states), states))
            level = graph.mutable_among([*self.parts_of(entered + states), *inside_stand_ins])
        return containers

    def shared(self) -> np.ndarray:
        return super().shared() | (self.among(self._met) & self.is_part())

    def look_at(self, container: int, objects: list[Any]) -> None:
        refuse_what_a_copy_would_change(objects)

    def parts_of(self, level: list[Any]) -> list[Any]:
        found, tensor = graph.parts_of(level), getattr(sys.modules.get("torch"), "Tensor", None)
        if tensor in set(map(type, level)):
            arrays = [self._array_of(each) for each in level if type(each) is tensor]
            found += [array.base for array in arrays if array is not None and isinstance(array.base, np.ndarray)]
        return found

    def _array_of(self, tensor: Any) -> np.ndarray | None:
        """As a view of one array for each storage, so that tensors that share memory go on doing so."""
        array = codec.array_of(tensor)
        if array is None or not array.size:
            return array
        storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
        if storage.data_ptr() not in self._storages:
            length = storage.size() * storage.element_size() // array.itemsize
            self._storages[storage.data_ptr()] = codec.array_of(tensor.as_strided((length,), (1,), 0))  # type: ignore[assignment]
        function, arguments = codec.reduce_view(array, self._storages[storage.data_ptr()])
        return function(*arguments)

    def reduce_tensor(self, tensor: Any) -> Any:
        return codec.reduce_tensor(tensor, self._array_of)


def _is_large(value: Any, least: float) -> bool:
    if not survey.can_be_mapped(value) or (weight := survey.weight(value)) < least:
        return False
    if weight < _LIST_OF_NAMES_BYTES and not isinstance(value, dict) and set(map(type, value)) == {str}:
        return False
    # A read unpickles a whole item, so of a few heavy items it is better to map each.
    return not (len(value) < _MANY and weight > len(value) * _HEAVY_ITEM) and survey.has_stable_keys(value)


def _on_the_heap(stand_in: Any, links: dict[int, Any]) -> list[Any]:
    """What is written with a stand-in that the result holds already: the edits to it, and the records in use."""
    found = [*stand_in._replaced.values(), *stand_in._added.values()] if isinstance(stand_in, SharedDict) else []
    for table in survey.tables_of(stand_in):
        if type(table) is Keeper and id(table) not in links:
            table.sweep()
            table.share_edits(np.asarray)  # as an array, which the file maps
            found += [*table.held.values(), *table.outside.values()]
        elif type(table) is dict:
            found += table.values()
        elif type(table) is list:
            found.append(table)
    return found


def _refuse(value: Any) -> Any:
    raise Unshareable(f"a copy of the {type(value).__name__} in its result would not be the same thing")


def _refuse_if_finalised(value: Any) -> None:
    """Dropping the builder's own object might remove a file that its copies need."""
    if any(getattr(each, "__callback__", None) for each in weakref.getweakrefs(value)):
        _refuse(value)


def refuse_what_a_copy_would_change(objects: list[Any]) -> None:
    for kind in set(map(type, objects)) - graph.BUILTIN - graph.VALUES:
        if issubclass(kind, (set, frozenset)):
            if any(_is_reordered(each) for each in objects if type(each) is kind):
                raise Unshareable("a copy of a set in its result iterates in another order; use a list or a dict")
        elif kind is np.ndarray or issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
            if any(_is_outside_the_heap(each) for each in objects if type(each) is kind):
                raise Unshareable("its result holds an array or a tensor that is in shared memory or on a GPU")
        elif hasattr(kind, "__del__") or kind.__module__.startswith("multiprocessing."):
            _refuse(next(each for each in objects if type(each) is kind))


def _is_outside_the_heap(array: Any) -> bool:
    if type(array) is not np.ndarray:
        return array.device.type != "cpu" or (not array.is_sparse and array.is_shared())
    if array.base is None or type(array.base) in (np.ndarray, bytes, bytearray) or not array.flags.writeable:
        return False
    if graph.is_tensor(array.base):
        return _is_outside_the_heap(array.base)
    exporter = array.base.obj if type(array.base) is memoryview else array.base
    if type(exporter) in (bytes, bytearray):
        return False
    spans = re.findall(r"^(\w+)-(\w+) rw.s", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return any(int(start, 16) <= codec.address(array) < int(end, 16) for start, end in spans)


def _is_reordered(members: Collection[Any]) -> bool:
    """A set's order follows from its history, so an equal copy may iterate in another."""
    order = list(members)
    return not any(map(_hashes_anew_in_every_run, order)) and order != list(set(order))  # as pickle fills it


def _hashes_anew_in_every_run(member: Any) -> bool:
    """If so, the set has no order that a script could depend on."""
    if isinstance(member, (tuple, frozenset)):
        return any(map(_hashes_anew_in_every_run, member))
    is_hashed_by_address = member is not None and type(member).__hash__ is object.__hash__
    return is_hashed_by_address or (not _HAS_HASH_SEED and isinstance(member, _HASHED_AS_TEXT))


def _reopen(array: Any) -> Any:
    if not isinstance(array.base, mmap.mmap) or array.filename is None or array.mode == "c":
        return _refuse(array)
    mode, order = "r" if array.mode == "r" else "r+", "F" if array.flags.fnc else "C"
    return np.memmap, (array.filename, array.dtype, mode, array.offset, array.shape, order)


def _reduce_if_whole(value: Any) -> Any:
    """A `__getstate__` may leave out what workers do not need, but the rank does."""
    copied = vars(copy.copy(value))
    if any(each is not None and copied.get(name) is None for name, each in vars(value).items()):
        _refuse(value)
    return value.__reduce_ex__(codec.PROTOCOL)


class _Reducers(dict):
    def __missing__(self, kind: type) -> Any:
        if issubclass(kind, SavedByValue):
            return kind._by_reference
        if not (kind.__dictoffset__ and inspect.isfunction(getattr(kind, "__getstate__", None))):
            raise KeyError(kind)
        if kind.__module__.startswith("lightcoco.") or issubclass(kind, type):
            raise KeyError(kind)
        return _reduce_if_whole

    def get(self, kind: Any, default: Any = None) -> Any:
        """The pickler in Python asks this, which for a dict would pass over `__missing__`."""
        try:
            return self[kind]
        except KeyError:
            return default


def careful_reducers(output: Output) -> dict[type, Any]:
    def reduce_file(file: MappedFile) -> Any:
        output.needs.update([file.name, *file.contents.needs])
        return open_file, (file.name,)

    special = {object: _refuse, np.memmap: _reopen, MappedFile: reduce_file, Keeper: Keeper.reduce_unswept}
    return _Reducers({**codec.reducers(), **special})
