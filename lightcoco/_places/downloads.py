"""Sources that come from a URL or from standard input, as files in the cache directory."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
import sys
import time
import weakref
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterable, Iterator

from lightcoco._base import files
from lightcoco._base.access import PRIVATE
from lightcoco._base.errors import SourceError
from lightcoco._base.locks import exclusive
from lightcoco._base.outputs import replacing
from lightcoco._base.paths import (
    DOWNLOADS,
    ORIGIN_NOTE,
    STANDARD_STREAM,
    STORE_SUFFIX,
    PathLike,
    cache_entry,
    make_cache,
    user_cache,
)
from lightcoco._base.progress import progress
from lightcoco._base.scratch import scratch_in
from lightcoco._base.urls import is_url, refuse_mangled, refuse_unsafe, without_file_scheme
from lightcoco._convert.sources.combine import Collection
from lightcoco._convert.sources.file import MEMBER_SEPARATOR, SOURCE_SUFFIXES, Source
from lightcoco._places.remote import Remote, Version
from lightcoco._store.lifetime import hold


class Download(Source):
    """A local file that is called by where it came from. Its store lies in the cache directory, under `identity`."""

    def __init__(self, path: Path, member: str, called: str, identity: str) -> None:
        super().__init__(path, called)
        self.member, self.identity, self._hold = member, identity, hold(path)


def local_source(name: PathLike) -> Source:
    name = without_file_scheme(name)
    if name == STANDARD_STREAM:
        return _standard_input()
    if not is_url(name):
        refuse_mangled(name, SourceError)
        return Source(name)
    refuse_unsafe(name, SourceError)
    url, _, member = str(name).partition(MEMBER_SEPARATOR)
    remote, suffix = Remote(url), (MEMBER_SEPARATOR + member) * bool(member)
    return Download(_download(remote), member, remote.name + suffix, remote.identity + suffix)


def read_named(name: PathLike) -> bytes:
    source = local_source(name)  # standard input's file lasts as long as this does
    return source.path.read_bytes()


def local_collection(names: Iterable[PathLike]) -> Collection:
    """The files, folders and globs to combine, with a download in place of each object."""
    paths: list[PathLike] = []
    urls = {}
    for name in map(without_file_scheme, names):
        if not is_url(name):
            paths.append(name)
            continue
        for remote in _objects(str(name)):
            paths.append(path := str(_download(remote)))
            urls[path] = remote.name
    return Collection(paths, urls)


def _objects(name: str) -> list[Remote]:
    remote = Remote(name)
    if remote.is_http:
        return [remote]
    if glob.has_magic(name):
        found = [Remote(url) for url in remote.matches() if f"{STORE_SUFFIX}/" not in url]
    elif (below := sorted(file for file in remote.files() if f"{STORE_SUFFIX}/" not in file)) == [""]:
        found = [remote]
    else:
        found = [remote / file for file in below if file.lower().endswith(SOURCE_SUFFIXES)]
    if not found:
        raise SourceError(f"{remote.name}: no JSON file is there.")
    return found


def _standard_input() -> Source:
    if sys.stdin.isatty():
        raise SourceError("-: standard input is a terminal. Pipe the JSON in, or name a file.")
    with ExitStack() as stack:
        path = stack.enter_context(scratch_in(make_cache(DOWNLOADS))) / "stdin.json"
        with open(path, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        source = Download(path, "", "standard input", files.checksum(path))
        weakref.finalize(source, stack.pop_all().close)
    return source


def _download(remote: Remote) -> Path:
    """The object as it is now. Of all processes that ask at once, one downloads it."""
    folder = cache_entry(DOWNLOADS, remote.file_name, remote.identity)
    path = folder / (re.sub(r"[^\w.-]", "_", remote.file_name, flags=re.ASCII)[-100:].lstrip(".") or "download")
    asked = time.time()
    try:
        version = remote.version()
    except SourceError as error:
        if path.exists():
            raise SourceError(f"{error} An earlier download, which may be out of date, is {path}") from None
        raise
    if not _is_fresh(path, version, asked):
        make_cache(DOWNLOADS)
        folder.mkdir(exist_ok=True)
        PRIVATE.limit(folder)  # nothing tells who else may read the object
        with exclusive(folder / ".lock", f"download {remote.name}"):
            if not _is_fresh(path, version, asked):
                _fetch(remote, path)
    with suppress(OSError):
        os.utime(folder)  # its last use
    return path


@contextmanager
def discarding_if_unverified(source: Source) -> Iterator[None]:
    """Around a conversion. If a download was cut short, each later attempt would fail on the same bytes."""
    try:
        yield
    except SourceError as error:
        if sum(map(_discard_if_unverified, source.files())):
            raise SourceError(f"{error} The download may have been cut short, so it was removed. Try again.") from None
        raise


def _discard_if_unverified(file: str) -> bool:
    """Remove a file if it is a download whose size the server did not give. Nothing shows that it came whole."""
    note = Path(file).with_name(ORIGIN_NOTE)
    with suppress(OSError, ValueError):
        is_download = note.parent.parent == user_cache() / DOWNLOADS
        if is_download and Version(*json.loads(note.read_bytes())["version"]).size is None:
            note.unlink()
            os.unlink(file)
            return True
    return False


def _is_fresh(path: Path, version: Version, asked: float) -> bool:
    try:
        note = json.loads((path.parent / ORIGIN_NOTE).read_bytes())
        is_same = Version(*note["version"]) == version and path.stat().st_size == note["size"]
    except (OSError, ValueError):
        return False
    # Without marks, only a download that ended while this process waited for it is known to be current.
    return is_same and (bool(version.marks) or note["time"] > asked)


def _fetch(remote: Remote, path: Path) -> None:
    before = remote.version()
    with scratch_in(path.parent) as scratch:
        partial = scratch / path.name
        with progress(f"Downloading {remote.file_name}", before.size) as advance:
            remote.get(partial, advance)
        size, after = partial.stat().st_size, remote.version()
        if before.size not in (None, size) or (before.marks and after != before):
            raise SourceError(f"{remote.name}: it changed or was cut short while it was downloaded. Try again.")
        (path.parent / ORIGIN_NOTE).unlink(missing_ok=True)  # it must never describe another file
        files.sync(partial)
        files.install(partial, path)
    with replacing(path.parent / ORIGIN_NOTE, PRIVATE) as file:
        note = {"source": remote.name, "version": before, "size": size, "time": time.time()}
        file.write(json.dumps(note).encode())
