"""Where a source's store is, and whether it still holds what the source does."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import xxhash

from lightcoco._base.errors import StoreError
from lightcoco._base.paths import STORE_SUFFIX, user_cache
from lightcoco._convert.pool import InlineExecutor
from lightcoco._convert.sources.file import Source
from lightcoco._store import cache
from lightcoco._store.manifest import MANIFEST, read_manifest
from lightcoco._store.reader import Store


def store_places(source: Source) -> list[Path]:
    """Beside the source, unless that name is taken, then in the cache directory."""
    beside = source.default_store()
    place = xxhash.xxh3_64_hexdigest(os.fsencode(source.absolute_name))
    cached = user_cache() / "stores" / f"{beside.stem}-{place}{STORE_SUFFIX}"
    owner = source_beside(beside)  # such as train.json.gz, or the folder train, for train.json
    return [cached] if owner and owner.absolute_name != source.absolute_name else [beside, cached]


def source_beside(store: Path) -> Source | None:
    """What the store was made from, if that lies beside it and has it as its default store."""
    with suppress(StoreError):
        origin = Source(read_manifest(store).source.path)
        origin.path = store.with_name(origin.path.name)
        if origin.path.exists() and origin.default_store() == store:
            return origin
    return None


def is_stale(store: Path) -> bool:
    """Whether a file beside the store has changed since. Reads the file only if it is newer than the store."""
    source = source_beside(store)
    if source is None or not source.path.is_file():
        return False
    is_newer = source.path.stat().st_mtime_ns > (store / MANIFEST).stat().st_mtime_ns
    return open_if_current(source, store) is None if is_newer else source.size() != read_manifest(store).source.size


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
