"""The store of a source's present bytes: one that is found, or else one that is converted now."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple

from lightcoco._base import log
from lightcoco._base.access import PUBLIC, Access
from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.files import stamp_of
from lightcoco._base.memory import return_freed_memory
from lightcoco._base.outputs import Outputs, replacing
from lightcoco._base.paths import PathLike, absolute, is_in_cache, is_writable, keeps_stores_in_cache
from lightcoco._base.urls import is_url
from lightcoco._convert.convert import explaining_failures, write_store
from lightcoco._convert.job import ConvertOptions, usable_compression
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source
from lightcoco._places.copies import local_copy
from lightcoco._places.downloads import discarding_if_unverified
from lightcoco._places.locations import (
    cached_places,
    default_places,
    default_store,
    is_current,
    open_if_current,
    source_of,
)
from lightcoco._store import cache, lifetime, publish
from lightcoco._store.reader import Store

_FILE_STAMPS = "sources.json"


class Conversion(NamedTuple):
    store: Store
    converted: bool  # False if the store was current already


def ensure_store(source: Source, output: PathLike | None, options: ConvertOptions) -> Conversion:
    options.check()
    source.require()
    if output is not None:
        return _ensure_in([absolute(output)], source, options, named=True)
    if not keeps_stores_in_cache():
        return _ensure_in(default_places(source), source, options)
    beside, cached = default_store(source), cached_places(source)
    with suppress(StoreError):  # copying a current store is quicker, but one that cannot be copied is converted
        is_settled = options.force or any(open_if_current(source, place) for place in cached)
        if not is_settled and open_if_current(source, beside):
            local_copy(beside, cached[-1])
    return _ensure_in(cached, source, options)


def _ensure_in(places: list[Path], source: Source, options: ConvertOptions, named: bool = False) -> Conversion:
    """A current store in any of the places, or else a new one in the first that is writable."""
    target, find = next(filter(is_writable, places), places[-1]), partial(_reusable, source, options)
    with explaining_failures(source, target), discarding_if_unverified(source):
        access, converted = Access.of(source.files()), False
        if store := next(filter(None, map(find, places)), None):
            lifetime.clear_debris(store.path)  # a converter or the last reader may have been killed
        else:
            # Its folders may be all that keeps a file private, and they do not cover a store that lies elsewhere.
            is_elsewhere = is_in_cache(target) or (not named and source.path.is_symlink())
            way = Access.of_way_to(source.files() if is_elsewhere else ())
            store, converted = convert_once(source, target, find, options, access, way, named)
    if converted and any(map(lifetime.has_unseen_readers, lifetime.previous_generations(target))):
        log.warn(
            f"{target} keeps its previous contents, since this file system does not show whether other hosts read "
            "them. When none does, run `lightcoco cache prune` on it."
        )
    store.access &= access  # the source may have been made private since
    return Conversion(store, converted)


def _reusable(source: Source, options: ConvertOptions, place: Path) -> Store | None:
    """The store there, if it is current and has the compression that was asked for."""
    store, wanted = None if options.force else open_if_current(source, place), options.compression
    if store is None or source.is_misread(store):
        return None
    return store if wanted is None or store.contents.compression in (wanted, usable_compression(wanted)) else None


def convert_once(
    source: Source,
    target: Path,
    find: Callable[[Path], Store | None],
    options: ConvertOptions,
    access: Access,
    way: Access = PUBLIC,
    named: bool = False,
) -> Conversion:
    """Of all processes that ask at once, one converts, and the others `find` its store. `way` limits its folder."""
    with publish.claim(target, f"convert {source.name}", access & way):
        if store := find(target):
            return Conversion(store, converted=False)
        with Outputs(access) as outputs:
            generation = write_store(source, target, options, outputs, named)
        return_freed_memory()  # the process may go on to train
        store = Store.open_generation(generation)
        store.cache.trust(generation / file.name for file in store.contents.files())
        if isinstance(source, Collection):
            _remember_files(source, store)
        return Conversion(store, converted=True)


def followed(store: Store) -> Conversion:
    """A store at its default place follows its source. One that was given another name is a snapshot."""
    lifetime.clear_debris(store.path)
    if source := _changed_source(store):
        if not _is_default_place(store.path, source):
            changed = _changed_file(store, source)
            log.warn(f"{store.path} is older than its source: {changed} has changed. Run `lightcoco convert` again.")
        elif is_in_cache(store.path):
            return _ensure_in(cached_places(source), source, ConvertOptions())
        else:
            return ensure_store(source, None, ConvertOptions())
    return Conversion(store, converted=False)


def _changed_source(store: Store) -> Source | None:
    if any(map(is_url, store.manifest.source.combined or ())):  # only a server could tell
        return None
    source = None
    try:
        source = source_of(store.path)
        return source if source and not is_current(source, store) else None
    except OSError as error:  # the store may be readable where its source is not
        if source:  # its stamp differs, so it had to be read
            doubt = f"{source.name} may have changed, and cannot be read ({error.strerror})"
            log.warn(f"{store.path} is read as it is: {doubt}.")
        return None


def _is_default_place(store: Path, source: Source) -> bool:
    with suppress(SourceError):  # several files that were combined have none
        return store.resolve() in (place.resolve() for place in (default_store(source), *cached_places(source)))
    return False


def _changed_file(store: Store, source: Source) -> str:
    """A file of the store's source that has been edited, added or removed since."""
    with suppress(OSError, ValueError):
        before = json.loads((store.folder / cache.FOLDER / _FILE_STAMPS).read_bytes())
        now = _stamps(source)
        # Files that were only touched differ too, so take the latest.
        changed = [file for file in now if now[file] != before.get(file)]
        return next(iter(before.keys() - now.keys()), None) or max(changed, key=os.path.getctime)
    return source.name


def _remember_files(source: Source, store: Store) -> None:
    """So that `_changed_file` can name one of many."""
    (folder := store.folder / cache.FOLDER).mkdir(exist_ok=True)
    store.access.limit(folder)
    with replacing(folder / _FILE_STAMPS, store.access) as file:
        file.write(json.dumps(_stamps(source)).encode())


def _stamps(source: Source) -> dict[str, str]:
    return {file: stamp_of([os.stat(file)]) for file in source.files()}
