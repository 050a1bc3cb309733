"""From a source to a current store. The whole flow is here, from top to bottom."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator, NamedTuple

from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.outputs import Outputs
from lightcoco._base.paths import PathLike, absolute, is_writable
from lightcoco._base.scratch import scratch_in
from lightcoco._convert import lookup
from lightcoco._convert.group.shards import write_shards
from lightcoco._convert.job import Options, possible, start_job
from lightcoco._convert.places.sources import discard_if_unverified
from lightcoco._convert.sources.file import Source
from lightcoco._store import publish
from lightcoco._store.hazards import find_hazards, find_odd_values
from lightcoco._store.manifest import read_contents, read_manifest
from lightcoco._store.reader import Store


class Outcome(NamedTuple):
    store: Store
    converted: bool


def ensure_store(source: Source, output: PathLike | None, options: Options) -> Outcome:
    """The store of the source's present bytes. Of all processes that ask at once, one converts."""
    options.check()
    source.require()
    places = lookup.places(source) if output is None else [absolute(output)]
    target = next(filter(is_writable, places), places[-1])
    with _explained(source, target):
        if store := _reusable(source, places, options):
            publish.clear_debris(store.path)  # a converter may have died just after it published
            return Outcome(store, converted=False)
        with publish.claim(target, f"convert {source.name}"):
            if store := _reusable(source, [target], options):  # another process converted while this one waited
                return Outcome(store, converted=False)
            with Outputs() as outputs:
                store = _convert(source, target, options, outputs, named=output is not None)
            return Outcome(store, converted=True)


def stage_store(source: Source, target: Path, options: Options, outputs: Outputs, claims: ExitStack) -> None:
    """Convert as one of several outputs. `claims` holds the store's lock, and must outlast `outputs`."""
    with _explained(source, target):
        claims.enter_context(publish.claim(target, f"write {target}"))
        _convert(source, target, options, outputs, named=True)


def _convert(source: Source, target: Path, options: Options, outputs: Outputs, named: bool) -> Store:
    compression = possible(options.compression or _compression_of(target))
    scratch, origin = outputs.enter_context(scratch_in(target)), source.origin(named)
    with source.unchanged(origin), start_job(
        source.path.name, source.prepare(scratch), scratch, compression, options
    ) as job:
        # First pass: check the JSON, and spill its records as runs that are sorted by image.
        document, notes = source.scan(job)
        checksum = source.start_checksum(job.executor)
        # Second pass: join each image to its annotations, a block at a time.
        contents = write_shards(document, source.name, checksum, compression, job)
    staged = Store(scratch, contents)
    source.check(staged)
    warnings = [*notes, *find_hazards(staged), *find_odd_values(staged)]
    store = Store.open_generation(publish.publish(scratch, contents, origin, warnings, outputs))
    lookup.remember_files(source, store)
    return store


def _reusable(source: Source, places: list[Path], options: Options) -> Store | None:
    for place in () if options.force else places:
        store = lookup.open_if_current(source, place)
        if store is None or source.is_misread(store):
            continue
        if options.compression is None or store.contents.compression in (
            options.compression,
            possible(options.compression),
        ):
            return store
    return None


def _compression_of(store: Path) -> str:
    with suppress(StoreError):
        return read_contents(store / read_manifest(store).generation).compression
    return "packed"


@contextmanager
def _explained(source: Source, target: Path) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        if sum(map(discard_if_unverified, source.files())):  # or each later attempt would fail on the same bytes
            raise SourceError(f"{error} The download may have been cut short, so it was removed. Try again.") from None
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        if error.filename is not None and os.fsdecode(error.filename) in source.files():
            raise SourceError(f"{os.fsdecode(error.filename)}: {reason}.") from None
        raise StoreError(
            f"{source.name}: cannot write {target}: {reason}. Make room or choose another place, with -o or "
            "LIGHTCOCO_CACHE."
        ) from None
