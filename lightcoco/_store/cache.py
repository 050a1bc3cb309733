"""What is learned about a generation by whichever process needs it first, and kept for all.

That is arrays which are derived from it, and marks for the files that have passed their checksums. A generation's name
follows from its content, so a cached array never goes stale.
"""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Callable, Iterable, Iterator

import numpy as np
import xxhash

from lightcoco._base import files
from lightcoco._base.access import PRIVATE, Access
from lightcoco._base.locks import exclusive
from lightcoco._base.paths import DERIVED, is_unasked, is_writable, make_cache, usable_entry, user_cache
from lightcoco._base.processes import boot_id
from lightcoco._base.scratch import scratch_in
from lightcoco._store.lifetime import Hold, hold

FOLDER = "cache"
ARRAYS = "*.v1.i64"  # raise the number when an array's meaning changes
_MARKS = "checked-*"
_TRAILER = 16  # bytes: the values' checksum, then their number
_WORTH_A_MARK = 1 << 18  # a smaller file is hashed as quickly as its mark is found


def cache_folders(generation: Path) -> list[Path]:
    return [generation / FOLDER, usable_entry(user_cache() / DERIVED / generation.name)]


class Cache:
    """Its files lie in the generation, or in the cache directory if that is read-only or must stay as it is."""

    def __init__(self, generation: Path, access: Access, leaves_no_trace: bool = False) -> None:
        self._generation, self._access, self._leaves_no_trace = generation, access, leaves_no_trace
        self._folders = cache_folders(generation)
        self._is_synced = not is_unasked(generation)
        self._holds: set[Hold | None] = set()

    def array(self, name: str, compute: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
        """The int64 array that `compute` yields in pieces."""
        name = ARRAYS.replace("*", name)
        for folder in self._folders:
            if (values := self._load(folder / name)) is not None:
                return values
        for folder in self._writable_folders():
            with suppress(OSError), self._alone(folder / name, "index"):
                if self._load(folder / name) is None:
                    self._save(folder / name, compute())
                if (values := self._load(folder / name)) is not None:
                    return values
        # With no disk to write to, a private copy still serves the right records.
        return np.concatenate([np.empty(0, np.int64), *compute()])

    def passes(self, file: files.Mapped, check: Callable[[], bool]) -> bool:
        """What `check` says of the file, unless this very copy has passed it before, and has not changed since."""
        if file.pages.size < _WORTH_A_MARK or not file.is_unchanged():
            return check()
        mark = self._mark_of(file.path, file.stamp)
        if any(os.path.exists(f"{folder}/{mark}") for folder in self._folders):
            return True
        for folder in self._writable_folders():
            with suppress(OSError), self._alone(folder / mark, "check"):
                if not ((folder / mark).exists() or check()):
                    return False
                self._touch(folder / mark)
                return True
        return check()

    def trust(self, paths: Iterable[Path]) -> None:
        """Mark files whose checksums were computed from these very copies."""
        with suppress(OSError):
            large = [path for path in paths if path.stat().st_size >= _WORTH_A_MARK]
            if large and (folder := next(self._writable_folders(), None)):
                for path in large:
                    self._touch(folder / self._mark_of(path, files.stamp_of([path.stat()])))

    def _writable_folders(self) -> Iterator[Path]:
        own, derived = self._folders
        with suppress(OSError):
            if not self._leaves_no_trace and is_writable(own):
                own.mkdir(exist_ok=True)  # without parents: never bring back a generation that has been removed
                self._access.limit(own)
                yield own
        with suppress(OSError):
            if is_writable(derived):
                make_cache(DERIVED)
                derived.mkdir(exist_ok=True)
                PRIVATE.limit(derived)
                yield derived

    @contextmanager
    def _alone(self, path: Path, verb: str) -> Iterator[None]:
        lock = path.with_name(f".{path.name}.lock")
        with exclusive(lock, f"{verb} {self._generation.parent}"):
            yield
            lock.unlink(missing_ok=True)  # those who wait for it look for the result next

    def _mark_of(self, path: Path, stamp: str) -> str:
        """A file that is not synced, as no array is, may be lost in a crash that its mark survives."""
        boot = "" if self._is_synced and not fnmatchcase(path.name, ARRAYS) else boot_id()
        return _MARKS.replace("*", f"{path.name}-{stamp}{boot}")

    def _touch(self, path: Path) -> None:
        path.touch()
        self._access.limit(path)

    def _load(self, path: Path) -> np.ndarray | None:
        with suppress(OSError):
            file = files.Mapped(path)
            if self.passes(file, lambda: _is_whole(file)):
                if path.parent.parent != self._generation:  # else the generation's own hold covers it
                    self._holds.add(hold(path))
                return np.frombuffer(file.pages[: file.pages.size - _TRAILER], np.int64)
        return None

    def _save(self, path: Path, pieces: Iterable[np.ndarray]) -> None:
        digest, count = xxhash.xxh3_64(), 0
        with scratch_in(path.parent) as scratch:
            with open(scratch / path.name, "wb") as file:
                for piece in pieces:
                    data = np.ascontiguousarray(piece, np.int64).data
                    file.write(data)
                    digest.update(data)
                    count += len(piece)
                file.write(digest.digest() + np.int64(count).tobytes())
            self._access.limit(scratch / path.name)
            files.install(scratch / path.name, path)


def damaged_arrays(generation: Path) -> Iterator[Path]:
    for folder in cache_folders(generation):
        yield from (path for path in folder.glob(ARRAYS) if not _is_whole(files.Mapped(path)))


def forget_checks(generation: Path) -> None:
    for folder in cache_folders(generation):
        with suppress(OSError):
            for mark in folder.glob(_MARKS):
                mark.unlink()


def _is_whole(array: files.Mapped) -> bool:
    size = array.pages.size - _TRAILER
    if size < 0:
        return False
    trailer = array.hashed(xxhash.xxh3_64(), size).digest() + np.int64(size // 8).tobytes()
    return array.pages[size:].to_pybytes() == trailer
