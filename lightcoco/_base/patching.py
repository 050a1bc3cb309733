"""Changing other people's code from outside.

A library is hooked when the script imports it, so that the script's own order of imports and settings holds. A function
is either rebound under its name, or diverted: its code is changed, which reaches every partial and config too.
"""

from __future__ import annotations

import functools
import inspect
import sys
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, Callable, Iterator


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules and name not in _FINDER.executing:
        callback(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.callbacks.setdefault(name, []).append(callback)


def like(original: Any) -> Callable[[Any], Any]:
    """As `functools.wraps`. Config systems read a class's arguments with `getfullargspec`, which does not unwrap."""

    def decorate(wrapper: Any) -> Any:
        functools.update_wrapper(wrapper, original)
        wrapper.__signature__ = inspect.signature(original)
        return wrapper

    return decorate


def rebind(name: str, original: object, replacement: object) -> None:
    """Replace a function in its module, and in each that has imported it by name."""
    for namespace in namespaces():
        if namespace.get(name) is original:
            namespace[name] = replacement


@contextmanager
def replaced(owner: Any, name: str, around: Callable[[Any], Any]) -> Iterator[None]:
    """For the length of the block, the function `owner.name` is `around(that function)`. A missing one is skipped."""
    original = getattr(owner, name, None)
    if original is None:
        yield
        return
    own, replacement = vars(owner).get(name), around(original)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if vars(owner).get(name) is replacement:  # else the program has replaced it in turn
            delattr(owner, name) if own is None else setattr(owner, name, own)


def namespaces() -> list[dict[str, Any]]:
    """The globals of each loaded module. Not by `vars`, since reading any attribute of a lazy module would load it."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


class _Finder:
    """wrapt has such a hook, but would add asyncio and a hundred other modules to the start of every process."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}
        self.executing: set[str] = set()  # these are in `sys.modules`, but not yet whole
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_hook(module: ModuleType) -> None:
                self.executing.add(module.__name__)
                try:
                    execute(module)
                finally:
                    self.executing.discard(module.__name__)
                # One loader may serve many modules, as a zip file's does.
                for callback in self.callbacks.pop(name, ()) if module.__name__ == name else ():
                    callback(module)

            spec.loader.exec_module = execute_then_hook  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()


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
