"""Changing what a function does by changing its code, which holds for every name, partial and config that has it."""

from __future__ import annotations

import inspect
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Callable, Iterator


def _diversion(*arguments: Any, _instead: Any, **keywords: Any) -> Any:
    return _instead(*arguments, **keywords)


def can_divert(function: Any) -> bool:
    return type(function) is FunctionType and not function.__closure__


def divert(function: Any, around: Callable[[Any], Callable[..., Any]]) -> None:
    """From now on, `function` does what `around(a copy of the original)` does."""
    original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    for name in ("__kwdefaults__", "__qualname__", "__module__", "__doc__", "__annotations__"):
        setattr(original, name, getattr(function, name))
    vars(original).update(vars(function))
    function.__signature__, function.__wrapped__ = inspect.signature(original), original
    _set_code(function, _diversion.__code__, None, {"_instead": around(original)})


@contextmanager
def diverted(function: Any, instead: Callable[..., Any]) -> Iterator[None]:
    before = function.__code__, function.__defaults__, function.__kwdefaults__
    _set_code(function, _diversion.__code__, None, {"_instead": instead})
    try:
        yield
    finally:
        _set_code(function, *before)


def _set_code(function: Any, *code_and_defaults: Any) -> None:
    function.__code__, function.__defaults__, function.__kwdefaults__ = code_and_defaults
