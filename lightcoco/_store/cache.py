"""Arrays derived from a store, computed by whichever process needs them first and mapped by all.

A generation's name follows from its content, so a cached array never goes stale.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator

import numpy as np
import platformdirs
import xxhash

from lightcoco._store import files
from lightcoco._store.locking import exclusive
from lightcoco._store.reader import Store

FOLDER = "cache"
_SUFFIX = ".v1.i64"  # raise the number when an array's meaning changes
_TRAILER = 2  # int64 values: a checksum, then the length


def user_cache() -> Path:
    return Path(os.environ.get("LIGHTCOCO_CACHE") or platformdirs.user_cache_dir("lightcoco")).absolute()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, or in its nearest parent if it does not exist."""
    while not folder.exists():
        folder = folder.parent
    # Root may write anywhere, but a folder without write bits was made read-only on purpose.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))


def cache_folders(generation: Path) -> list[Path]:
    return [generation / FOLDER, user_cache() / "derived" / generation.name]


def writable_cache_folders(generation: Path) -> Iterator[Path]:
    for folder in cache_folders(generation):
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
    for folder in writable_cache_folders(store.folder):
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
    with files.replacing(path) as file:
        for piece in pieces:
            data = np.ascontiguousarray(piece, np.int64).data
            file.write(data)
            digest.update(data)
            count += len(piece)
        file.write(digest.digest() + np.int64(count).tobytes())
