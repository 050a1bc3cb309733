"""From a source to its store. opening.py has turned a name into the source, and asks one of three questions:

- `ensure_store`: which store holds the source's present bytes? It converts if none does.
- `existing_store`: which store does it have, current or not, even if the source is gone?
- `followed`: which store stands for one that was opened by its own name, if its source has changed?
"""

from __future__ import annotations

import glob
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightcoco._base import log
from lightcoco._base.access import Access
from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.files import stamp_of
from lightcoco._base.outputs import replacing
from lightcoco._base.paths import PathLike, absolute, is_in_cache, is_writable, keeps_stores_in_cache, own_entry
from lightcoco._base.urls import is_url
from lightcoco._convert.convert import convert_claimed, explaining_failures
from lightcoco._convert.job import ConvertOptions, InlineExecutor, usable_compression
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source
from lightcoco._places.copies import fetch_store
from lightcoco._places.downloads import discarding_if_unverified
from lightcoco._store import cache, lifetime, publish
from lightcoco._store.manifest import MANIFEST, Origin, is_store, read_manifest
from lightcoco._store.reader import Store

_FILE_STAMPS = "sources.json"


class Conversion(NamedTuple):
    store: Store
    converted: bool  # False if the store was current already


def ensure_store(source: Source, output: PathLike | None, options: ConvertOptions) -> Conversion:
    """The store of the source's present bytes. Of all processes that ask at once, one converts."""
    options.check()
    source.require()
    if output is not None:
        places = [absolute(output)]
    elif keeps_stores_in_cache():
        places = _cached_places(source)
        if not options.force:
            _copy_to_cache(source)
    else:
        places = _default_places(source)
    return _ensure_in(places, source, options, named=output is not None)


def _ensure_in(places: list[Path], source: Source, options: ConvertOptions, named: bool) -> Conversion:
    """A current store in any of the places, or else a new one in the first that is writable."""
    target = next(filter(is_writable, places), places[-1])
    with discarding_if_unverified(source), explaining_failures(source, target):
        access, converted = Access.of(source.files()), False
        if store := _reusable(source, places, options):
            lifetime.clear_debris(store.path)  # a converter or the last reader may have been killed
        else:
            # Its folders may be all that keeps a file private, and they do not cover a store that lies elsewhere.
            is_elsewhere = is_in_cache(target) or (not named and source.path.is_symlink())
            way = Access.of_way_to(source.files() if is_elsewhere else ())
            with publish.claim(target, f"convert {source.name}", access & way):
                if not (store := _reusable(source, [target], options)):  # another process may have been quicker
                    store, converted = convert_claimed(source, target, options, access, named), True
                    _remember_files(source, store)
            if converted and any(map(lifetime.has_unseen_readers, lifetime.previous_generations(target))):
                log.warn(
                    f"{target} keeps its previous contents, since this file system does not show whether other hosts "
                    "read them. When none does, run `lightcoco cache prune` on it."
                )
    store.access &= access  # the source may have been made private since
    return Conversion(store, converted)


def _default_places(source: Source) -> list[Path]:
    """Where a store may be if no output is named: beside the source, unless that is another's, then in the cache."""
    beside, cached, origin = source.default_store(), _cached_places(source), origin_of(source.default_store())
    if beside in cached:
        return cached
    if origin is None or _is_made_from(origin, source):
        return [beside, *cached]
    # A store that nobody named, and whose source is gone, goes to whichever source has its name now.
    if _source_beside(beside, origin) is None and not _is_named(beside, origin):
        return [beside, *cached]
    return [beside, *cached] if source.path.exists() and open_if_current(source, beside) else cached


def _cached_places(source: Source) -> list[Path]:
    """Another user's store in a shared cache directory serves while it is current, but cannot be converted again."""
    cached = source.cached_store()
    return [cached] if is_writable(cached) else [cached, own_entry(cached)]


def _copy_to_cache(source: Source) -> None:
    """Copying a current store from beside the source is quicker than converting."""
    beside, cached = source.default_store(), _cached_places(source)
    with suppress(StoreError):  # a store that cannot be copied is converted instead
        if not any(open_if_current(source, place) for place in cached) and open_if_current(source, beside):
            fetch_store(beside, cached[-1])


def _reusable(source: Source, places: list[Path], options: ConvertOptions) -> Store | None:
    """The first store in these places that is current, and has the compression that was asked for."""
    for place in () if options.force else places:
        store = open_if_current(source, place)
        if store is None or source.is_misread(store):
            continue
        wanted = options.compression
        if wanted is None or store.contents.compression in (wanted, usable_compression(wanted)):
            return store
    return None


def open_if_current(source: Source, path: Path, leaves_no_trace: bool = False) -> Store | None:
    """The store at `path`, if there is one and it was made from the bytes that the source has now."""
    if not is_store(path):
        return None
    manifest = read_manifest(path)
    if manifest.source.size != source.size():
        return None
    try:
        store = Store.open_generation(path / manifest.generation, leaves_no_trace)
    except StoreError:
        if read_manifest(path) == manifest:
            raise
        return open_if_current(source, path, leaves_no_trace)  # it was converted again just now
    return store if is_current(source, store, manifest.source) else None


def is_current(source: Source, store: Store, origin: Origin) -> bool:
    """Whether the source has the bytes that the store was made from. `origin` is from the store's manifest."""
    if origin.size != source.size():
        return False
    stamp = source.stamp()
    if stamp == origin.stamp:
        return True

    # Copied, touched or edited in place: only the content tells. One process reads it, and all share its verdict.
    def compare() -> list[np.ndarray]:
        return [np.array([source.start_checksum(InlineExecutor())() == store.contents.source_checksum])]

    return bool(store.cache.array(f"source-{stamp}", compare)[0])


def existing_store(source: Source) -> Path:
    """The store that a name stands for, without converting."""
    if source.names_a_store():
        return source.path
    beside = source.default_store()
    if beside == source.cached_store() and beside.exists():  # as for a URL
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
        for place in _default_places(name)
        # A link may have led elsewhere when the store was made.
        if (origin := origin_of(place)) and _is_made_from(origin, name) and name.target() in (None, origin.target)
    ]
    return max(own, key=lambda place: (place / MANIFEST).stat().st_mtime_ns, default=None)


def followed(store: Store) -> Conversion:
    """A store at its default place follows its source. One that was given another name is a snapshot."""
    lifetime.clear_debris(store.path)
    source = _changed_source(store)
    if source and _is_default_place(store.path, source):
        if is_in_cache(store.path):
            return _ensure_in(_cached_places(source), source, ConvertOptions(), named=False)
        return ensure_store(source, None, ConvertOptions())
    if source:
        log.warn(
            f"{store.path} is older than its source: {_changed_file(store, source)} has changed. Run `lightcoco "
            "convert` again."
        )
    return Conversion(store, converted=False)


def _changed_source(store: Store) -> Source | None:
    origin = read_manifest(store.path).source
    if any(map(is_url, origin.combined or ())):  # only a server could tell
        return None
    source = None
    try:
        source = source_of(store.path)
        return source if source and not is_current(source, store, origin) else None
    except OSError as error:  # the store may be readable where its source is not
        if source:  # its stamp differs, so it had to be read
            doubt = f"{source.name} may have changed, and cannot be read ({error.strerror})"
            log.warn(f"{store.path} is read as it is: {doubt}.")
        return None


def _is_default_place(store: Path, source: Source) -> bool:
    with suppress(SourceError):  # several files that were combined have none
        return store.resolve() in (place.resolve() for place in (source.default_store(), *_cached_places(source)))
    return False


def _changed_file(store: Store, source: Source) -> str:
    """A file of the store's source that has been edited, added or removed since."""
    with suppress(OSError, ValueError):
        before = json.loads((store.folder / cache.FOLDER / _FILE_STAMPS).read_bytes())
        now = {file: stamp_of([os.stat(file)]) for file in source.files()}
        # Files that were only touched differ too, so take the latest.
        changed = [file for file in now if now[file] != before.get(file)]
        return next(iter(before.keys() - now.keys()), None) or max(changed, key=os.path.getctime)
    return source.name


def _remember_files(source: Source, store: Store) -> None:
    """So that `_changed_file` can name one of many."""
    if isinstance(source, Collection):
        (folder := store.folder / cache.FOLDER).mkdir(exist_ok=True)
        store.access.limit(folder)
        with replacing(folder / _FILE_STAMPS, store.access) as file:
            file.write(json.dumps({name: stamp_of([os.stat(name)]) for name in source.files()}).encode())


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
    return (
        bool(origin.named) or not os.path.isabs(origin.path) or Source(origin.path).default_store().name != store.name
    )


def _source_beside(store: Path, origin: Origin) -> Source | None:
    """The file beside a store that has the name of its origin, as when the two were moved together."""
    source = Source(origin.path)
    source.path = store.with_name(source.path.name)
    source.name = source.absolute_name
    return source if os.path.exists(source.path) and source.default_store() == store else None
