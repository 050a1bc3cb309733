"""Hooking libraries when the script imports them, so that its own order of imports and settings holds."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.callbacks.setdefault(name, []).append(callback)


def rebind(name: str, original: object, replacement: object) -> None:
    """Replace a function in its module, and in each that has imported it by name."""
    for namespace in namespaces():
        if namespace.get(name) is original:
            namespace[name] = replacement


def namespaces() -> list[dict[str, Any]]:
    """The globals of each loaded module. Not by `vars`, since reading any attribute of a lazy module would load it."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


class _Finder:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}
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
                execute(module)
                # One loader may serve many modules, as a zip file's does.
                for callback in self.callbacks.pop(name, ()) if module.__name__ == name else ():
                    callback(module)

            spec.loader.exec_module = execute_then_hook  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()
