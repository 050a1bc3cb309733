"""The passes that write a source's store. `_places` decides whether and where."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator

from lightcoco._base.errors import SourceError, StoreError
from lightcoco._base.memory import is_out_of_memory, memory_advice
from lightcoco._base.outputs import Outputs
from lightcoco._base.scratch import scratch_in
from lightcoco._convert.group import write_shards
from lightcoco._convert.job import ConvertOptions, start_job, usable_compression
from lightcoco._convert.sources.file import Source
from lightcoco._store import publish
from lightcoco._store.hazards import find_hazards, find_odd_values
from lightcoco._store.manifest import read_contents, read_manifest


def stage_store(source: Source, target: Path, options: ConvertOptions, outputs: Outputs, claims: ExitStack) -> None:
    """Convert as one of several outputs. `claims` holds the store's lock, and must outlast `outputs`."""
    with explaining_failures(source, target):
        claims.enter_context(publish.claim(target, f"write {target}", outputs.access))
        write_store(source, target, options, outputs, named=True)


def write_store(source: Source, target: Path, options: ConvertOptions, outputs: Outputs, named: bool) -> Path:
    """Returns the generation. The caller holds the store's lock. `named` says whether the user chose `target`."""
    compression = usable_compression(options.compression or _compression_of(target))
    # The umask decides whether a cluster's workers, as another user, may write. The store's folder limits who reads.
    scratch, origin = outputs.enter_context(scratch_in(target, mode=0o777)), source.origin(named)
    with source.unchanged(origin):
        json_size = source.prepare(scratch)
        with start_job(source.path.name, json_size, scratch, compression, options) as job:
            # First pass: check the JSON, and spill its records as runs that are sorted by image.
            document, notes = source.scan(job)
            # Second pass: join each image to its annotations, a block at a time.
            staged = write_shards(document, source, compression, job)
    source.check(staged)
    warnings = [*notes, *find_hazards(staged), *find_odd_values(staged)] if options.warns else []
    return publish.publish(scratch, staged.contents, origin, warnings, outputs)


def _compression_of(store: Path) -> str:
    with suppress(StoreError):
        return read_contents(store / read_manifest(store).generation).compression
    return "packed"


@contextmanager
def explaining_failures(source: Source, target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise StoreError(f"{source.name}: cannot convert it: {memory_advice()}") from None
        if not isinstance(error, OSError):
            raise
        reason = os.strerror(error.errno) if error.errno else error
        if error.filename is not None and os.fsdecode(error.filename) in source.files():
            raise SourceError(f"{os.fsdecode(error.filename)}: {reason}.") from None
        raise StoreError(
            f"{source.name}: cannot write {target}: {reason}. Make room or choose another place, with -o or "
            "LIGHTCOCO_CACHE."
        ) from None
