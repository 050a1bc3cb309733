"""A registered function, as a builder that `share` may run unasked."""

from __future__ import annotations

import functools
import gc
import sys
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any, Callable

import numpy as np

from lightcoco._records.dataset import LightCocoDataset
from lightcoco._run.fingerprint import codes_in, package_of
from lightcoco._run.sharing import MustRunInPlace
from lightcoco._share import is_building
from lightcoco._share.containers.graph import ONE_OWNER, references

_DATA = (type(None), Number, str, bytes, list, tuple, dict, set, frozenset, range, slice, np.ndarray)
_SETTINGS = (PurePath, Enum, Namespace, SimpleNamespace)


def builder_of(registered: Callable[[], Any]) -> Callable[[], Any]:
    """A registered function has no arguments, so the globals that it reads count as such.

    `share` compares a closure between ranks and between jobs, and notices a change to it.
    """
    function = _function_in(registered)
    inputs = (registered, _globals_read_by(function))

    @functools.wraps(function, updated=())
    def build() -> Any:
        box = [inputs[0]()]
        if is_building():
            _require_same(inputs[1], _globals_read_by(_function_in(inputs[0])))
            _require_worth_sharing(box)
        return box[0]

    return build


def _function_in(registered: Any) -> Any:
    while isinstance(registered, functools.partial):
        registered = registered.func
    return getattr(registered, "__func__", registered)


def _globals_read_by(function: Any) -> list[tuple[str, Any]]:
    """The data that it names, and that the functions of its project which it names do."""
    found, functions = [], [function] if type(function) is FunctionType else []
    for each in functions:
        names = {name for code in codes_in(each.__code__) for name in code.co_names if not name.startswith("__")}
        named = [(name, each.__globals__[name]) for name in sorted(names.intersection(each.__globals__))]
        found += [(name, value) for name, value in named if _is_data(value)]
        for cell in each.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                named.append(("", cell.cell_contents))
        for value in [_function_in(value) for _, value in named]:
            if type(value) is FunctionType and package_of(value) == package_of(function) and value not in functions:
                functions.append(value)
    return found


def _is_data(value: Any) -> bool:
    return isinstance(value, (*_DATA, *_SETTINGS)) or is_dataclass(type(value))


def _require_same(before: list[tuple[str, Any]], after: list[tuple[str, Any]]) -> None:
    """`share` sees what is rebound in the builder's own module. This covers those of its helpers."""
    for name, _ in {(name, id(value)) for name, value in before} ^ {(name, id(value)) for name, value in after}:
        raise MustRunInPlace(f"it changes the global {name}")


def _require_worth_sharing(box: list[Any]) -> None:
    if issubclass(type(box[0]), LightCocoDataset):
        raise MustRunInPlace("it is a LightCocoDataset already")
    if type(box[0]) is list and _is_kept(box) and (not gc.collect() or _is_kept(box)):
        # An edit through either would not show through the other.
        raise MustRunInPlace("the script holds these records elsewhere too")


def _is_kept(box: list[Any]) -> bool:
    if references(box)[0] >= ONE_OWNER:
        return True
    times = Counter(map(id, box[0]))
    counts = zip(map(sys.getrefcount, box[0]), map(id, box[0]), map(type, box[0]))
    return any(count - times[key] > ONE_OWNER - 2 for count, key, kind in counts if kind is dict)
