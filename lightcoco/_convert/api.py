"""Converting a source if it needs it, and opening whatever a user names as a store."""

from __future__ import annotations

import logging
import os
import sys
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

from lightcoco._base.errors import LightCocoError, SourceError, StoreError
from lightcoco._base.paths import STORE_SUFFIX, PathLike, absolute, is_writable
from lightcoco._convert.freshness import is_stale, open_if_current, store_places
from lightcoco._convert.group.shards import write_generation
from lightcoco._convert.job import Job
from lightcoco._convert.limits import Sizes
from lightcoco._convert.pool import INLINE_BYTES, InlineExecutor, WorkerPool, default_workers
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import Source
from lightcoco._store import publish
from lightcoco._store.export import export_store
from lightcoco._store.findings import find_hazards, find_odd_boxes
from lightcoco._store.manifest import MANIFEST, Origin, is_store, read_contents, read_manifest
from lightcoco._store.reader import Store
from lightcoco._store.verify import verify_store

logger = logging.getLogger("lightcoco")


class Options(NamedTuple):
    workers: int | None = None
    compression: str | None = None
    force: bool = False
    executor: Executor | None = None
    sizes: Sizes | None = None


class Outcome(NamedTuple):
    store: Store
    converted: bool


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
    if Source(path).path.resolve() == Path(output).resolve():
        raise LightCocoError(f"{output}: this is the input. Choose another output.")
    export_store(open_store(path), Path(output))


def verify(path: PathLike) -> None:
    """Check every file of a store against its checksum. Raises StoreError, naming each damaged one."""
    verify_store(existing_store(path))


def source_named(name: Any, combine: bool) -> Source:
    if not combine:
        return Source(name)
    return Collection([name] if isinstance(name, (str, os.PathLike)) else list(name))


def existing_store(path: PathLike) -> Path:
    """The store that `path` is, or that was made from it."""
    if os.path.isdir(path):
        return Path(path)
    return next((place for place in store_places(Source(path)) if (place / MANIFEST).exists()), Path(path))


def open_store(path: PathLike) -> Store:
    """A store; or a source's store, converted first if need be; or the store that a deleted source left."""
    source = Source(path)
    if source.path.is_dir() or source.path.suffix == STORE_SUFFIX:
        if is_stale(source.path):
            logger.warning("lightcoco: %s is older than its source. Run `lightcoco convert`, or open the JSON.", path)
        return Store.open(source.path)
    if not source.path.exists() and is_store(source.default_store()):
        return Store.open(source.default_store())
    return _logged(ensure_store(source, None, Options()))


def ensure_store(source: Source, output: PathLike | None, options: Options) -> Outcome:
    if options.compression not in (None, "none", "zstd"):
        raise ValueError(f"compression is 'zstd' or 'none', not {options.compression!r}")
    if options.workers is not None and options.workers < 1:
        raise ValueError(f"workers is at least 1, not {options.workers}")
    source.require()
    places = store_places(source) if output is None else [absolute(output)]

    def current(candidates: list[Path]) -> Store | None:
        for place in () if options.force else candidates:
            store = open_if_current(source, place) if is_store(place) else None
            if store and options.compression in (None, store.contents.compression):
                return store
        return None

    target = next(filter(is_writable, places), places[-1])
    try:
        if store := current(places):
            publish.clear_debris(store.path)  # a converter may have died just after it published
            return Outcome(store, converted=False)
        with publish.claim(target, f"convert {source.name}"):
            if store := current([target]):
                return Outcome(store, converted=False)
            store = _convert(source, target, options)
            publish.clear_debris(target)
            return Outcome(store, converted=True)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        if error.filename is not None and Path(os.fsdecode(error.filename)) == source.path:
            raise SourceError(f"{source.name}: {reason}.") from None
        raise StoreError(
            f"{source.name}: cannot write {target}: {reason}. Make room or choose another place, with -o or "
            "LIGHTCOCO_CACHE."
        ) from None


def _logged(outcome: Outcome) -> Store:
    if outcome.converted:
        logger.info("lightcoco: wrote %s", outcome.store.path)
        for finding in read_manifest(outcome.store.path).warnings:
            logger.warning("lightcoco: %s: %s", outcome.store.path, finding)
    return outcome.store


def _convert(source: Source, target: Path, options: Options) -> Store:
    compression = options.compression or _compression_of(target)
    size, (stamp, settled) = source.size(), source.stamp()
    with publish.staging(target) as scratch:
        with ExitStack() as stack:
            json_size = source.prepare(scratch)
            executor, ahead = _executor(json_size, options, stack)
            sizes = options.sizes or Sizes.for_source(json_size)
            job = Job(executor, ahead, scratch, sizes, _progress(source, json_size, stack))
            try:
                document, notes = source.scan(job)
                checksum = source.start_checksum(executor)
                contents = write_generation(document, source.name, checksum, compression, job)
            except ChildProcessError as error:
                raise LightCocoError(f"{source.name}: {error}") from None
        if source.stamp()[0] != stamp:
            raise SourceError(f"{source.name}: it changed while it was read. Convert it once it is complete.")
        source.check(staged := Store(scratch, contents))
        warnings = [*notes, *find_hazards(staged), *find_odd_boxes(staged)]
        origin = Origin(source.absolute_name, size, stamp if settled else None)
        return Store.open_generation(publish.publish(scratch, contents, origin, warnings))


def _compression_of(store: Path) -> str:
    with suppress(StoreError):
        return read_contents(store / read_manifest(store).generation).compression
    return "none"


def _executor(json_size: int, options: Options, stack: ExitStack) -> tuple[Executor, int]:
    """Who runs the tasks, and how many to keep submitted."""
    if options.executor:
        return options.executor, 2 * (options.workers or 8)
    if json_size < INLINE_BYTES and options.workers is None:
        return InlineExecutor(), 1
    workers = options.workers or default_workers()
    return stack.enter_context(WorkerPool(workers)), 2 * workers


def _progress(source: Source, json_size: int, stack: ExitStack) -> Callable[[int], Any]:
    if not (sys.stderr and sys.stderr.isatty()):
        return lambda done: None
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar = tqdm(desc=f"Converting {source.path.name!r}", total=2 * json_size, bar_format=layout, leave=False)
    return stack.enter_context(bar).update
