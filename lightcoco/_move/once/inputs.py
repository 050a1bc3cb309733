"""Telling whether an input is the same in two ranks, in two jobs, or before and after the build.

What a call is given has a digest: of its pickle, or for a function, of its code and closure. What a builder reads has
a stamp, which any process can take again.
"""

from __future__ import annotations

import os
import pickle
import sys
import types
import uuid
from contextlib import suppress
from typing import Any, Callable, Dict, Mapping, Optional, Tuple

import xxhash

from lightcoco._base.introspection import is_importable, module_of
from lightcoco._containers import Keeper, codec, graph
from lightcoco._containers.stand_in import SavedByValue
from lightcoco._move.once.effects import catalog, generator_states
from lightcoco._move.result.layout import MappedFile

Stamps = Dict[Tuple[str, str], Optional[bytes]]  # by kind and name, which together say what it is: "the file a.json"

FILE, FOLDER, MODULE, DEPENDENCY = ON_DISK = "file", "folder", "module", "dependency"
VARIABLE, METADATA, SEED, GENERATOR = IN_PROCESS = "environment variable", "metadata of", "seed of", "generator of"
PATH = "path"  # one that was only asked about

# Members that Python adds to a class by itself. From 3.14 on, its annotations are a function over its whole namespace.
NOT_BEHAVIOUR = {"__slotnames__", "__annotate__", "__annotate_func__"}


def closure_of(function: Any) -> list[Any]:
    found = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            found.append(cell.cell_contents)
    return found


def digest_of(value: Any) -> str:
    return Given("", lambda: value).digest


def first_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    return next((name for name, digest in ours.items() if theirs.get(name) != digest), None)


class Given(pickle.Pickler):
    """One thing that a call is given, under the name that the user knows it by. Raises if it does not pickle.

    `objects` lists those of `known`, which are not entered, and then the mutable objects that were met. Where digests
    are equal, so are the objects' places in it.
    """

    def __init__(self, name: str, read: Callable[[], Any], known: tuple[Any, ...] = ()) -> None:
        hasher = xxhash.xxh3_128()
        super().__init__(types.SimpleNamespace(write=lambda data: hasher.update(_flat(data))), codec.PROTOCOL)
        self.fast = True  # pickle's memo would tell equal strings apart
        self.dispatch_table = codec.reducers()
        self.name, self.objects, self._read, self._known = name, list(known), read, known
        self._places = {id(each): place for place, each in enumerate(known)}
        self.dump([read()])  # in a list, so that `objects` leads even to a string
        self.digest = hasher.hexdigest()

    def has_changed(self) -> bool:
        try:
            return Given(self.name, self._read, self._known).digest != self.digest
        except Exception:  # it pickled before
            return True

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in graph.SIMPLE or (kind is tuple and graph.is_value(value)):
            return None
        if id(value) in self._places:
            return self._places[id(value)]
        self._places[id(value)] = len(self.objects)
        self.objects.append(value)
        return _described(value)


def _flat(data: Any) -> Any:
    return data.raw() if isinstance(data, pickle.PickleBuffer) else data


def _described(value: Any) -> Any:
    """What to compare in place of an object, if not its pickle."""
    kind = type(value)
    if kind is types.FunctionType:
        return [module_of(value), value.__qualname__, value.__code__, is_importable(value) or closure_of(value)]
    if kind is types.CodeType:
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if isinstance(value, type):
        members = () if is_importable(value) else vars(value).items()
        own = [(name, each) for name, each in members if type(each) in (*graph.SIMPLE, tuple, list, types.FunctionType)]
        return [module_of(value), value.__qualname__, [each for each in own if each[0] not in NOT_BEHAVIOUR]]
    if isinstance(value, types.ModuleType):
        return ["module", value.__name__]
    if kind in (set, frozenset) and set(map(type, value)) <= {str}:
        return [kind.__name__, sorted(value)]
    if kind is MappedFile:  # its path differs between nodes
        return ["result", value.name]
    if issubclass(kind, SavedByValue):  # its pickle would read every record
        return list(value._by_reference())
    if kind is Keeper:  # reading changes what it holds
        changes = sorted(value.changes().items())
        return [value.source, changes, changes and value.members_named()]
    return None


def stamp(kind: str, name: str) -> bytes | None:
    """None if there is no such thing, or no such kind. It is a digest, since a variable may hold a secret."""
    with suppress(OSError, ValueError, KeyError):
        return xxhash.xxh3_128_digest(ascii(_READERS[kind](name)).encode())
    return None


def first_change(stamps: Stamps) -> str | None:
    return next((f"the {kind} {name}" for (kind, name), was in stamps.items() if stamp(kind, name) != was), None)


def _file(path: str) -> Any:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _tree(path: str) -> Any:
    if not os.path.isdir(path):
        return _file(path)
    files, seen = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = [] if os.path.realpath(folder) in seen else sorted(inner)  # links may form a circle
        seen.add(os.path.realpath(folder))
        files += [os.path.join(folder, name) for name in sorted(names)]
    return [(file, stamp(FILE, file)) for file in files]


def _metadata(dataset: str) -> Any:
    """A dataset that has nothing but its name is the same as none, since asking the catalog for one makes it."""
    digests: dict[str, str] = {}
    for key, value in getattr(catalog("MetadataCatalog").get(dataset), "__dict__", {}).items():
        digests[key] = uuid.uuid4().hex  # what cannot be compared counts as different
        with suppress(Exception):
            digests[key] = digest_of(value)
    return sorted(each for each in digests.items() if each[0] != "name")


_READERS: dict[str, Callable[[str], Any]] = {
    FILE: _file,
    MODULE: _file,
    FOLDER: lambda path: sorted(os.listdir(path)),
    DEPENDENCY: _tree,
    PATH: lambda path: (os.path.realpath(path), os.path.isdir(path) or _file(path)),
    VARIABLE: os.getenv,
    METADATA: _metadata,
    SEED: lambda library: sys.modules[library].initial_seed(),
    GENERATOR: lambda library: generator_states()[library],
}
