"""detectron2 and mmengine keep a dataset as pickles, and so would copy all of a stand-in's records into each rank.

They get a snapshot of it instead. mmengine's `data_bytes` and `data_address` then stand for its two arrays: reading a
record or taking a subset goes to the snapshot, and any other use makes the real arrays.
"""

from __future__ import annotations

import functools
import inspect
import pickle
from array import array
from typing import Any, Callable, Sequence

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lightcoco._base import log
from lightcoco._base.introspection import package_of
from lightcoco._base.lazy import cached_property
from lightcoco._base.patching import after_import
from lightcoco._containers import FreshList, SharedList, SharedSequence
from lightcoco._containers.stand_in import SavedByValue

pickle_to_file: Callable[[list[Any]], Any] | None = None  # for real lists, which only `lightcoco run` takes over


@functools.lru_cache(maxsize=None)  # once a process
def adapt() -> None:
    after_import("detectron2.data.common", _adapt_detectron2)
    after_import("mmengine.dataset.base_dataset", _adapt_mmengine)


def _adapt_detectron2(module: Any) -> None:
    original = module.DatasetFromList.__init__
    packed = functools.partial(module.DatasetFromList, copy=False)  # so that reads are fresh after unpickling too

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **named: Any) -> None:
        call = inspect.signature(original).bind(self, *arguments, **named)
        call.apply_defaults()
        method = getattr(module, "_DEFAULT_DATASET_FROM_LIST_SERIALIZE_METHOD", original)  # which may be the user's
        is_default = call.arguments["serialize"] is True and getattr(method, "__module__", None) == module.__name__
        if type(call.arguments["lst"]) is list and is_default and pickle_to_file:
            call.arguments["lst"] = pickle_to_file(call.arguments["lst"])
        if isinstance(call.arguments["lst"], SharedSequence) and call.arguments["serialize"]:
            call.arguments.update(lst=FreshList(call.arguments["lst"], packed), copy=False, serialize=False)
        original(*call.args, **call.kwargs)

    module.DatasetFromList.__init__ = __init__


def _adapt_mmengine(module: Any) -> None:
    base = module.BaseDataset
    serialize, read = base._serialize_data, base.get_data_info
    cut_list, cut_arrays = base._get_unserialized_subset, base._get_serialized_subset
    if set(map(package_of, (serialize, read, cut_list, cut_arrays))) != {"mmengine"}:
        return log.once("left mmengine's BaseDataset alone: it is patched, so each rank pickles all its records")

    @functools.wraps(serialize)
    def _serialize_data(self: Any) -> Any:
        if not isinstance(self.data_list, SharedList):
            return serialize(self)
        snapshot = FreshList(self.data_list)
        self.data_list.clear()
        return _arrays(snapshot, range(len(snapshot)))

    @module.force_full_init
    @functools.wraps(read)
    def get_data_info(self: Any, idx: int) -> Any:
        if not _has_lazy_arrays(self):
            return read(self, idx)
        record = self.data_bytes._snapshot[self.data_bytes._places[idx]]
        record["sample_idx"] = idx if idx >= 0 else len(self) + idx
        return record

    @functools.wraps(cut_list)
    def _get_unserialized_subset(self: Any, indices: Any) -> Any:
        places = _subset(range(len(self.data_list)), indices) if isinstance(self.data_list, SharedList) else None
        return self.data_list.take(places) if places else cut_list(self, indices)

    @functools.wraps(cut_arrays)
    def _get_serialized_subset(self: Any, indices: Any) -> Any:
        places = _subset(self.data_bytes._places, indices) if _has_lazy_arrays(self) else None
        return cut_arrays(self, indices) if places is None else _arrays(self.data_bytes._snapshot, places)

    base._serialize_data, base.get_data_info = _serialize_data, get_data_info
    base._get_unserialized_subset, base._get_serialized_subset = _get_unserialized_subset, _get_serialized_subset


def _subset(places: Sequence[int], indices: Any) -> Sequence[int] | None:
    """The first `indices`, the last if it is negative, or those that it lists. None if mmengine may refuse them."""
    if isinstance(indices, int) and abs(indices) < len(places):
        return places[:indices] if indices >= 0 else places[indices:]
    if isinstance(indices, Sequence) and all(abs(index) < len(places) for index in indices):
        return array("q", map(places.__getitem__, indices))
    return None


def _arrays(snapshot: FreshList, places: Sequence[int]) -> tuple[Any, Any]:
    return _Bytes(snapshot, places), _Addresses(snapshot, places)


def _has_lazy_arrays(dataset: Any) -> bool:
    data, addresses = (vars(dataset).get(name) for name in ("data_bytes", "data_address"))
    is_ours = dataset.serialize_data and type(data) is _Bytes and type(addresses) is _Addresses
    return is_ours and data._is_lazy() and addresses._is_lazy()


class _Array(SavedByValue, NDArrayOperatorsMixin):
    def __init__(self, snapshot: FreshList, places: Sequence[int]) -> None:
        self._snapshot, self._places = snapshot, places
        adapt()  # a worker that unpickles this may make no stand-in

    def _pickles(self) -> Any:
        return (pickle.dumps(self._snapshot[place], protocol=4) for place in self._places)

    def _make(self) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def _real(self) -> np.ndarray:
        return self._make()

    def _is_lazy(self) -> bool:
        return "_real" not in vars(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._real, dtype) if copy else np.asarray(self._real, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        if "out" in named:
            named["out"] = tuple(map(_array_of, named["out"]))
        return getattr(ufunc, method)(*map(_array_of, inputs), **named)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._real[index] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __getitem__(self, index: Any) -> Any:
        return self._real[index]

    def __len__(self) -> int:
        return len(self._real)

    def copy(self) -> Any:
        return type(self)(self._snapshot, self._places) if self._is_lazy() else self._real.copy()

    def _by_value(self) -> Any:
        return (self._make() if self._is_lazy() else self._real).__reduce__()

    def _by_reference(self) -> Any:
        return (type(self), (self._snapshot, self._places)) if self._is_lazy() else self._by_value()


def _array_of(value: Any) -> Any:
    return value._real if isinstance(value, _Array) else value


class _Bytes(_Array):
    def _make(self) -> np.ndarray:
        joined = bytearray()
        for data in self._pickles():
            joined += data
        return np.frombuffer(joined, np.uint8)


class _Addresses(_Array):
    def _make(self) -> np.ndarray:
        return np.cumsum(np.fromiter(map(len, self._pickles()), np.int64))

    def __len__(self) -> int:
        return len(self._places)
