"""Objects of which a plain pickle would be a different thing."""

from __future__ import annotations

import copy
import inspect
import mmap
from typing import Any

import numpy as np

from lightcoco._share.containers import codec


class Unshareable(Exception):
    """The reason why a call has to run in place."""


def _refuse(value: Any) -> Any:
    raise Unshareable(f"a copy of the {type(value).__name__} in its result would not be the same thing")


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


class Reducers(dict):
    def __missing__(self, kind: type) -> Any:
        if not (kind.__dictoffset__ and inspect.isfunction(getattr(kind, "__getstate__", None))):
            raise KeyError(kind)
        if kind.__module__.startswith("lightcoco.") or issubclass(kind, type):
            raise KeyError(kind)
        return _reduce_if_whole


def careful_reducers() -> Reducers:
    return Reducers({**codec.reducers(), object: _refuse, np.memmap: _reopen})
