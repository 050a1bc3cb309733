"""Where a source's store lies, and which source a store was made from. Nothing here converts or writes."""

from __future__ import annotations

import glob
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from lightcoco._base import log
from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.paths import STORE_SUFFIX, STORES, cache_entry, is_writable, own_entry, usable_entry, user_cache
from lightcoco._convert.job import InlineExecutor
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source
from lightcoco._places.downloads import Download
from lightcoco._store.manifest import MANIFEST, Origin, is_store, read_manifest
from lightcoco._store.reader import Store


def default_store(source: Source) -> Path:
    return cached_store(source) if isinstance(source, Download) else source.path.with_name(source.stem + STORE_SUFFIX)


def cached_store(source: Source) -> Path:
    if isinstance(source, Download):
        return cache_entry(STORES, source.stem, source.identity, STORE_SUFFIX)
    digest = xxhash.xxh3_64_hexdigest(os.fsencode(source.absolute_name))
    return usable_entry(user_cache() / STORES / f"{source.stem}-{digest}{STORE_SUFFIX}")


def names_a_store(source: Source) -> bool:
    return source.path.is_dir() or source.path.suffix == STORE_SUFFIX


def cached_places(source: Source) -> list[Path]:
    """Another user's store in a shared cache directory serves while it is current, but cannot be converted again."""
    cached = cached_store(source)
    return [cached] if is_writable(cached) else [cached, own_entry(cached)]


def default_places(source: Source) -> list[Path]:
    """Where a store may be if no output is named: beside the source, unless that is another's, then in the cache."""
    beside, cached = default_store(source), cached_places(source)
    return [beside, *cached] if beside not in cached and _is_free_for(source, beside) else cached


def _is_free_for(source: Source, beside: Path) -> bool:
    origin = origin_of(beside)
    if origin is None or _is_made_from(origin, source):
        return True
    # A store that nobody named, and whose source is gone, goes to whichever source has its name now.
    is_abandoned = _source_beside(beside, origin) is None and not _is_named(beside, origin)
    return is_abandoned or (source.path.exists() and open_if_current(source, beside) is not None)


def open_if_current(source: Source, path: Path, leaves_no_trace: bool = False) -> Store | None:
    """The store at `path`, if there is one and it was made from the bytes that the source has now."""
    if not is_store(path) or read_manifest(path).source.size != source.size():  # then even a damaged one is no error
        return None
    store = Store.open(path, leaves_no_trace)
    return store if is_current(source, store) else None


def is_current(source: Source, store: Store) -> bool:
    """Whether the source has the bytes that the store was made from."""
    if store.manifest.source.size != source.size():
        return False

    def compare() -> list[np.ndarray]:
        return [np.array([source.start_checksum(InlineExecutor())() == store.contents.source_checksum])]

    # If it was copied, touched or edited in place, only the content tells. One process reads it for all.
    stamp = source.stamp()
    for file in source.files():  # for `share`, as in Source. These need not be the files that were named
        sys.audit("lightcoco.source", file)
    return stamp == store.manifest.source.stamp or bool(store.cache.array(f"source-{stamp}", compare)[0])


def existing_store(source: Source) -> Path:
    """The store that a name stands for, without converting."""
    if names_a_store(source):
        return source.path
    beside = default_store(source)
    if beside == cached_store(source) and beside.exists():  # as for a URL
        return beside
    if own := _latest_own_store(source):
        return own
    origin = origin_of(beside)
    # The source is gone, and the user gave a store of something else the name that its store would have.
    if origin and not source.path.exists() and not _is_made_from(origin, source) and _is_named(beside, origin):
        log.warn(f"{source.name} is missing, so {beside} stands in. It was made from {origin.path}.")
        return beside
    source.require()
    if beside.exists() and origin is None:  # its manifest cannot be read, and opening it says why
        return beside
    raise StoreError(f"{source.name}: not a store, and it has none. Make one with `lightcoco convert`.")


def _latest_own_store(source: Source) -> Path | None:
    """The latest store that was made from this source, which may be gone by now."""
    names = [source] if source.target() is None else [source, Source(source.target() or "")]
    own = [
        place
        for name in names
        for place in default_places(name)
        # A link may have led elsewhere when the store was made.
        if (origin := origin_of(place)) and _is_made_from(origin, name) and name.target() in (None, origin.target)
    ]
    return max(own, key=lambda place: (place / MANIFEST).stat().st_mtime_ns, default=None)


def source_of(store: Path) -> Source | None:
    """What the store was made from, if that is still there. The two may have been moved together."""
    origin = origin_of(store)
    if origin is None:
        return None
    beside = None if origin.named else _source_beside(store, origin) or _source_beside(store.resolve(), origin)
    source = beside or Source(origin.path)
    if origin.combined is None and source.path.is_file():
        return source
    # An early store does not say that it was combined.
    names = origin.combined or [origin.path] * (origin.named is None and os.path.isabs(origin.path))
    if source.path.is_dir() and len(names) == 1:
        names = [str(source.path)]
    with suppress(SourceError):
        return Collection([name for name in names if os.path.exists(name) or glob.glob(name, recursive=True)])
    return None


def origin_of(store: Path) -> Origin | None:
    try:
        return read_manifest(store).source
    except StoreError:
        return None


def _is_made_from(origin: Origin, source: Source) -> bool:
    """An automatic store may be moved together with its source, so there the file's name is enough."""
    made_from = Source(origin.path)
    if origin.named:
        return (os.path.realpath(made_from.path), made_from.member) == (os.path.realpath(source.path), source.member)
    return os.path.isabs(origin.path) and (made_from.path.name, made_from.member) == (source.path.name, source.member)


def _is_named(store: Path, origin: Origin) -> bool:
    """Whether the user chose the store's name: for an output, or by renaming it."""
    is_renamed = store.name != Source(origin.path).stem + STORE_SUFFIX
    return bool(origin.named) or not os.path.isabs(origin.path) or is_renamed


def _source_beside(store: Path, origin: Origin) -> Source | None:
    """The file beside a store that has the name of its origin, as when the two were moved together."""
    source = Source(origin.path)
    source.path = store.with_name(source.path.name)
    source.name = source.absolute_name
    return source if os.path.exists(source.path) and default_store(source) == store else None
