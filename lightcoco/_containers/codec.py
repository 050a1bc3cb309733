"""Pickling of records: equal records give equal bytes, and a record may link to objects outside it."""

from __future__ import annotations

import copyreg
import io
import json
import math
import pickle
import struct
import sys
from functools import partial
from typing import Any, Callable, Iterable

import numpy as np

from lightcoco._containers import graph

PROTOCOL = 5
NEEDS_A_LINK = (pickle.PicklingError, AttributeError)  # raised for a lambda, which may be an argument
Linker = Callable[[Any], Any]  # gives None, the number of another record, or (kind, number)

# A NaN equals nothing, so `in`, `count` and `==` find it only by identity, and programs test `value is np.nan`.
NAMED_NANS = (np.nan, math.nan, json.loads("NaN"))
_NAMES_OF_NANS = dict(zip(map(id, NAMED_NANS), (b"numpy\nnan\n", b"math\nnan\n", b"json.decoder\nNaN\n")))
SCALAR_TYPES = (np.float64, np.float32, np.int64, np.int32)  # the kernel relies on this order
PICKLED_NAN = pickle.BINFLOAT + struct.pack(">d", np.nan)


def reduce_array(array: np.ndarray) -> Any:
    """Quicker than numpy's own way, and a view of the loaded array refers to that very array."""
    dtype, flags = array.dtype, array.flags
    is_number = dtype.char in "dlf?bBhHiILqQe" and (dtype.isbuiltin or (dtype.isnative and not dtype.metadata))
    if is_number and flags.c_contiguous and array.size:
        return np.ndarray, (array.shape, dtype.char, pickle.PickleBuffer(array))  # type: ignore[arg-type]
    if dtype.hasobject or not dtype.itemsize:
        return array.__reduce__() if flags.writeable else (*array.__reduce__(), None, None, _fill_read_only)
    order: Any = "F" if flags.fnc else "C"
    data = array.tobytes(order)
    return np.ndarray, (array.shape, dtype, bytearray(data) if flags.writeable else data, 0, None, order)


def _fill_read_only(array: np.ndarray, state: Any) -> None:
    array.__setstate__(state)
    array.flags.writeable = False  # which numpy's own pickle leaves out


def _reduce_scalar(scalar: Any) -> Any:
    return type(scalar), (scalar.item(),)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def view_of(base: np.ndarray, offset: int, shape: Any, strides: Any, dtype: np.dtype, writeable: bool) -> np.ndarray:
    view = np.ndarray(shape, dtype, base, offset, strides)
    view.flags.writeable = writeable and view.flags.writeable
    return view


def reduce_view(view: np.ndarray, base: np.ndarray) -> Any:
    return view_of, (base, address(view) - address(base), view.shape, view.strides, view.dtype, view.flags.writeable)


def array_of(tensor: Any) -> np.ndarray | None:
    """An array on the tensor's memory, if that is all there is to the tensor."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or vars(tensor):
        return None
    try:
        return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
    except (TypeError, RuntimeError):  # sparse, quantised, on a GPU, or with a gradient
        return None


def tensor_of(array: np.ndarray, dtype: str) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if dtype == "torch.bfloat16" else tensor


def reduce_tensor(tensor: Any, as_array: Callable[[Any], np.ndarray | None] = array_of) -> Any:
    """torch's own pickles hold addresses, and the whole storage of a view."""
    array = as_array(tensor)
    return tensor.__reduce_ex__(PROTOCOL) if array is None else (tensor_of, (array, str(tensor.dtype)))


def reducers() -> dict[type, Any]:
    table: dict[type, Any] = {**copyreg.dispatch_table, np.ndarray: reduce_array}
    table.update(dict.fromkeys(SCALAR_TYPES, _reduce_scalar))
    if hasattr(sys.modules.get("torch"), "Tensor"):
        table[sys.modules["torch"].Tensor] = reduce_tensor
    return table


class _Pickler(pickle.Pickler):
    """On Python 3.13.0, `persistent_id` can be assigned only on a subclass."""


class _Unpickler(pickle.Unpickler):
    """Likewise for `persistent_load`."""


class _NanPickler(pickle._Pickler):
    """Writes `np.nan` and its like by name, so that they load as the same objects. The pickler in C cannot."""

    def save(self, value: Any, *others: Any, **named: Any) -> None:
        if id(value) in _NAMES_OF_NANS:
            self.write(pickle.GLOBAL + _NAMES_OF_NANS[id(value)])  # type: ignore[attr-defined]
        else:
            super().save(value, *others, **named)  # type: ignore[misc]


def dump_each(items: Iterable[Any], table: dict[type, Any] | None = None, link: Linker | None = None) -> list[bytes]:
    """`link` says what to write in place of an object that lives outside the item."""
    items = list(items)
    pickles = _dump_with(_Pickler, items, table, link)
    if places := [place for place, data in enumerate(pickles) if PICKLED_NAN in data]:
        for place, data in zip(places, _dump_with(_NanPickler, map(items.__getitem__, places), table, link)):
            pickles[place] = data
    return pickles


def _dump_with(kind: Any, items: Iterable[Any], table: dict[type, Any] | None, link: Linker | None) -> list[bytes]:
    stream = io.BytesIO()
    pickler = kind(stream, PROTOCOL)
    pickler.dispatch_table = table = table or reducers()
    if link:
        pickler.dispatch_table = type(table)({**table, np.ndarray: partial(_reduce_linked_array, link)})
        pickler.persistent_id = link
    ends = [0]
    for item in items:
        pickler.dump(item)
        pickler.clear_memo()
        ends.append(stream.tell())
    data = stream.getvalue()
    return [data[start:end] for start, end in zip(ends, ends[1:])]


def _reduce_linked_array(link: Linker, array: np.ndarray) -> Any:
    base = array.base
    if isinstance(base, np.ndarray) and base.flags.forc and not base.dtype.hasobject and link(base) is not None:
        return reduce_view(array, base)
    return reduce_array(array)


def load_linked(data: Any, resolve: Callable[[Any], Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.persistent_load = resolve  # type: ignore[method-assign]
    return unpickler.load()


def hidden_state(parts: list[Any]) -> list[Any]:
    """The attributes of objects that pickle in a way of their own, which may leave an edit out."""
    custom = [part for part in parts if type(part) not in graph.PLAIN and _pickles_its_own_way(type(part))]
    return [(name, _summary(value)) for part in custom for name, value in getattr(part, "__dict__", {}).items()]


def _pickles_its_own_way(kind: type) -> bool:
    methods = ("__getstate__", "__reduce__", "__reduce_ex__")
    return any(getattr(kind, name, None) is not getattr(object, name, None) for name in methods)


def _summary(value: Any) -> Any:
    try:
        return dump_each([value])
    except Exception:
        return type(value)
