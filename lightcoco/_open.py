"""From a name to a current store: all that readers import. Also the public `convert`, `export` and `verify`."""

from __future__ import annotations

import logging
import os
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

from lightcoco._base.errors import SourceError, StoreError, printable
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import STANDARD_STREAM, STORE_SUFFIX, PathLike, keeps_stores_in_cache, user_cache
from lightcoco._base.urls import is_url, refuse_mangled, without_file_scheme, without_secrets
from lightcoco._convert import lookup
from lightcoco._convert.convert import Outcome, ensure_store
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.job import Options
from lightcoco._convert.places import stores
from lightcoco._convert.places.outputs import uploads
from lightcoco._convert.places.sources import local_collection, local_source
from lightcoco._convert.sources.file import MEMBER_SEPARATOR, Source
from lightcoco._store.cache import cache_folders
from lightcoco._store.document import is_export_of, members_of, write_document
from lightcoco._store.manifest import read_manifest
from lightcoco._store.reader import Store
from lightcoco._store.verify import verify_store

logger = logging.getLogger("lightcoco")


def open_store(path: PathLike) -> Store:
    """A store; or a source's store, converted first if need be; or the store that a deleted source left."""
    if remote := stores.remote_store(path):
        return _used(Store.open(stores.fetch_store(remote, stores.copy_of(remote))))
    source = local_source(path)
    if source.path.exists() and not _names_a_store(source):
        return _logged(_placed_store(source, None, Options()))
    store = Store.open(_existing_store(source))
    has_remote_parts = any(map(is_url, read_manifest(store.path).source.combined or ()))  # only a server could tell
    if not has_remote_parts and (changed := lookup.changed_file(store)):
        logger.warning(
            "lightcoco: %s is older than its source: %s has changed. Run `lightcoco convert` again.",
            printable(store.path),
            printable(changed),
        )
    if keeps_stores_in_cache() and not _is_in_cache(store.path):
        store = Store.open(stores.fetch_store(store.path, stores.copy_of(store.path)))
    return _used(store)


def convert(
    source: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    workers: int | None = None,
    compression: str | None = None,
    force: bool = False,
    combine: bool = False,
    executor: Executor | None = None,
) -> Any:
    """Convert a COCO-style file, unless its store is up to date, and return the store's Path, or its URL.

    Args:
        source: The path or URL of a `.json`, `.json.gz` or `.json.zst` file, or `archive.zip::member.json`. With
            `combine`, a folder, a glob or a list.
        output: The store's path or URL. By default beside the source, or else in the cache directory.
        workers: Threads; by default the usable cores, at most 4. With `executor`, how many it has.
        compression: "packed", or "none" or "zstd" for JSON text. By default that of the existing store, else packed.
        force: Convert even if the store is up to date.
        combine: Join all files that `source` names into one store.
        executor: Runs the tasks in place of local workers. It must see the source and the output at the same paths.
    """
    options = Options(workers, compression, force, executor)
    store = _logged(convert_named(source, output, combine, options))
    return output if stores.remote_store(output) else store.path


@uploads("output")
def export(path: PathLike, output: PathLike) -> None:
    """Write a store's document to `output` as JSON, equal in values, types and order to its source."""
    target, store = checked_output(output), open_store(path)

    def is_restorable(file: Source) -> bool:
        is_unchanged = file.is_plain() and lookup.is_current(file, store, read_manifest(store.path).source)
        return is_unchanged or is_export_of(file.path, store)

    refuse_overwrite(target, path, store, is_restorable)
    with replacing(target) as file:
        write_document(file, members_of(store), store)


def verify(path: PathLike) -> None:
    """Check every file of a store against its checksum. Raises StoreError, naming each damaged one."""
    if remote := stores.remote_store(path):
        stores.fetch_store(remote, stores.copy_of(remote), force=True)  # which verifies what it downloads
    else:
        verify_store(existing_store(path))


def local_name(url: str) -> str:
    """What a URL holds now, for code that opens only paths."""
    if remote := stores.remote_store(url):
        return str(stores.fetch_store(remote, stores.copy_of(remote)))
    source = local_source(url)
    return f"{source.path}{MEMBER_SEPARATOR}{source.member}" if source.member else str(source.path)


def existing_store(name: PathLike) -> Path:
    return _existing_store(local_source(name))


def convert_named(name: Any, output: PathLike | None, combine: bool, options: Options) -> Outcome:
    """A store for a URL is made in this node's copy of it, and uploaded from there."""
    output = output and without_file_scheme(output)
    if output == STANDARD_STREAM:
        raise StoreError("-: a store is a folder, and cannot go to standard output. Name a path or a URL.")
    if not is_url(output):
        refuse_mangled(output or "", StoreError)
        return _placed_store(_source_named(name, combine), output, options)
    remote = stores.remote_store(output)
    if remote is None:
        raise StoreError(f"{without_secrets(output)}: end the URL of a store in {STORE_SUFFIX}.")
    stores.check_destination(remote)
    store = _used(ensure_store(_source_named(name, combine), stores.copy_of(remote), options).store)
    stores.note_origin(store.path, remote)
    return Outcome(store, stores.upload_store(store, remote, options.force))


def _placed_store(source: Source, output: PathLike | None, options: Options) -> Outcome:
    if output is None and keeps_stores_in_cache() and not options.force:
        source.require()
        beside, cached = source.default_store(), source.cached_store()
        with suppress(StoreError):  # a store that cannot be copied is converted instead
            if not lookup.open_if_current(source, cached) and lookup.open_if_current(source, beside):
                stores.fetch_store(beside, cached)
    outcome = ensure_store(source, output, options)
    _used(outcome.store)
    return outcome


def _used(store: Store) -> Store:
    """In the cache directory, a folder's time is that of its last use."""
    for folder in filter(_is_in_cache, (store.path, cache_folders(store.folder)[-1])):
        with suppress(OSError):
            os.utime(folder)
    return store


def _is_in_cache(path: Path) -> bool:
    return user_cache() in path.parents


def _source_named(name: Any, combine: bool) -> Source:
    is_one = isinstance(name, (str, os.PathLike))
    if combine:
        return local_collection([name] if is_one else name)
    if not is_one:
        raise SourceError("convert takes one file. Call it for each, or pass combine=True to join them.")
    if stores.remote_store(name):
        raise SourceError(f"{without_secrets(name)}: this is a store or a folder. Name a JSON file, or pass --combine.")
    return local_source(name)


def _names_a_store(source: Source) -> bool:
    return source.path.is_dir() or source.path.suffix == STORE_SUFFIX


def _existing_store(source: Source) -> Path:
    """The store that a name stands for, without converting."""
    if _names_a_store(source):
        return source.path
    if source.default_store() == source.cached_store() and source.cached_store().exists():  # as for a URL
        return source.cached_store()
    if own := lookup.own_store(source):
        return own
    if not source.path.exists() and (other := lookup.namesake(source)):
        names = source.name, other, read_manifest(other).source.path
        logger.warning("lightcoco: %s is missing, so %s stands in. It was made from %s.", *map(printable, names))
        return other
    source.require()
    # A manifest that cannot be read names no source. Opening it says what is wrong.
    if source.default_store().exists() and lookup.origin_of(source.default_store()) is None:
        return source.default_store()
    raise StoreError(f"{source.name}: not a store, and it has none. Make one with `lightcoco convert`.")


def _logged(outcome: Outcome) -> Store:
    if outcome.converted:
        logger.info("lightcoco: wrote %s", printable(outcome.store.path))
        for finding in read_manifest(outcome.store.path).warnings:
            logger.warning("lightcoco: %s: %s", printable(outcome.store.path), finding)
    return outcome.store
