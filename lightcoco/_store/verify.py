"""Checking every byte of a store against its checksums."""

from __future__ import annotations

from pathlib import Path

from lightcoco._base import files
from lightcoco._base.errors import StoreError
from lightcoco._store.cache import damaged_arrays, forget_checks
from lightcoco._store.manifest import CONTENTS, damaged, read_contents, read_manifest


def verify_store(store: Path) -> int:
    """Return the number of files checked, or raise an error that names each damaged one."""
    manifest = read_manifest(store)
    folder = store / manifest.generation
    expected = {CONTENTS: manifest.contents_checksum}
    expected.update((file.name, file.checksum) for file in read_contents(folder).files())
    faults = [
        f"{folder / name} {'does not match its checksum' if (folder / name).exists() else 'is missing'}"
        for name, checksum in expected.items()
        if not (folder / name).exists() or files.checksum(folder / name) != checksum
    ]
    arrays = ", ".join(map(str, damaged_arrays(folder)))
    if faults or arrays:
        forget_checks(folder)  # a failing disk changes a file that has passed, and leaves its times as they are
    if faults:
        raise damaged(store, "; ".join(faults))
    if arrays:
        raise StoreError(f"{store}: damaged cache: {arrays}. It is computed again when it is next needed.")
    return len(expected)
