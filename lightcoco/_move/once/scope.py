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
from typing import Any, Iterable, Iterator, NamedTuple

import numpy as np

from lightcoco._base.introspection import codes_in, is_importable
from lightcoco._move.once.digests import NOT_BEHAVIOUR, ValueDigest, closure_of
from lightcoco._move.once.metadata import CATALOGS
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


class Variable(NamedTuple):
    name: str
    contents: ValueDigest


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
        self.variables: list[Variable] = []
        self.caches: list[Any] = []  # the functions that have an `lru_cache`
        self._package = module.partition(".")[0]
        self._namespaces: list[Any] = []  # the globals of modules, classes and functions
        self._searched: list[Any] = []  # those that any code may reach into, as in `config.SIZE` or `self.SIZE`
        self._names: set[str] = set()
        self._code: list[CodeType] = []
        self._seen: set[Any] = set()
        self._follow_all(roots)
        done = None
        while done != len(self._seen):
            done = len(self._seen)
            for namespace in self._searched[:]:
                implicit = [
                    name for name, each in _members(namespace).items() if _is_special_method(namespace, name, each)
                ]
                self._read(namespace, self._names.union(implicit))
        if self._names & _READ_ARGV:
            self._add("sys.argv", sys.argv)
        self._bindings = [_bindings(namespace) for namespace in self._namespaces]
        self.digests = [(f"the global {each.name}", each.contents.digest) for each in self.variables]
        self.digests.append(
            ("the code that it calls", ValueDigest([*map(_name_of, self._namespaces), *self._code]).digest)
        )

    def _is_own(self, module: Any) -> bool:
        package = str(module).replace("__mp_main__", "__main__").partition(".")[0]
        if package == "lightcoco" or module == CATALOGS:
            return False
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        is_library = file is None or file.startswith(_LIBRARIES) or "/site-packages/" in file
        return package in (self._package, "__main__") or not is_library

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _follow_all(self, objects: Iterable[Any]) -> None:
        for each in objects:
            if issubclass(type(each), _CODE) and self._is_new(id(each)):
                self._follow(each)

    def _follow(self, code: Any) -> None:
        if isinstance(code, type):
            self._search(*(kind for kind in code.__mro__ if self._is_own(kind.__module__)))
        elif isinstance(code, ModuleType):
            self._search(*([vars(code)] if self._is_own(code.__name__) else []))
        else:
            self._follow_all([vars(code).get("__wrapped__")])
            if self._is_own(code.__globals__.get("__name__")):
                # Constants too, for getattr(self, "name") and globals()["name"].
                words = (word for each in codes_in(code.__code__) for word in (*each.co_names, *each.co_consts))
                names = {word for word in words if type(word) is str and not word.startswith("__")}
                self._names |= names
                self._code.append(code.__code__)
                self._read(code.__globals__, names)
                self._follow_all(_imported_by(code))
                self._search(code)
                self._read_bound(code)

    def _read_bound(self, function: FunctionType) -> None:
        """What was fixed when it was defined, as in `def load(limit=args.limit)`."""
        defaults, named, *cells = closure_of(function)
        cells = cells if is_importable(function) else []  # or they are part of its fingerprint
        for value in (*(defaults or ()), *(named or {}).values(), *cells):
            self._take(f"{_name_of(function)}'s default or closure", value)

    def _search(self, *namespaces: Any) -> None:
        self._searched += [namespace for namespace in namespaces if self._is_new(("searched", id(namespace)))]

    def _read(self, namespace: Any, names: set[str]) -> None:
        if self._is_new(("namespace", id(namespace))):
            self._namespaces.append(namespace)
        members = _members(namespace)
        for name in sorted(names.intersection(members)):
            if not self._is_new((id(namespace), name)):
                continue
            value = members[name]
            self.caches += [value] if type(value) is _CACHED else []
            if isinstance(namespace, type) and type(_function_in(value)) is FunctionType:
                self._follow_all([_function_in(value)])
            else:
                self._take(f"{_name_of(namespace)}.{name}", value)

    def _take(self, name: str, value: Any) -> None:
        if self._is_data(value):
            self._add(name, value)
        else:
            self._follow_all([_function_in(value)])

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

    def _add(self, name: str, value: Any) -> None:
        try:
            contents = ValueDigest(value)
        except Exception as error:
            if self._must_pickle(value):
                raise Unshareable(f"the global {name}: {error}") from None
            return
        self.variables.append(Variable(name, contents))
        self._follow_all(contents.objects)

    def values(self) -> list[Any]:
        """Of the variables, and the constants of the code."""
        constants = (each for code in self._code for inner in codes_in(code) for each in inner.co_consts)
        return [*(each.contents.value for each in self.variables), *constants]

    def first_change(self) -> str | None:
        """A global or a class attribute that has been bound, deleted or edited since."""
        for namespace, before in zip(self._namespaces, self._bindings):
            after = _bindings(namespace)
            for name in sorted(before.keys() | after.keys()):
                if name not in before or name not in after or before[name] is not after[name]:
                    return f"the global {_name_of(namespace)}.{name}"
        return next((f"the global {name}" for name, contents in self.variables if not contents.still_holds()), None)


def _function_in(value: Any) -> Any:
    return next((getattr(value, name) for kind, name in _HOLDERS.items() if issubclass(type(value), kind)), value)


def _members(namespace: Any) -> Any:
    return namespace if isinstance(namespace, dict) else vars(namespace)


def _name_of(namespace: Any) -> str:
    name = (
        str(namespace.get("__name__"))
        if isinstance(namespace, dict)
        else f"{namespace.__module__}.{namespace.__qualname__}"
    )
    return name.replace("__mp_main__", "__main__")


def _is_special_method(namespace: Any, name: str, value: Any) -> bool:
    return (
        isinstance(namespace, type)
        and name.startswith("__")
        and name not in NOT_BEHAVIOUR
        and type(value) is FunctionType
    )


def _bindings(namespace: Any) -> dict[str, Any]:
    members = list(_members(namespace).items())
    return {name: each for name, each in members if not name.startswith("__") and type(each) is not ModuleType}
