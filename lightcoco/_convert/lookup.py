"""Which store belongs to which source, and whether it still holds what the source does."""

from __future__ import annotations

import glob
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.outputs import replacing
from lightcoco._base.paths import keeps_stores_in_cache
from lightcoco._convert.pool import InlineExecutor
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source, stamp_of
from lightcoco._store import cache
from lightcoco._store.manifest import MANIFEST, Origin, is_store, read_manifest
from lightcoco._store.reader import Store

_FILE_STAMPS = "sources.json"


def places(source: Source) -> list[Path]:
    """Where a source's store is kept, in order of preference."""
    return [source.cached_store()] if keeps_stores_in_cache() else _possible_places(source)


def _possible_places(source: Source) -> list[Path]:
    """Beside the source, unless that name is another's, then in the cache directory."""
    beside, cached, origin = source.default_store(), source.cached_store(), origin_of(source.default_store())
    if beside == cached:
        return [cached]
    if origin is None or _is_made_from(origin, source):
        return [beside, cached]
    # A store that nobody named, and whose source is gone, goes to whichever source has its name now.
    if _source_beside(beside, origin) is None and not _is_named(beside, origin):
        return [beside, cached]
    return [beside, cached] if source.path.exists() and open_if_current(source, beside) else [cached]


def own_store(source: Source) -> Path | None:
    """The latest store that was made from this source, which may be gone by now."""
    names = [source] if source.target() is None else [source, Source(source.target() or "")]
    own = [
        place
        for name in names
        for place in _possible_places(name)
        # A link may have led elsewhere when the store was made.
        if (origin := origin_of(place)) and _is_made_from(origin, name) and name.target() in (None, origin.target)
    ]
    return max(own, key=lambda place: (place / MANIFEST).stat().st_mtime_ns, default=None)


def namesake(source: Source) -> Path | None:
    """A store of something else, to which the user gave the name that this source's would have."""
    beside, origin = source.default_store(), origin_of(source.default_store())
    return beside if origin and not _is_made_from(origin, source) and _is_named(beside, origin) else None


def origin_of(store: Path) -> Origin | None:
    try:
        return read_manifest(store).source
    except StoreError:
        return None


def source_of(store: Path) -> Source | None:
    """What the store was made from, if that is still there. The two may have been moved together."""
    origin = origin_of(store)
    if origin is None:
        return None
    source = (None if origin.named else _source_beside(store, origin)) or Source(origin.path)
    if origin.combined is None and source.path.is_file():
        return source
    # An early store does not say that it was combined.
    names = origin.combined or [origin.path] * (origin.named is None and os.path.isabs(origin.path))
    if source.path.is_dir() and len(names) == 1:
        names = [str(source.path)]
    with suppress(SourceError):
        return Collection([name for name in names if os.path.exists(name) or glob.glob(name, recursive=True)])
    return None


def changed_file(store: Store) -> str | None:
    """A file of the store's source that has been edited, added or removed since."""
    try:
        source = source_of(store.path)
        if source is None or is_current(source, store, read_manifest(store.path).source):
            return None
    except OSError:  # the store may be readable where its source is not
        return None
    with suppress(OSError, ValueError):
        before = json.loads((store.folder / cache.FOLDER / _FILE_STAMPS).read_bytes())
        now = {file: stamp_of([os.stat(file)]) for file in source.files()}
        # Files that were only touched differ too, so take the latest.
        changed = [file for file in now if now[file] != before.get(file)]
        return next(iter(before.keys() - now.keys()), None) or max(changed, key=os.path.getctime)
    return source.name


def remember_files(source: Source, store: Store) -> None:
    """So that `changed_file` can name one of many."""
    if isinstance(source, Collection):
        (store.folder / cache.FOLDER).mkdir(exist_ok=True)
        with replacing(store.folder / cache.FOLDER / _FILE_STAMPS) as file:
            file.write(json.dumps({name: stamp_of([os.stat(name)]) for name in source.files()}).encode())


def open_if_current(source: Source, path: Path) -> Store | None:
    """The store at `path`, if there is one and it was made from the bytes that the source has now."""
    if not is_store(path):
        return None
    manifest = read_manifest(path)
    if manifest.source.size != source.size():
        return None
    store = Store.open_generation(path / manifest.generation)
    return store if is_current(source, store, manifest.source) else None


def is_current(source: Source, store: Store, origin: Origin) -> bool:
    if origin.size != source.size():
        return False
    stamp = source.stamp()
    if stamp == origin.stamp:
        return True

    # Copied, touched or edited in place: only the content tells. One process reads it, and all share its verdict.
    def compare() -> list[np.ndarray]:
        return [np.array([source.start_checksum(InlineExecutor())() == store.contents.source_checksum])]

    return bool(cache.cached(store, f"source-{stamp}", compare)[0])


def _is_made_from(origin: Origin, source: Source) -> bool:
    """An automatic store may be moved together with its source, so there the file's name is enough."""
    made_from = Source(origin.path)
    if origin.named:
        return (os.path.realpath(made_from.path), made_from.member) == (os.path.realpath(source.path), source.member)
    return os.path.isabs(origin.path) and (made_from.path.name, made_from.member) == (source.path.name, source.member)


def _is_named(store: Path, origin: Origin) -> bool:
    """Whether the user chose the store's name: for an output, or by renaming it."""
    return (
        bool(origin.named) or not os.path.isabs(origin.path) or Source(origin.path).default_store().name != store.name
    )


def _source_beside(store: Path, origin: Origin) -> Source | None:
    source = Source(origin.path)
    source.path = store.with_name(source.path.name)
    source.name = source.absolute_name
    return source if os.path.exists(source.path) and source.default_store() == store else None
