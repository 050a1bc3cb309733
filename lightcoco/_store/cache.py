"""What is learned about a generation by whichever process needs it first, and kept for all.

That is arrays which are derived from it, and marks for the files that have passed their checksums. A generation's name
follows from its content, so a cached array never goes stale.
"""

from __future__ import annotations

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Callable, Iterable, Iterator, TypeVar

import numpy as np
import xxhash

from lightcoco._base import files
from lightcoco._base.access import PRIVATE, Access
from lightcoco._base.locks import exclusive
from lightcoco._base.paths import DERIVED, is_unasked, is_writable, make_cache, usable_entry, user_cache
from lightcoco._base.processes import boot_id
from lightcoco._base.scratch import scratch_in
from lightcoco._store.lifetime import Hold, hold
from lightcoco._store.manifest import CONTENTS, damaged, read_contents, read_manifest

FOLDER = "cache"
ARRAYS = "*.v1.i64"  # raise the number when an array's meaning changes
_MARKS = "checked-*"
_TRAILER = 16  # bytes: the values' checksum, then their number
_WORTH_A_MARK = 1 << 18  # a smaller file is hashed as quickly as its mark is found

T = TypeVar("T")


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
        values = self._find_or_make(ARRAYS.replace("*", name), "index", self._load, partial(self._save, compute))
        # With no disk to write to, a private copy still serves the right records.
        return np.concatenate([np.empty(0, np.int64), *compute()]) if values is None else values

    def passes(self, file: files.Mapped, check: Callable[[], bool]) -> bool:
        """What `check` says of the file, unless this very copy has passed it before, and has not changed since."""
        if file.pages.size < _WORTH_A_MARK or not file.is_unchanged():
            return check()

        def mark_if_whole(mark: Path) -> None:
            if check():
                self._touch(mark)

        name = self._mark_of(file.path, file.stamp)
        return self._find_or_make(name, "check", lambda mark: os.path.exists(mark) or None, mark_if_whole) or check()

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

    def _find_or_make(
        self, name: str, verb: str, read: Callable[[Path], T | None], make: Callable[[Path], None]
    ) -> T | None:
        """What `read` gives for the file of this name. If there is none, one of all processes that ask makes it."""
        for folder in self._folders:
            if (found := read(folder / name)) is not None:
                return found
        for folder in self._writable_folders():
            lock = folder / f".{name}.lock"
            with suppress(OSError), exclusive(lock, f"{verb} {self._generation.parent}"):
                if read(folder / name) is None:
                    make(folder / name)
                lock.unlink(missing_ok=True)  # those who wait for it look for the result next
                if (found := read(folder / name)) is not None:
                    return found
        return None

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

    def _save(self, compute: Callable[[], Iterable[np.ndarray]], path: Path) -> None:
        digest, count = xxhash.xxh3_64(), 0
        with scratch_in(path.parent) as scratch:
            with open(scratch / path.name, "wb") as file:
                for piece in compute():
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


def verify_store(store: Path) -> list[Path]:
    """Check every byte anew, and raise an error that names each damaged file. Returns the damaged arrays."""
    manifest = read_manifest(store)
    folder = store / manifest.generation
    expected = {CONTENTS: manifest.contents_checksum}
    expected.update((file.name, file.checksum) for file in read_contents(folder).files())
    faults = [
        f"{folder / name} {'does not match its checksum' if (folder / name).exists() else 'is missing'}"
        for name, checksum in expected.items()
        if not (folder / name).exists() or files.checksum(folder / name) != checksum
    ]
    arrays = list(damaged_arrays(folder))
    if faults or arrays:
        for marks in cache_folders(folder):  # a failing disk changes a file that has passed, and leaves its times
            with suppress(OSError):
                for mark in marks.glob(_MARKS):
                    mark.unlink()
    if faults:
        raise damaged(store, "; ".join(faults))
    return arrays


def _is_whole(array: files.Mapped) -> bool:
    size = array.pages.size - _TRAILER
    if size < 0:
        return False
    trailer = array.hashed(xxhash.xxh3_64(), size).digest() + np.int64(size // 8).tobytes()
    return array.pages[size:].to_pybytes() == trailer
