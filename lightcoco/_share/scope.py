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

from lightcoco._share.build.metadata import CATALOGS
from lightcoco._share.containers import graph
from lightcoco._share.fingerprint import Fingerprint, closure_of, is_importable
from lightcoco._share.result.refusals import Unshareable

_DATA = (type(None), Number, Collection, slice, Pattern, PurePath, Enum, Namespace, SimpleNamespace, functools.partial)
_STATEFUL = (Iterator, random.Random, np.random.RandomState, np.random.Generator)  # an open file is an iterator
_SERVICES = ("PathManager", "Registry")  # a library's, whose state follows from what a rank has used so far
_READ_ARGV = {"argv", "parse_args", "parse_known_args"}
_CODE = (FunctionType, type, ModuleType)
_HOLDERS: dict[type, str] = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
    type(functools.lru_cache(int)): "__wrapped__",
}
_LIBRARIES = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


class Variable(NamedTuple):
    name: str
    contents: Fingerprint


class Changes(NamedTuple):
    """Homes and variables go by their places in a Scope, which are the same in ranks that share a result."""

    bound: list[tuple[int, str, Any]]
    deleted: list[tuple[int, str]]
    refilled: list[tuple[int, Any]]
    environment: dict[str, str | None]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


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
        self._package = module.partition(".")[0]
        self._homes: list[Any] = []  # the globals of modules, classes and functions
        self._searched: list[Any] = []  # those that any code may reach into, as in `config.SIZE` or `self.SIZE`
        self._names: set[str] = set()
        self._seen: set[Any] = set()
        self._follow_all(roots)
        done = None
        while done != len(self._seen):
            done = len(self._seen)
            for home in self._searched[:]:
                implicit = [name for name, each in _members(home).items() if _is_special_method(home, name, each)]
                self._read(home, self._names.union(implicit))
        if self._names & _READ_ARGV:
            self._add("sys.argv", sys.argv)
        self._bindings = [_bindings(home) for home in self._homes]
        self.digests = [(f"the global {each.name}", each.contents.digest) for each in self.variables]
        self.digests.append(("the code that it calls", Fingerprint([*map(_name_of, self._homes)]).digest))
        self._environment = dict(os.environ)
        self._flat = [_is_flat(each.contents) for each in self.variables]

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

    def _search(self, *homes: Any) -> None:
        self._searched += [home for home in homes if self._is_new(("searched", id(home)))]

    def _read(self, home: Any, names: set[str]) -> None:
        if self._is_new(("home", id(home))):
            self._homes.append(home)
        members = _members(home)
        for name in sorted(names.intersection(members)):
            if not self._is_new((id(home), name)):
                continue
            value = members[name]
            if isinstance(home, type) and type(_function_in(value)) is FunctionType:
                self._follow_all([_function_in(value)])
            else:
                self._take(f"{_name_of(home)}.{name}", value)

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
        return not (is_service or value is sys.stdout or value is sys.stderr)

    def _must_pickle(self, value: Any) -> bool:
        """False of a logger, and of a library's lock or client, which a builder may use without depending on it."""
        kind = type(value.__self__ if type(value) is MethodType else value)
        is_state = issubclass(kind, (FunctionType, *_DATA, *_STATEFUL)) or is_dataclass(kind)
        return is_state or (self._is_own(kind.__module__) and not kind.__name__.endswith("Logger"))

    def _add(self, name: str, value: Any) -> None:
        try:
            contents = Fingerprint(value)
        except Exception as error:
            if self._must_pickle(value):
                raise Unshareable(f"the global {name}: {error}") from None
            return
        self.variables.append(Variable(name, contents))
        self._follow_all(contents.objects)

    def changes(self) -> tuple[Changes, list[str], list[str]]:
        """What has been done since, the names of all that has changed, and of what `replay` could not do again."""
        environment = {name: os.environ.get(name) for name, _ in self._environment.items() ^ os.environ.items()}
        changes, names, lost = Changes([], [], [], environment), [], []
        for place, (home, before) in enumerate(zip(self._homes, self._bindings)):
            after = _bindings(home)
            bound = [name for name in after if name not in before or before[name] is not after[name]]
            deleted = [name for name in before if name not in after]
            changes.bound.extend((place, name, after[name]) for name in bound)
            changes.deleted.extend((place, name) for name in deleted)
            names += [f"{_name_of(home)}.{name}" for name in bound + deleted]
        for place, (name, contents) in enumerate(self.variables):
            if not contents.still_holds():
                names.append(name)
                if self._flat[place]:
                    changes.refilled.append((place, contents.value.copy()))
                else:
                    lost.append(name)
        return changes, names, lost

    def replay(self, changes: Changes) -> None:
        for place, name, value in changes.bound:
            home = self._homes[place]
            (dict.__setitem__ if isinstance(home, dict) else setattr)(home, name, value)
        for place, name in changes.deleted:
            home = self._homes[place]
            (dict.__delitem__ if isinstance(home, dict) else delattr)(home, name)
        for place, contents in changes.refilled:
            graph.refill(self.variables[place].contents.value, contents)
        for name, value in changes.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _function_in(value: Any) -> Any:
    return next((getattr(value, name) for kind, name in _HOLDERS.items() if issubclass(type(value), kind)), value)


def _members(home: Any) -> Any:
    return home if isinstance(home, dict) else vars(home)


def _name_of(home: Any) -> str:
    name = str(home.get("__name__")) if isinstance(home, dict) else f"{home.__module__}.{home.__qualname__}"
    return name.replace("__mp_main__", "__main__")


def _is_special_method(home: Any, name: str, value: Any) -> bool:
    return isinstance(home, type) and name.startswith("__") and type(value) is FunctionType


def _bindings(home: Any) -> dict[str, Any]:
    members = list(_members(home).items())
    return {name: each for name, each in members if not name.startswith("__") and type(each) is not ModuleType}


def _is_flat(contents: Fingerprint) -> bool:
    """A container that can be emptied and filled again, since it has no parts that something else may refer to."""
    is_plain = isinstance(contents.value, (list, dict, set)) and not isinstance(contents.value, graph.Opaque)
    return is_plain and not graph.mutable_among(contents.objects[1:])
