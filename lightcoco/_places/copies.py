"""Moving whole stores: from a URL or a slow share to the cache directory, and from there to a URL.

The manifest always goes last, so a transfer that is cut short leaves the old store or none.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator, Union

from msgspec.structs import replace

from lightcoco._base.access import PRIVATE, PUBLIC, Access
from lightcoco._base.errors import StoreError
from lightcoco._base.outputs import Outputs, replacing
from lightcoco._base.paths import ORIGIN_NOTE, STORE_SUFFIX, STORES, cache_entry
from lightcoco._base.progress import Advance, progress, unreported
from lightcoco._base.scratch import scratch_in
from lightcoco._base.urls import is_url, refuse_unsafe, without_file_scheme, without_secrets
from lightcoco._places.remote import Remote
from lightcoco._store import publish
from lightcoco._store.cache import verify_store
from lightcoco._store.manifest import CONTENTS, GENERATION, MANIFEST, Manifest, encode, read_contents, read_manifest
from lightcoco._store.reader import Store

Place = Union[Path, Remote]


def remote_store(name: Any) -> Remote | None:
    """The store that `name` is the URL of, if it is one."""
    if not is_url(without_file_scheme(name)):
        return None
    refuse_unsafe(name, StoreError)
    return Remote(str(name), StoreError) if without_secrets(name).endswith((STORE_SUFFIX, "/")) else None


def copy_of(place: Place) -> Path:
    """Where this node keeps its copy of a store."""
    name, identity = (place.file_name, place.identity) if isinstance(place, Remote) else (place.name, str(place))
    return cache_entry(STORES, Path(name).stem, identity, STORE_SUFFIX)


def local_copy(place: Place, target: Path | None = None, force: bool = False) -> Path:
    """This node's verified copy of a store as it is now. Of all processes that ask at once, one copies."""
    target = target or copy_of(place)
    manifest = _manifest_at(place)
    if force or not _is_copy_of(target, manifest):
        way = PRIVATE if isinstance(place, Remote) else Access.of_way_to([place / MANIFEST])
        try:
            with publish.claim(target, f"copy {place}", way):
                if force or not _is_copy_of(target, manifest):
                    _copy(place, manifest, target)
        except StoreError:
            if _manifest_at(place) == manifest:
                raise
            return local_copy(place, target, force)  # it was replaced while it was copied
    return target


def upload_store(store: Store, remote: Remote, force: bool = False) -> bool:
    """Returns whether there was anything to do. The generation that is replaced goes: jobs read their own copies."""
    old, there = check_destination(remote), set(remote.files())
    manifest, folder = read_manifest(store.path), store.folder
    if manifest.generation != folder.name:
        raise StoreError(f"{remote.name}: another process replaced this node's copy before the upload. Try again.")
    names = [*(file.name for file in store.contents.files()), CONTENTS]
    is_same = old is not None and old.generation == manifest.generation
    if is_same and not force and there >= {f"{folder.name}/{name}" for name in names}:
        return False
    verify_store(store.path)
    with progress(f"Uploading {remote.file_name}", sum((folder / name).stat().st_size for name in names)) as advance:
        for name in names:
            (remote / folder.name / name).put(folder / name, advance)
    with tempfile.NamedTemporaryFile() as file:
        file.write(encode(replace(manifest, previous=None)))
        file.flush()
        (remote / MANIFEST).put(Path(file.name), unreported)
    # Only what the old manifest named: any other generation may be another process's upload.
    for outdated in (old.generation, old.previous or "") if old else ():
        if outdated != folder.name and GENERATION.fullmatch(outdated) and any(f.startswith(outdated) for f in there):
            (remote / outdated).remove()
    return True


def check_destination(remote: Remote) -> Manifest | None:
    """Refuse a URL that holds anything but a store or an unfinished upload. Returns the store's manifest."""
    remote.require_writable()
    names = {file.partition("/")[0] for file in remote.files()}
    if MANIFEST in names and any(map(GENERATION.fullmatch, names)):
        return _manifest_at(remote)
    if not all(map(GENERATION.fullmatch, names)):
        raise StoreError(f"{remote.name}: this exists and is not a store, so it is left alone. Choose another output.")
    return None


def note_origin(copy: Path, place: Place) -> None:
    """For `lightcoco cache`, which would otherwise name a file on whichever machine made the store."""
    with replacing(copy / ORIGIN_NOTE, Access.of([copy])) as file:
        file.write(json.dumps({"source": str(place)}).encode())


def origin_name(entry: Path) -> str | None:
    """What an entry of the cache directory is a copy of, or else was converted from."""
    with suppress(OSError, ValueError):
        return json.loads((entry / ORIGIN_NOTE).read_bytes())["source"]
    with suppress(StoreError, OSError):
        return read_manifest(entry).source.path
    return None


def _is_copy_of(target: Path, manifest: Manifest) -> bool:
    with suppress(StoreError):
        return Store.open(target).folder.name == manifest.generation
    return False


def _manifest_at(place: Place) -> Manifest:
    if isinstance(place, Path):
        return read_manifest(place)
    with tempfile.TemporaryDirectory() as folder, _standing_for(place, Path(folder)):
        (place / MANIFEST).get(Path(folder, MANIFEST), unreported)
        return read_manifest(Path(folder))


def _copy(place: Place, manifest: Manifest, target: Path) -> None:
    with scratch_in(target) as scratch, _standing_for(place, scratch):
        (staged := scratch / manifest.generation).mkdir()
        (scratch / MANIFEST).write_bytes(encode(manifest))
        _get(place / staged.name / CONTENTS, staged / CONTENTS, unreported)
        contents = read_contents(staged)
        with progress(f"Copying {place}", sum(file.size for file in contents.files())) as advance:
            for file in contents.files():
                _get(place / staged.name / file.name, staged / file.name, advance)
        verify_store(scratch)
        access = PUBLIC if isinstance(place, Remote) else Access.of([place, place / staged.name])
        with Outputs(access) as outputs:
            publish.install(staged, contents, manifest, target, outputs)
    note_origin(target, place)


def _get(file: Place, target: Path, advance: Advance) -> None:
    if isinstance(file, Remote):
        file.get(target, advance)
        return
    try:
        shutil.copyfile(file, target)
    except OSError as error:
        advice = "Verify the store, and check LIGHTCOCO_CACHE."
        raise StoreError(f"{file}: cannot copy it: {error.strerror}. {advice}") from None
    advance(target.stat().st_size)


@contextmanager
def _standing_for(place: Place, folder: Path) -> Iterator[None]:
    """Errors about a temporary copy name the original."""
    try:
        yield
    except StoreError as error:
        raise StoreError(str(error).replace(str(folder), str(place))) from None
