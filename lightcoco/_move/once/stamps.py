"""Stamps of what a builder reads. A stamp changes when the thing does, and any process can take it again."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, Callable, Dict, Optional, Tuple

import xxhash

from lightcoco._move.once.digests import digest_of
from lightcoco._move.once.effects import catalog

Stamps = Dict[Tuple[str, str], Optional[bytes]]  # by kind and name, which together say what it is: "the file a.json"

FILE, FOLDER, MODULE, DEPENDENCY = ON_DISK = "file", "folder", "module", "dependency"
VARIABLE, METADATA = "environment variable", "metadata of"
PATH = "path"  # one that was only asked about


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
        digests[key] = "no pickle"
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
}
