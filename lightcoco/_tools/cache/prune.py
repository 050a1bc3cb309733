"""Removing what no process uses: from the cache directory, or from one store."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Iterator

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import DOWNLOADS, STORES, user_cache
from lightcoco._base.scratch import clear_abandoned, scratch_in
from lightcoco._base.urls import is_url, without_file_scheme, without_secrets
from lightcoco._open import existing_store
from lightcoco._share.folders import remove_if_unused
from lightcoco._store import publish
from lightcoco._store.manifest import GENERATION, read_manifest
from lightcoco._tools.cache.entries import JOB, Entry, Mapped, entries, is_in_use, size_of


def prune(older_than: float | None, max_size: float | None) -> Iterator[Entry]:
    """Remove what ended jobs left, what is too old, and then the least recently used until the rest fits."""
    for name in (STORES, DOWNLOADS, "derived"):
        clear_abandoned(user_cache() / name)
    found = sorted(entries(), key=lambda entry: entry.kind != JOB)
    total = sum(entry.size for entry in found)
    for entry in found:
        is_old = older_than is not None and time.time() - entry.last_use > older_than
        is_due = entry.kind == JOB or is_old or (max_size is not None and total > max_size)
        if is_due and not entry.in_use and _remove_unused(entry):
            total -= entry.size
            yield entry


def drop_previous(name: str) -> int:
    """Remove a store's previous generation, and return the bytes freed."""
    if is_url(without_file_scheme(name)):
        raise LightCocoError(f"{without_secrets(name)}: only a store on a disk can be pruned.")
    store = existing_store(name)
    read_manifest(store)  # refuse what is no store before anything is made in it
    with publish.claim(store, f"prune {store}"):
        previous = read_manifest(store).previous
        if not (previous and GENERATION.fullmatch(previous) and (folder := store / previous).exists()):
            return 0
        if Mapped().reaches(folder):
            raise LightCocoError(f"{folder}: a process still uses the previous generation. Prune when it has ended.")
        size = size_of(folder)
        _remove(folder)
    return size


def _remove_unused(entry: Entry) -> bool:
    """Look again: removing the entries before this one took time."""
    if not entry.path.exists() or is_in_use(entry.kind, entry.path, Mapped()):
        return False
    if entry.kind == JOB:
        return remove_if_unused(entry.path)
    _remove(entry.path)
    return True


def _remove(folder: Path) -> None:
    """Renamed first, so that nobody opens what is half gone."""
    with scratch_in(folder.parent) as scratch:
        folder.rename(scratch / folder.name)
