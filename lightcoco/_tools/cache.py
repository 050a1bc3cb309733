"""`lightcoco cache`: listing what the cache directory holds, and removing what no process uses."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from lightcoco._base import files, holds
from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import DERIVED, DOWNLOADS, STORE_SUFFIX, STORES, unasked_folder, user_cache
from lightcoco._base.scratch import SCRATCH, clear_abandoned
from lightcoco._base.urls import is_url, without_file_scheme, without_secrets
from lightcoco._move import folders
from lightcoco._places.copies import origin_name
from lightcoco._places.opening import existing_store
from lightcoco._store import lifetime
from lightcoco._store.cache import ARRAYS
from lightcoco._store.manifest import read_manifest

_JOB = "share (job)"
_HEX = "[0-9a-f]"
# Where each kind's folders are. The names are matched closely, as LIGHTCOCO_CACHE may hold the user's files too.
_KINDS = {
    "store": f"{STORES}/*{_HEX * 16}{STORE_SUFFIX}",
    "unasked store": f"{unasked_folder().name}/*{STORE_SUFFIX}",
    "download": f"{DOWNLOADS}/*-{_HEX * 24}",
    "indexes": f"{DERIVED}/*g-{_HEX * 24}",
    _JOB: f"{folders.top_name()}/{folders.NODES}/*/*",
    "share (kept)": f"{folders.top_name()}/{folders.KEPT}/*",
}


class Entry(NamedTuple):
    kind: str
    path: Path
    source: str | None
    size: int
    last_use: float
    in_use: bool


def entries() -> list[Entry]:
    """Those that this user may read, the least recently used first."""
    found = []
    for kind, pattern in _KINDS.items():
        for folder in user_cache().glob(pattern):
            is_open = os.access(folder, os.R_OK | os.X_OK)
            if is_open and folder.is_dir() and not folder.is_symlink() and not SCRATCH.fullmatch(folder.name):
                with suppress(FileNotFoundError):  # it may go while it is looked at
                    last_use, is_used = folder.stat().st_mtime, _is_in_use(kind, folder)
                    found.append(Entry(kind, folder, origin_name(folder), files.size_of(folder), last_use, is_used))
    return sorted(found, key=lambda entry: entry.last_use)


def _is_in_use(kind: str, folder: Path) -> bool:
    if kind == _JOB:
        return folders.is_used(folder)
    with holds.if_unused(_held_files(kind, folder), without_locks=True) as is_unused:
        return not is_unused or clear_abandoned(folder)


def _held_files(kind: str, folder: Path) -> Iterable[Path]:
    """Those that the users of an entry hold."""
    if kind.endswith("store"):
        return lifetime.held_files(folder)
    return filter(Path.is_file, folder.glob(ARRAYS if kind == "indexes" else "[!.]*"))


def prune(older_than: float | None, max_size: float | None) -> Iterator[Entry]:
    """Remove what ended jobs left, what is too old, and then the least recently used until the rest fits."""
    for name in (STORES, DOWNLOADS, DERIVED, unasked_folder().name):
        clear_abandoned(user_cache() / name)
    found = sorted(entries(), key=lambda entry: entry.kind != _JOB)
    total = sum(entry.size for entry in found)
    for entry in found:
        is_old = older_than is not None and time.time() - entry.last_use > older_than
        is_due = entry.kind == _JOB or is_old or (max_size is not None and total > max_size)
        if is_due and not entry.in_use and _remove_unused(entry):
            total -= entry.size
            yield entry


def drop_previous(name: str) -> int:
    """Remove a store's previous generations, and return the bytes freed."""
    if is_url(without_file_scheme(name)):
        raise LightCocoError(f"{without_secrets(name)}: only a store on a disk can be pruned.")
    store = existing_store(name)
    read_manifest(store)  # refuse what is no store before anything is made in it
    size = sum(map(files.size_of, lifetime.previous_generations(store)))
    lifetime.clear_debris(store, is_vouched_for=True)
    if left := lifetime.previous_generations(store):
        raise LightCocoError(f"{left[0]}: a process still uses the previous generation, or it is not yours to remove.")
    return size


def _remove_unused(entry: Entry) -> bool:
    if entry.kind == _JOB:
        return folders.remove_if_unused(entry.path)
    return lifetime.remove_if_unused(entry.path, _held_files(entry.kind, entry.path), without_locks=True)
