"""`lightcoco cache`: listing what the cache directory holds, and removing what no process uses."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator, NamedTuple

import psutil

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import DERIVED, DOWNLOADS, ORIGIN_NOTE, STORE_SUFFIX, STORES, user_cache
from lightcoco._base.scratch import SCRATCH, clear_abandoned, scratch_in
from lightcoco._base.urls import is_url, without_file_scheme, without_secrets
from lightcoco._convert.lookup import origin_of
from lightcoco._open import existing_store
from lightcoco._share import folders
from lightcoco._store import publish
from lightcoco._store.manifest import GENERATION, read_manifest

_JOB = "share (job)"
_HEX = "[0-9a-f]"
# Where each kind's folders are. The names are matched closely, as LIGHTCOCO_CACHE may hold the user's files too.
_KINDS = {
    "store": f"{STORES}/*{_HEX * 16}{STORE_SUFFIX}",
    "download": f"{DOWNLOADS}/*-{_HEX * 24}",
    "indexes": f"{DERIVED}/g-{_HEX * 24}",
    _JOB: f"{folders.top_name()}/{folders.NODES}/*/*",
    "share (kept)": f"{folders.top_name()}/{folders.KEPT}/*",
}


class Entry(NamedTuple):
    kind: str
    path: Path
    source: str | None
    size: int
    last_use: float
    in_use: bool


def entries() -> list[Entry]:
    """The least recently used first."""
    mapped, found = _MappedFiles(), []
    for kind, pattern in _KINDS.items():
        for folder in user_cache().glob(pattern):
            if folder.is_dir() and not folder.is_symlink() and not SCRATCH.fullmatch(folder.name):
                with suppress(FileNotFoundError):  # it may go while it is looked at
                    last_use, is_used = folder.stat().st_mtime, _is_in_use(kind, folder, mapped)
                    found.append(Entry(kind, folder, _source(folder), _size_of(folder), last_use, is_used))
    return sorted(found, key=lambda entry: entry.last_use)


def _is_in_use(kind: str, folder: Path, mapped: _MappedFiles) -> bool:
    if kind == _JOB:
        return folders.is_used(folder)
    # A job's later workers map the indexes of its generation, even if no process has yet.
    if kind == "indexes" and folder.name in mapped.folder_names:
        return True
    return clear_abandoned(folder) or mapped.reaches(folder)


def _size_of(folder: Path) -> int:
    return sum(status.st_size for _, status in _files(folder))


def prune(older_than: float | None, max_size: float | None) -> Iterator[Entry]:
    """Remove what ended jobs left, what is too old, and then the least recently used until the rest fits."""
    for name in (STORES, DOWNLOADS, DERIVED):
        clear_abandoned(user_cache() / name)
    found = sorted(entries(), key=lambda entry: entry.kind != _JOB)
    total = sum(entry.size for entry in found)
    for entry in found:
        is_old = older_than is not None and time.time() - entry.last_use > older_than
        is_due = entry.kind == _JOB or is_old or (max_size is not None and total > max_size)
        if is_due and not entry.in_use and _remove_unused(entry):
            total -= entry.size
            yield entry


def drop_previous(name: str) -> int:
    """Remove a store's previous generation, and return the bytes freed."""
    if is_url(without_file_scheme(name)):
        raise LightCocoError(f"{without_secrets(name)}: only a store on a disk can be pruned.")
    store = existing_store(name)
    read_manifest(store)  # refuse what is no store before anything is made in it
    with publish.claim(store, f"prune {store}"):
        previous = read_manifest(store).previous
        if not (previous and GENERATION.fullmatch(previous) and (folder := store / previous).exists()):
            return 0
        if _MappedFiles().reaches(folder):
            raise LightCocoError(f"{folder}: a process still uses the previous generation. Prune when it has ended.")
        size = _size_of(folder)
        _remove(folder)
    return size


def _remove_unused(entry: Entry) -> bool:
    """Look again: removing the entries before this one took time."""
    if not entry.path.exists() or _is_in_use(entry.kind, entry.path, _MappedFiles()):
        return False
    if entry.kind == _JOB:
        return folders.remove_if_unused(entry.path)
    _remove(entry.path)
    return True


def _remove(folder: Path) -> None:
    """Renamed first, so that nobody opens what is half gone."""
    with scratch_in(folder.parent) as scratch:
        folder.rename(scratch / folder.name)


class _MappedFiles:
    """The files that the processes of this machine have mapped."""

    def __init__(self) -> None:
        if not os.path.exists("/proc/self/maps"):
            raise LightCocoError(f"only Linux tells which files are in use. Between jobs, delete {user_cache()}.")
        self._paths: set[str] = set()
        for maps in Path("/proc").glob("[0-9]*/maps"):
            with suppress(OSError):
                lines = os.fsdecode(maps.read_bytes()).split("\n")
                self._paths.update(line[line.index("/") :] for line in lines if "/" in line)
        self.folder_names = {os.path.basename(os.path.dirname(path)) for path in self._paths}

    def reaches(self, folder: Path) -> bool:
        return any(path in self._paths or _is_open(path) for path, _ in _files(folder.resolve()))


def _files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(FileNotFoundError):
                yield path, os.lstat(path)


def _is_open(path: str) -> bool:
    """/proc hides other users and containers, but the kernel refuses a lease on a file that anyone has mapped."""
    try:
        with open(path, "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # an open meanwhile would send SIGIO, which kills
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return _leases_work(os.path.dirname(path))
    except OSError:  # the file is another user's, or its file system has no leases
        pass
    return False


def _leases_work(folder: str) -> bool:
    """Network file systems refuse a lease for reasons of their own."""
    kinds = {part.mountpoint: part.fstype for part in psutil.disk_partitions(all=True)}
    mount = next((parent for parent in map(str, (Path(folder), *Path(folder).parents)) if parent in kinds), "")
    return not kinds.get(mount, "").startswith(("nfs", "cifs", "smb"))


def _source(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        return json.loads((folder / ORIGIN_NOTE).read_bytes())["source"]
    origin = origin_of(folder)
    return origin.path if origin else None
