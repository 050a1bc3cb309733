"""The globals and class attributes that a builder can reach by name. They count as arguments of its call.

The search stays in the builder's own code: its package, and whatever is not an installed library.
"""

from __future__ import annotations

import dis
import functools
import os
import random
import site
import sys
from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from importlib.util import resolve_name
from numbers import Number
from pathlib import PurePath
from re import Pattern
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Iterable, Iterator

import numpy as np

from lightcoco._base.introspection import codes_in, is_importable, module_name
from lightcoco._move.once.effects import CATALOGS
from lightcoco._move.once.inputs import NOT_BEHAVIOUR, Given, closure_of, digest_of
from lightcoco._move.result.layout import Unshareable

_DATA = (type(None), Number, Collection, slice, Pattern, PurePath, Enum, Namespace, SimpleNamespace, functools.partial)
_STATEFUL = (Iterator, random.Random, np.random.RandomState, np.random.Generator)  # an open file is an iterator
_SERVICES = ("PathManager", "Registry")  # a library's, whose state follows from what a rank has used so far
_READ_ARGV = {"argv", "parse_args", "parse_known_args"}
_CODE = (FunctionType, type, ModuleType)
_CACHED = type(functools.lru_cache(int))
_HOLDERS: dict[type, str] = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
    _CACHED: "__wrapped__",
}
_LIBRARIES = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def _imported_by(function: FunctionType) -> Iterator[Any]:
    """The modules that its own `import` statements give. One that is not loaded yet is the same in all ranks."""
    for code in codes_in(function.__code__):
        has_imports = dis.opmap["IMPORT_NAME"] in code.co_code[::2]
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"] if has_imports else []
        for level, step in zip(steps, steps[2:]):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError, ValueError):
                    name = resolve_name("." * level.argval + step.argval, function.__globals__.get("__package__"))
                    yield from map(sys.modules.get, (name, name.partition(".")[0]))


class Scope:
    def __init__(self, module: str, roots: Iterable[Any]) -> None:
        """`module` is the builder's. Raises if a variable does not pickle."""
        self.variables: list[Given] = []
        self.code: list[CodeType] = []
        self.caches: list[Any] = []  # the functions that have an `lru_cache`
        self._package = module.partition(".")[0]
        self._namespaces: dict[int, Any] = {}  # the globals of modules, classes and functions, by id
        self._searched: list[Any] = []  # those that any code may reach into, as in `config.SIZE` or `self.SIZE`
        self._names: set[str] = set()
        self._seen: set[Any] = set()
        self._follow(*roots)
        done = 0
        while done != len(self._seen):
            done = len(self._seen)
            for namespace in self._searched[:]:
                self._read(namespace, self._names | _special_methods(namespace))
        if self._names & _READ_ARGV:
            self._take("sys.argv", sys.argv)
        self._bindings = [(namespace, _bindings(namespace)) for namespace in self._namespaces.values()]
        names = [*map(_name_of, self._namespaces.values()), *(each.name for each in self.variables)]
        self.code_digest = digest_of([names, self.code])

    def first_rebound(self) -> str | None:
        """A global or a class attribute that has been bound or deleted since, whether the code names it or not."""
        for namespace, before in self._bindings:
            after = _bindings(namespace)
            for name in sorted(before.keys() | after.keys()):
                if name not in before or name not in after or before[name] is not after[name]:
                    return f"the global {_name_of(namespace)}.{name}"
        return None

    def _is_own(self, module: Any) -> bool:
        package = module_name(module).partition(".")[0]
        if package == "lightcoco" or module == CATALOGS:
            return False
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        is_library = file is None or file.startswith(_LIBRARIES) or "/site-packages/" in file
        return package in (self._package, "__main__") or not is_library

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _follow(self, *objects: Any) -> None:
        """Those that are functions, classes or modules."""
        for code in objects:
            if not issubclass(type(code), _CODE) or not self._is_new(id(code)):
                continue
            if isinstance(code, FunctionType):
                self._follow_function(code)
            elif isinstance(code, type):
                self._searched += [kind for kind in code.__mro__ if self._is_own(kind.__module__)]
            elif self._is_own(code.__name__):
                self._searched.append(vars(code))

    def _follow_function(self, function: FunctionType) -> None:
        self._follow(vars(function).get("__wrapped__"))
        if not self._is_own(function.__globals__.get("__name__")):
            return
        # Constants too, for getattr(self, "name") and globals()["name"].
        words = (word for each in codes_in(function.__code__) for word in (*each.co_names, *each.co_consts))
        names = {word for word in words if type(word) is str and not word.startswith("__")}
        self._names |= names
        self.code.append(function.__code__)
        self._read(function.__globals__, names)
        self._follow(*_imported_by(function))
        self._searched.append(function)
        # What was fixed when it was defined, as in `def load(limit=args.limit)`.
        defaults, named, *cells = closure_of(function)
        cells = cells if is_importable(function) else []  # or they are a part of its digest
        for value in (*(defaults or ()), *(named or {}).values(), *cells):
            self._take(f"{_name_of(function)}'s default or closure", value)

    def _read(self, namespace: Any, names: set[str]) -> None:
        self._namespaces[id(namespace)] = namespace
        members = _members(namespace)
        for name in sorted(names.intersection(members)):
            if not self._is_new((id(namespace), name)):
                continue
            value = members[name]
            self.caches += [value] if type(value) is _CACHED else []
            if isinstance(namespace, type) and type(_function_in(value)) is FunctionType:
                self._follow(_function_in(value))
            else:
                self._take(f"{_name_of(namespace)}.{name}", value)

    def _take(self, name: str, value: Any) -> None:
        if not self._is_data(value):
            self._follow(_function_in(value))
            return
        try:
            variable = Given(f"the global {name}", lambda: value)
        except Exception as error:
            if self._must_pickle(value):
                raise Unshareable(f"the global {name}: {error}") from None
        else:
            self.variables.append(variable)
            self._follow(*variable.objects)

    def _is_data(self, value: Any) -> bool:
        kind = type(value)
        if kind is FunctionType:  # what a closure holds may differ between ranks
            return self._is_own(value.__globals__.get("__name__")) and not is_importable(value)
        if kind is MethodType:
            return self._is_data(value.__self__)
        if issubclass(kind, (*_CODE, *_HOLDERS)) or kind.__module__ == CATALOGS:
            return False
        is_service = kind.__name__.endswith(_SERVICES) and not self._is_own(kind.__module__)
        return not (is_service or kind.__name__.endswith("Logger") or value is sys.stdout or value is sys.stderr)

    def _must_pickle(self, value: Any) -> bool:
        """False of a library's lock or client, which a builder may use without depending on it."""
        kind = type(value.__self__ if type(value) is MethodType else value)
        is_state = issubclass(kind, (FunctionType, *_DATA, *_STATEFUL)) or is_dataclass(kind)
        return is_state or self._is_own(kind.__module__)


def _function_in(value: Any) -> Any:
    return next((getattr(value, name) for kind, name in _HOLDERS.items() if issubclass(type(value), kind)), value)


def _members(namespace: Any) -> Any:
    return namespace if isinstance(namespace, dict) else vars(namespace)


def _name_of(namespace: Any) -> str:
    if isinstance(namespace, dict):
        return module_name(namespace.get("__name__"))
    return f"{module_name(namespace.__module__)}.{namespace.__qualname__}"


def _special_methods(namespace: Any) -> set[str]:
    """Python calls these, though no code names them."""
    members = vars(namespace).items() if isinstance(namespace, type) else ()
    return {name for name, each in members if name.startswith("__") and type(each) is FunctionType} - NOT_BEHAVIOUR


def _bindings(namespace: Any) -> dict[str, Any]:
    members = list(_members(namespace).items())
    return {name: each for name, each in members if not name.startswith("__") and type(each) is not ModuleType}
