"""From a name to a current store: all that readers import. Also the public `convert`, `export` and `verify`.

This file tells what a name is (a store or a source, here or behind a URL) and brings it to this node.
lookup.py then goes from the source to its store.
"""

from __future__ import annotations

import os
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Iterator, Sequence

from lightcoco._base import log
from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import (
    ORIGIN_NOTE,
    STANDARD_STREAM,
    STORE_SUFFIX,
    PathLike,
    identity_digest,
    is_in_cache,
    keeps_stores_in_cache,
)
from lightcoco._base.urls import is_url, refuse_mangled, without_file_scheme, without_secrets
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.sources.file import MEMBER_SEPARATOR, Source
from lightcoco._places import copies, locations, lookup
from lightcoco._places.downloads import local_collection, local_source
from lightcoco._places.guard import refuse_overwrite
from lightcoco._places.remote import Remote
from lightcoco._places.unasked import unasked_store
from lightcoco._places.uploads import uploads
from lightcoco._store.cache import cache_folders, verify_store
from lightcoco._store.document import members_of, write_document
from lightcoco._store.manifest import MANIFEST, is_store, read_manifest
from lightcoco._store.reader import Store


def open_store(path: PathLike) -> Store:
    """A store; or a source's store, converted first if need be; or the store that a deleted source left."""
    if remote := copies.remote_store(path):
        return _note_use(Store.open(copies.local_copy(remote)))
    source = local_source(path)  # downloaded, if it is a URL
    if source.path.exists() and not locations.names_a_store(source):
        return _note_use(_logged(lookup.ensure_store(source, None, ConvertOptions())))
    place = locations.existing_store(source)
    if url := _url_to_follow(place):
        return open_store(url)
    store = _logged(lookup.followed(Store.open(place)))
    if keeps_stores_in_cache() and not is_in_cache(store.path):
        store = Store.open(copies.local_copy(store.path))
    return _note_use(store)


def open_unasked(path: PathLike) -> Store:
    """A plain JSON file's store, for code that did not ask for one. Raises LightCocoError or OSError."""
    return _note_use(unasked_store(Source(path)))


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
    options = ConvertOptions(workers, compression, force, executor)
    store = _logged(convert_named(source, output, combine, options))
    return output if copies.remote_store(output) else store.path


def convert_named(name: Any, output: PathLike | None, combine: bool, options: ConvertOptions) -> lookup.Conversion:
    """A store for a URL is made in this node's copy of it, and uploaded from there."""
    output = output and without_file_scheme(output)
    remote = _checked_destination(output)
    target = copies.copy_of(remote) if remote else output
    conversion = lookup.ensure_store(_source_named(name, combine), target, options)
    store = _note_use(conversion.store)
    if remote is None:
        return conversion
    copies.note_origin(store.path, remote)
    return lookup.Conversion(store, copies.upload_store(store, remote, options.force))


@uploads("output")
def export(path: PathLike, output: PathLike) -> None:
    """Write a store's document to `output` as JSON, equal in values, types and order to its source."""
    target = checked_output(output)
    if is_store(Path(path)):  # before it follows its source, which this export may be meant to restore
        refuse_overwrite(target, path, Store.open(Path(path)), is_export=True)
    store = open_store(path)
    refuse_overwrite(target, path, store, is_export=True)
    with replacing(target, store.access) as file:
        write_document(file, members_of(store), store)


def verify(path: PathLike) -> None:
    """Check every file of a store against its checksum. Raises StoreError, naming each damaged one."""
    if remote := copies.remote_store(path):
        copies.local_copy(remote, force=True)  # which verifies what it downloads
    elif arrays := ", ".join(map(str, verify_store(store := existing_store(path)))):
        raise StoreError(f"{store}: damaged cache: {arrays}. It is computed again when it is next needed.")


def existing_store(name: PathLike) -> Path:
    """The store that a name stands for, without converting."""
    return locations.existing_store(local_source(name))


def local_name(url: str) -> str:
    """What a URL holds now, for code that opens only paths."""
    if remote := copies.remote_store(url):
        return str(copies.local_copy(remote))
    return local_source(url).path_and_member


@contextmanager
def plain_json(path: PathLike) -> Iterator[str]:
    """For code that reads only JSON files: `path` itself, or a temporary export of a store, an archive or a URL."""
    if _is_plain(path):
        yield os.fspath(path)
        return
    with TemporaryDirectory(prefix="lightcoco-") as folder:
        export(path, exported := os.path.join(folder, "exported.json"))
        yield exported


def _source_named(name: Any, combine: bool) -> Source:
    is_one = isinstance(name, (str, os.PathLike))
    if combine:
        return local_collection([name] if is_one else name)
    if not is_one:
        raise SourceError("convert takes one file. Call it for each, or pass combine=True to join them.")
    if copies.remote_store(name):
        raise SourceError(f"{without_secrets(name)}: this is a store or a folder. Name a JSON file, or pass --combine.")
    return local_source(name)


def _checked_destination(output: PathLike | None) -> Remote | None:
    """Refuse an output that cannot be a store. Returns where to upload the store, if the output is a URL."""
    if output == STANDARD_STREAM:
        raise StoreError("-: a store is a folder, and cannot go to standard output. Name a path or a URL.")
    if not is_url(output):
        refuse_mangled(output or "", StoreError)
        return None
    remote = copies.remote_store(output)
    if remote is None:
        raise StoreError(f"{without_secrets(output)}: end the URL of a store in {STORE_SUFFIX}.")
    copies.check_destination(remote)
    return remote


def _note_use(store: Store) -> Store:
    """In the cache directory, a folder's time is that of its last use."""
    for folder in filter(is_in_cache, (store.path, cache_folders(store.folder)[-1])):
        with suppress(OSError):
            os.utime(folder)
    return store


def _url_to_follow(store: Path) -> str | None:
    """The URL whose store in the cache directory this is, if it can be reached."""
    name = copies.origin_name(store) if is_in_cache(store) else None
    if not (name and is_url(name)):
        return None
    url, separator, member = name.partition(MEMBER_SEPARATOR)
    remote, is_copy = Remote(url), (store / ORIGIN_NOTE).exists()
    if not is_copy and read_manifest(store).source.named:
        return None
    # The name was written without its secrets, and may then be another object's.
    is_whole = identity_digest(remote.identity + separator + member) in store.name
    if is_whole and (remote / MANIFEST if is_copy else remote).answers():
        return name + "/" * is_copy
    log.warn(f"{store} is read as it is: {name} cannot be asked for changes.")
    return None


def _logged(conversion: lookup.Conversion) -> Store:
    if conversion.converted:
        log.say(f"wrote {conversion.store.path}")
        for finding in conversion.store.manifest.warnings:
            log.warn(f"{conversion.store.path}: {finding}", finding=finding)
    return conversion.store


def _is_plain(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return os.path.exists(path) and not os.path.isdir(path)  # a pipe can be read only once
    with open(path, "rb") as file:
        return file.read(16).lstrip()[:1] in (b"{", b"[", b"")
