"""From a name to a current store: all that readers import. Also the public `convert`, `export` and `verify`."""

from __future__ import annotations

import logging
import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Sequence

from lightcoco._base.errors import SourceError, StoreError, printable
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import STORE_SUFFIX, PathLike
from lightcoco._convert import lookup
from lightcoco._convert.convert import Outcome, ensure_store
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.job import Options
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source
from lightcoco._store.document import is_export_of, members_of, write_document
from lightcoco._store.manifest import read_manifest
from lightcoco._store.reader import Store
from lightcoco._store.verify import verify_store

logger = logging.getLogger("lightcoco")


def open_store(path: PathLike) -> Store:
    """A store; or a source's store, converted first if need be; or the store that a deleted source left."""
    source = Source(path)
    if source.path.exists() and not _names_a_store(source):
        return _logged(ensure_store(source, None, Options()))
    store = Store.open(_existing_store(source))
    if changed := lookup.changed_file(store):
        logger.warning(
            "lightcoco: %s is older than its source: %s has changed. Run `lightcoco convert` again.",
            printable(store.path),
            printable(changed),
        )
    return store


def convert(
    source: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    workers: int | None = None,
    compression: str | None = None,
    force: bool = False,
    combine: bool = False,
    executor: Executor | None = None,
) -> Path:
    """Convert a COCO-style file, unless its store is up to date, and return the store's path.

    Args:
        source: A `.json` or `.json.gz` file, or `archive.zip::member.json`. With `combine`, a folder, a glob or a list.
        output: The store. By default beside the source, or in the cache directory if that folder is read-only.
        workers: Worker processes; by default the usable cores, at most 4. With `executor`, how many it has.
        compression: "zstd" or "none". By default that of the existing store, else none.
        force: Convert even if the store is up to date.
        combine: Join all files that `source` names into one store.
        executor: Runs the tasks in place of local workers. It must see the source and the output at the same paths.
    """
    options = Options(workers, compression, force, executor)
    return _logged(ensure_store(source_named(source, combine), output, options)).path


def export(path: PathLike, output: PathLike) -> None:
    """Write a store's document to `output` as JSON, equal in values, types and order to its source."""
    target, store = checked_output(output), open_store(path)

    def is_restorable(file: Source) -> bool:
        return lookup.is_current(file, store, read_manifest(store.path).source) or is_export_of(file.path, store)

    refuse_overwrite(target, path, store, is_restorable)
    with replacing(target) as file:
        write_document(file, members_of(store), store)


def verify(path: PathLike) -> None:
    """Check every file of a store against its checksum. Raises StoreError, naming each damaged one."""
    verify_store(_existing_store(Source(path)))


def source_named(name: Any, combine: bool) -> Source:
    is_one = isinstance(name, (str, os.PathLike))
    if combine:
        return Collection([name] if is_one else list(name))
    if not is_one:
        raise SourceError(f"{name}: convert takes one file. Call it for each, or pass combine=True to join them.")
    return Source(name)


def _names_a_store(source: Source) -> bool:
    return source.path.is_dir() or source.path.suffix == STORE_SUFFIX


def _existing_store(source: Source) -> Path:
    """The store that a name stands for, without converting."""
    if _names_a_store(source):
        return source.path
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
