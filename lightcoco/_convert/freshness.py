"""Where a source's store is, and whether it still holds what the source does."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import xxhash

from lightcoco._convert.pool import InlineExecutor
from lightcoco._convert.source import SUFFIX, Source
from lightcoco._store import cache
from lightcoco._store.manifest import MANIFEST, read_manifest
from lightcoco._store.reader import Store


def store_places(source: Source) -> list[Path]:
    """Beside the source, then in the cache directory."""
    beside = source.default_store()
    place = xxhash.xxh3_64_hexdigest(os.fsencode(source.absolute_name))
    return [beside, cache.user_cache() / "stores" / f"{beside.stem}-{place}{SUFFIX}"]


def open_if_current(source: Source, path: Path) -> Store | None:
    """The store at `path`, if there is one and it was made from the bytes that the source has now."""
    if not (path / MANIFEST).exists():
        return None
    manifest = read_manifest(path)
    if manifest.source.size != source.size():
        return None
    store = Store.open_generation(path / manifest.generation)
    stamp, settled = source.stamp()
    marker = f"source-{stamp}"
    if stamp == manifest.source.stamp or any(
        os.path.exists(folder / marker) for folder in cache.cache_folders(store.folder)
    ):
        return store
    # Copied, touched or edited in place: only the content tells. Remember a match, to read it just once.
    if source.start_checksum(InlineExecutor())() != store.contents.source_checksum:
        return None
    for folder in cache.writable_cache_folders(store.folder) if settled else ():
        with suppress(OSError):
            (folder / marker).touch()
            break
    return store
