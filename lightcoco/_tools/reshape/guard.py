"""Keeping outputs away from what they are made of."""

from __future__ import annotations

import os
from pathlib import Path

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import PathLike
from lightcoco._convert.sources.file import Source
from lightcoco._store.manifest import read_manifest
from lightcoco._store.reader import Store


def checked_output(output: PathLike, suffixes: tuple[str, ...]) -> Path:
    """Refuse a name that cannot be written, before any work is done."""
    path = Path(output)
    if path.suffix.lower() not in suffixes:
        raise LightCocoError(f"{path}: the suffix chooses what is written. End the name in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise LightCocoError(f"{path}: the folder {path.parent} does not exist. Make it first.")
    if path.is_dir() and path.suffix.lower() != ".lightcoco":
        raise LightCocoError(f"{path}: this is a folder. Choose another output.")
    return path


def refuse_overwrite(output: Path, name: PathLike, store: Store) -> None:
    """`store` was opened as `name`. Neither may be replaced, and nor may the file that the store was made from."""
    target, named = output.resolve(), Source(name)
    origin = Source(read_manifest(store.path).source.path)
    for path in (named.path, named.default_store(), store.path, origin.path):
        protected = Path(os.path.realpath(path))
        if protected == target or protected in target.parents or target in protected.parents:
            raise LightCocoError(f"{output}: this would change the input {name}. Choose another output.")
    if output.suffix.lower() == ".json" and Source(output).default_store().resolve() == store.path.resolve():
        raise LightCocoError(f"{output}: opening this would replace the input {store.path}. Choose another output.")
