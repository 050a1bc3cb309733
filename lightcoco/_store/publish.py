"""Building a generation out of sight, and making it the current one with a single rename."""

from __future__ import annotations

import os
import re
import shutil
import socket
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

import psutil
import xxhash

from lightcoco._base import files
from lightcoco._base.errors import StoreError
from lightcoco._base.locks import exclusive, heartbeat
from lightcoco._base.paths import is_writable
from lightcoco._store import cache
from lightcoco._store.manifest import (
    CONTENTS,
    FORMAT,
    GENERATION,
    MANIFEST,
    VERSION,
    Contents,
    Finding,
    Manifest,
    Origin,
    encode,
    is_store,
    read_manifest,
)

_LOCK = ".lock"
_STAGING = re.compile(r"\.staging-(?P<host>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{32}")
_ABANDONED_SECONDS = 600


@contextmanager
def claim(store: Path, purpose: str) -> Iterator[None]:
    """Make the store's folder and take its lock. A failure leaves no folder that was not there."""
    _refuse_foreign(store)
    store.mkdir(parents=True, exist_ok=True)
    try:
        with exclusive(store / _LOCK, purpose):
            with suppress(FileNotFoundError):  # the holder before may have failed, and removed the folder
                _clear_staging(store)
            yield
    except BaseException:
        with suppress(OSError):
            if os.listdir(store) == [_LOCK]:
                (store / _LOCK).unlink()
            store.rmdir()
        raise


@contextmanager
def staging(store: Path) -> Iterator[Path]:
    """A private folder on the store's file system, for spills and unpublished files."""
    folder = _staging_name(store)
    folder.mkdir(parents=True)
    try:
        with heartbeat(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, contents: Contents, origin: Origin, warnings: list[Finding]) -> Path:
    """Move the staged files into their generation, point the manifest at it, and return its folder.

    The generation is named after its content. Converters that race therefore move equal files to the same places, and
    converting again repairs a damaged generation under its readers without changing a record.
    """
    store, description = staged.parent, encode(contents)
    checksum = xxhash.xxh3_128_hexdigest(description)
    generation = f"g-{checksum[:24]}"
    (staged / CONTENTS).write_bytes(description)
    (store / generation).mkdir(exist_ok=True)
    shutil.rmtree(store / generation / cache.FOLDER, ignore_errors=True)
    for name in [*(file.name for file in contents.files()), CONTENTS]:
        files.sync(staged / name)
        _move(staged / name, store / generation / name)
    files.sync(store / generation)

    previous = next((name for name in _kept_generations(store) if name != generation), None)
    (staged / MANIFEST).write_bytes(encode(Manifest(FORMAT, VERSION, generation, checksum, previous, origin, warnings)))
    files.sync(staged / MANIFEST)
    _move(staged / MANIFEST, store / MANIFEST)
    files.sync(store)
    return store / generation


def clear_debris(store: Path) -> None:
    """Remove what dead converters left, and all generations but the current and the previous one."""
    if not is_writable(store):
        return
    generations = [name for name in os.listdir(store) if GENERATION.fullmatch(name)]
    if _clear_staging(store):
        return  # a live converter may be about to publish one of them
    kept = _kept_generations(store)
    for name in generations:
        if kept and name not in kept:
            shutil.rmtree(store / name, ignore_errors=True)


def _clear_staging(store: Path) -> bool:
    """Remove the staging folders of dead converters, and tell whether any is alive."""
    alive = False
    for match in filter(None, map(_STAGING.fullmatch, os.listdir(store))):
        with suppress(OSError):
            folder = store / match.group()
            silent = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            if silent or (match["host"] == _host() and not _is_running(int(match["pid"]))):
                # Renamed first: were its owner alive after all, it fails, and cannot publish a part.
                shutil.rmtree(folder.rename(_staging_name(store)), ignore_errors=True)
            else:
                alive = True
    return alive


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _kept_generations(store: Path) -> list[str]:
    try:
        manifest = read_manifest(store)
    except StoreError:
        return []
    return [name for name in (manifest.generation, manifest.previous) if name]


def _refuse_foreign(store: Path) -> None:
    if not store.exists() or is_store(store):
        return
    if store.is_dir():
        names = [path.name for path in store.glob("*")]
        # Beside a generation, a manifest that does not parse is ours and damaged.
        ours = {_LOCK, MANIFEST} if any(map(GENERATION.fullmatch, names)) else {_LOCK}
        if all(name in ours or GENERATION.fullmatch(name) or _STAGING.fullmatch(name) for name in names):
            return
    if store.exists() and not is_store(store):  # another converter may have just published, or failed
        raise StoreError(f"{store}: this exists and is not a store, so it is left alone. Choose another output.")


def _move(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except FileNotFoundError:
        # NFS reports failure when it retries a rename that had succeeded.
        if not (source.parent.exists() and target.exists()) or source.exists():
            raise


def _staging_name(store: Path) -> Path:
    return store / f".staging-{_host()}-{os.getpid()}-{uuid.uuid4().hex}"


def _host() -> str:
    return xxhash.xxh32_hexdigest(socket.gethostname().encode())
