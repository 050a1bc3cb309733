"""Building a generation out of sight, and making it the current one with a single rename."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

import xxhash
from msgspec.structs import replace

from lightcoco._base import files
from lightcoco._base.access import Access
from lightcoco._base.errors import StoreError
from lightcoco._base.findings import Finding
from lightcoco._base.locks import exclusive
from lightcoco._base.outputs import Outputs
from lightcoco._base.paths import is_in_cache, make_cache, user_cache
from lightcoco._base.scratch import SCRATCH, clear_abandoned
from lightcoco._store import cache
from lightcoco._store.lifetime import clear_debris, current_generation, generations
from lightcoco._store.manifest import (
    CONTENTS,
    FORMAT,
    GENERATION,
    MANIFEST,
    Contents,
    Manifest,
    Origin,
    encode,
    generation_name,
    is_store,
)

_LOCK = ".lock"


@contextmanager
def claim(store: Path, purpose: str, access: Access) -> Iterator[None]:
    """Make the store's folder and take its lock. A failure leaves no folder that was not there."""
    _refuse_foreign(store)
    if is_in_cache(store):
        make_cache(store.relative_to(user_cache()).parts[0])
    store.mkdir(parents=True, exist_ok=True)
    is_new = not (generations(store) or (store / MANIFEST).exists())
    try:
        with exclusive(store / _LOCK, purpose):
            store.mkdir(exist_ok=True)  # the holder before may have failed, and removed it
            for path in (store, *store.glob(_LOCK)):
                access.limit(path)
            try:
                yield
            except Exception:
                if is_new and not (clear_abandoned(store) or (store / MANIFEST).exists()):
                    for folder in generations(store):
                        shutil.rmtree(folder, ignore_errors=True)
                raise
            clear_debris(store)
    except BaseException:
        with suppress(OSError):
            if os.listdir(store) == [_LOCK]:
                (store / _LOCK).unlink()
            store.rmdir()
        raise


def publish(staged: Path, contents: Contents, origin: Origin, warnings: list[Finding], outputs: Outputs) -> Path:
    """Move the staged files into their generation, and return its folder. `outputs` points the manifest at it.

    The generation is named after its content. If two converters race, they write equal files, and the first stay.
    Converting again replaces the damaged files of a generation, which changes no record for those who are reading it.
    """
    description = encode(contents)
    checksum = xxhash.xxh3_128_hexdigest(description)
    (staged / CONTENTS).write_bytes(description)
    manifest = Manifest(FORMAT, contents.version, generation_name(description), checksum, None, origin, warnings)
    return install(staged, contents, manifest, staged.parent, outputs)


def install(staged: Path, contents: Contents, manifest: Manifest, store: Path, outputs: Outputs) -> Path:
    """As `publish`, for a generation that is described already, such as a copy of another store's."""
    generation = store / manifest.generation
    generation.mkdir(exist_ok=True)
    if previous := current_generation(store):  # a store that was made private stays so
        with suppress(OSError):
            generation.chmod(previous.stat().st_mode | 0o700)
    outputs.access.limit(generation)
    for array in cache.damaged_arrays(generation):
        array.unlink(missing_ok=True)
    for name in [*(file.name for file in contents.files()), CONTENTS]:
        files.sync(staged / name)
        files.install(staged / name, generation / name)
        outputs.access.limit(generation / name)
    files.sync(generation)
    with outputs.open(store / MANIFEST) as file:
        file.write(encode(replace(manifest, previous=None)))
    return generation


def _refuse_foreign(store: Path) -> None:
    if not store.exists() or is_store(store):
        return
    if store.is_dir():
        names = [path.name for path in store.glob("*")]
        # Beside a generation, a manifest that does not parse is ours and damaged.
        ours = {_LOCK, MANIFEST} if any(map(GENERATION.fullmatch, names)) else {_LOCK}
        if all(name in ours or GENERATION.fullmatch(name) or SCRATCH.fullmatch(name) for name in names):
            return
    if store.exists() and not is_store(store):  # another converter may have just published, or failed
        raise StoreError(f"{store}: this exists and is not a store, so it is left alone. Choose another output.")
