"""How long a generation stays: while it is the current one, and while any process holds it."""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Callable, Iterable

from lightcoco._base import holds
from lightcoco._base.errors import StoreError
from lightcoco._base.paths import is_writable
from lightcoco._base.scratch import clear_abandoned, discard
from lightcoco._store.manifest import CONTENTS, GENERATION, read_manifest

_UNSEEN = ".unseen-readers"  # in a generation that was opened on a host whose locks others cannot see

_holds: weakref.WeakValueDictionary[tuple[Path, int], Hold] = weakref.WeakValueDictionary()
_until_exit: set[Hold] = set()


class Hold:
    """Marks a file as in use, until this object is dropped or the process and its workers have ended."""

    def __init__(self, path: Path) -> None:
        # At exit, a negative priority runs after multiprocessing has joined the workers.
        Finalize(self, _release, (holds.take(path), path), exitpriority=-100)

    def until_exit(self) -> None:
        _until_exit.add(self)


def hold(path: Path) -> Hold | None:
    """None if the file cannot be opened, which its reader will report. A generation is held by its `CONTENTS`."""
    with suppress(OSError):
        key = path, path.stat().st_ino
        return _holds.get(key) or _holds.setdefault(key, Hold(path))
    return None


def _release(release: Callable[[], object], path: Path) -> None:
    """The last reader of a previous generation removes it."""
    release()
    if path.name == CONTENTS and path.parent in previous_generations(path.parent.parent):
        clear_debris(path.parent.parent)


def note_if_unseen(generation: Path) -> None:
    """Hosts differ: an NFS server sees no lock of a client that has mounted it with `nolock`."""
    with suppress(OSError):
        if not holds.sees_all_hosts(generation) and is_writable(generation):
            (generation / _UNSEEN).touch(0o600)


def has_unseen_readers(generation: Path) -> bool:
    """Whether a process on another host may use the generation, without a hold that shows here."""
    return os.path.exists(generation / _UNSEEN) or not holds.sees_all_hosts(generation)


def generations(store: Path) -> list[Path]:
    with suppress(OSError):
        return [store / name for name in os.listdir(store) if GENERATION.fullmatch(name)]
    return []


def current_generation(store: Path) -> Path | None:
    with suppress(StoreError, OSError):
        return store / read_manifest(store).generation
    return None


def previous_generations(store: Path) -> list[Path]:
    found, current = generations(store), current_generation(store)
    return [folder for folder in found if current not in (None, folder)]


def clear_debris(store: Path, is_vouched_for: bool = False) -> None:
    """Remove what dead converters left, and the previous generations that no process holds.

    Holds do not show other hosts' jobs on some file systems, nor who reads the generation that an earlier release kept
    as `previous`. Such generations stay, unless the user vouches that nobody reads them.
    """
    with suppress(OSError, StoreError):
        if not is_writable(store) or clear_abandoned(store):
            return
        for folder in previous_generations(store):
            held_by = list(folder.glob(CONTENTS))  # without it, the generation was never published
            can_tell = not has_unseen_readers(folder) and folder.name != read_manifest(store).previous
            if is_vouched_for or can_tell or not held_by:
                with holds.if_unused(held_by, without_locks=is_vouched_for) as is_unused:
                    # A converter may have begun meanwhile to publish this generation again.
                    if is_unused and not clear_abandoned(store) and folder in previous_generations(store):
                        discard(folder)


def held_files(store: Path) -> Iterable[Path]:
    return store.glob(f"g-*/{CONTENTS}")


def remove_if_unused(folder: Path, held_by: Iterable[Path], without_locks: bool) -> bool:
    """Remove a folder of the cache directory, unless it is being written, is another user's, or has a held file."""
    with holds.if_unused(held_by, without_locks) as is_unused, suppress(FileNotFoundError, PermissionError):
        if is_unused and not clear_abandoned(folder):
            discard(folder)
            return True
    return False
