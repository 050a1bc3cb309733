"""Arrow arrays to and from numpy, through their buffers.

pyarrow's own conversions import pandas where it is installed, which costs every worker 24 MB.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

_INTEGERS = ("int8", "int16", "int32", "int64")
_DTYPES = {pa.from_numpy_dtype(np.dtype(name)): np.dtype(name) for name in (*_INTEGERS, "uint8", "float32", "float64")}


def narrowest(values: np.ndarray) -> str | None:
    """The smallest dtype that holds all values exactly; None if there are none."""
    if not values.size:
        return None
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        return "float32" if ((rounded == values) | np.isnan(values)).all() else "float64"
    least, greatest = int(values.min()), int(values.max())
    return next(name for name in _INTEGERS if np.iinfo(name).min <= least and greatest <= np.iinfo(name).max)


def wider(first: str | None, second: str | None) -> str | None:
    return np.promote_types(first, second).name if first and second else first or second


def to_arrow(values: np.ndarray, dtype: str | None, valid: np.ndarray | None = None) -> pa.Array:
    """A numeric column, or a fixed-size list for a matrix. Without a dtype it is all null and takes no space."""
    if dtype is None:
        return pa.nulls(len(values))
    flat = np.ascontiguousarray(values, dtype)
    kind, data = pa.from_numpy_dtype(flat.dtype), pa.py_buffer(flat)
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    if flat.ndim == 1:
        return pa.Array.from_buffers(kind, len(flat), [bitmap, data])
    items = pa.Array.from_buffers(kind, flat.size, [None, data])
    return pa.Array.from_buffers(pa.list_(kind, flat.shape[1]), len(flat), [bitmap], children=[items])


def text_to_arrow(text: Any, offsets: np.ndarray, kind: pa.DataType, valid: np.ndarray | None = None) -> pa.Array:
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(text)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def to_numpy(column: pa.Array) -> np.ndarray:
    """A read-only view of a numeric or fixed-size list column."""
    if pa.types.is_fixed_size_list(column.type):
        return to_numpy(column.values).reshape(-1, column.type.list_size)
    return np.frombuffer(column.buffers()[1], _DTYPES[column.type], len(column))


def text_views(column: pa.Array) -> tuple[memoryview, memoryview]:
    """(offsets, bytes) of a large string or binary column. A memoryview indexes several times faster than numpy."""
    _, offsets, text = column.buffers()
    return memoryview(offsets).cast("B")[: 8 * (len(column) + 1)].cast("q"), memoryview(text)
