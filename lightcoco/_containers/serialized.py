"""mmengine's `data_bytes` and `data_address`, which hold a dataset's pickled records, without pickling any.

Reading a record or taking a subset goes to a snapshot of the list. Any other use makes the two real arrays.
"""

from __future__ import annotations

import functools
import pickle
from array import array
from typing import Any, Sequence

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lightcoco._base.introspection import package_of
from lightcoco._base.lazy import cached_property
from lightcoco._containers.fresh import FreshList
from lightcoco._containers.sequences import SharedList
from lightcoco._containers.stand_in import SavedByValue


def serialize(records: SharedList) -> tuple[Any, Any]:
    """In place of `_serialize_data`, which also empties the list."""
    snapshot = FreshList(records)
    records.clear()
    return _pair(snapshot, range(len(snapshot)))


def _pair(snapshot: FreshList, places: Sequence[int]) -> tuple[Any, Any]:
    return _Bytes(snapshot, places), _Addresses(snapshot, places)


class _Array(SavedByValue, NDArrayOperatorsMixin):
    def __init__(self, snapshot: FreshList, places: Sequence[int]) -> None:
        self._snapshot, self._places = snapshot, places
        adapt_mmengine()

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


def _is_lazy(dataset: Any) -> bool:
    data, addresses = (vars(dataset).get(name) for name in ("data_bytes", "data_address"))
    is_ours = dataset.serialize_data and type(data) is _Bytes and type(addresses) is _Addresses
    return is_ours and data._is_lazy() and addresses._is_lazy()


@functools.lru_cache(maxsize=None)  # once a process
def adapt_mmengine() -> None:
    from mmengine.dataset.base_dataset import BaseDataset, force_full_init

    read, cut = BaseDataset.get_data_info, BaseDataset._get_serialized_subset
    if {package_of(read), package_of(cut)} != {"mmengine"}:
        return  # the program's own versions must run, on real arrays

    @force_full_init
    @functools.wraps(read)
    def get_data_info(self: Any, idx: int) -> Any:
        if not _is_lazy(self):
            return read(self, idx)
        record = self.data_bytes._snapshot[self.data_bytes._places[idx]]
        record["sample_idx"] = idx if idx >= 0 else len(self) + idx
        return record

    @functools.wraps(cut)
    def _get_serialized_subset(self: Any, indices: Any) -> Any:
        if _is_lazy(self):  # and mmengine takes these indices without an assertion
            snapshot, places = self.data_bytes._snapshot, self.data_bytes._places
            if isinstance(indices, int) and abs(indices) < len(places):
                return _pair(snapshot, places[:indices] if indices >= 0 else places[indices:])
            if isinstance(indices, Sequence) and all(abs(index) < len(places) for index in indices):
                return _pair(snapshot, array("q", map(places.__getitem__, indices)))
        return cut(self, indices)

    BaseDataset.get_data_info, BaseDataset._get_serialized_subset = get_data_info, _get_serialized_subset
