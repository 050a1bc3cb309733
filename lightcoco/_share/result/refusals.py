"""Objects of which a plain pickle would be a different thing."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from lightcoco._share.containers import codec


class Unshareable(Exception):
    """The result cannot be written so that it comes back the same."""


def _refuse(value: Any) -> Any:
    raise Unshareable(f"a copy of its {type(value).__name__} would not be the same thing")


def _reopen(array: Any) -> Any:
    if not isinstance(array.base, mmap.mmap) or array.filename is None or array.mode == "c":
        return _refuse(array)
    mode, order = "r" if array.mode == "r" else "r+", "F" if array.flags.fnc else "C"
    return np.memmap, (array.filename, array.dtype, mode, array.offset, array.shape, order)


def careful_reducers() -> dict[type, Any]:
    return {**codec.reducers(), object: _refuse, np.memmap: _reopen}
