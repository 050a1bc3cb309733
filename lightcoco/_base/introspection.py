"""Which module a function, a class or a running frame belongs to."""

from __future__ import annotations

import functools
import sys
from contextlib import suppress
from types import CodeType, FrameType, FunctionType
from typing import Any, Iterator


def callers(frame: FrameType | None = None) -> Iterator[tuple[str, FrameType]]:
    """Each running frame with the name of its module, outwards from `frame`, or from the loop that asks."""
    frame = frame or sys._getframe(1)
    while frame:
        yield module_name(frame.f_globals.get("__name__")), frame
        frame = frame.f_back


def module_name(name: object) -> str:
    """The same in all ranks, though a spawned process has its main module under another name."""
    return str(name).replace("__mp_main__", "__main__")


def module_of(named: Any) -> str:
    return module_name(getattr(named, "__module__", None))


def package_of(value: Any) -> str:
    # A wrapper may have copied `__module__` from what it wraps.
    module = value.__globals__.get("__name__") if type(value) is FunctionType else value.__module__
    return str(module).partition(".")[0]


def is_importable(named: Any) -> bool:
    """Whether a function or class can be found again by its module and its name."""
    with suppress(KeyError, AttributeError):
        return functools.reduce(getattr, named.__qualname__.split("."), sys.modules[named.__module__]) is named
    return False


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of each function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)
