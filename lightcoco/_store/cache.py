"""Arrays derived from a store, computed by whichever process needs them first and mapped by all.

A generation's name follows from its content, so a cached array never goes stale.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator

import numpy as np
import xxhash

from lightcoco._base import files
from lightcoco._base.locks import exclusive
from lightcoco._base.paths import DERIVED, is_writable, user_cache
from lightcoco._base.scratch import scratch_in
from lightcoco._store.reader import Store

FOLDER = "cache"
_SUFFIX = ".v1.i64"  # raise the number when an array's meaning changes
_TRAILER = 2  # int64 values: a checksum, then the length


def cache_folders(generation: Path) -> list[Path]:
    return [generation / FOLDER, user_cache() / DERIVED / generation.name]


def writable_cache_folders(store: Store) -> Iterator[Path]:
    generation = store.folder
    for folder in cache_folders(generation)[store.leaves_no_trace :]:
        with suppress(OSError):
            if is_writable(folder):
                # Never bring back a generation that has been removed.
                folder.mkdir(parents=folder.parent != generation, exist_ok=True)
                yield folder


def cached(store: Store, name: str, compute: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
    """The int64 array that `compute` yields in pieces."""
    name += _SUFFIX
    for folder in cache_folders(store.folder):
        if (values := _load(folder / name)) is not None:
            return values
    for folder in writable_cache_folders(store):
        with suppress(OSError), exclusive(folder / f".{name}.lock", f"index {store.path}"):
            if _load(folder / name) is None:
                _save(folder / name, compute())
            if (values := _load(folder / name)) is not None:
                return values
    # With no disk to write to, a private copy still serves the right records.
    return np.concatenate([np.empty(0, np.int64), *compute()])


def damaged_arrays(generation: Path) -> Iterator[Path]:
    for folder in cache_folders(generation):
        for path in folder.glob("*" + _SUFFIX):
            values = _load(path)
            if values is None or xxhash.xxh3_64_digest(values.data) != path.read_bytes()[-16:-8]:
                yield path


def _load(path: Path) -> np.ndarray | None:
    try:
        values = np.frombuffer(files.map_file(path), np.int64)
    except (OSError, ValueError):
        return None
    whole = len(values) >= _TRAILER and values[-1] == len(values) - _TRAILER
    return values[:-_TRAILER] if whole else None


def _save(path: Path, pieces: Iterable[np.ndarray]) -> None:
    digest, count = xxhash.xxh3_64(), 0
    with scratch_in(path.parent) as scratch:
        with open(scratch / path.name, "wb") as file:
            for piece in pieces:
                data = np.ascontiguousarray(piece, np.int64).data
                file.write(data)
                digest.update(data)
                count += len(piece)
            file.write(digest.digest() + np.int64(count).tobytes())
        files.install(scratch / path.name, path)
