"""Keeping outputs away from what they are made of."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Callable

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import PathLike
from lightcoco._convert import lookup
from lightcoco._convert.sources.file import Source
from lightcoco._store.manifest import read_manifest
from lightcoco._store.reader import Store


def refuse_overwrite(
    output: Path, name: PathLike, store: Store, is_restorable: Callable[[Source], bool] | None = None
) -> None:
    """`store` was opened as `name`. Neither may be replaced, and nor may the files that the store was made from.

    `export` gives `is_restorable`, which tells whether the store holds all that is in such a file.
    """
    target, named = Path(os.path.realpath(output)), Source(name)

    def overlaps(path: PathLike) -> bool:
        protected = Path(os.path.realpath(path))
        return protected == target or protected in target.parents or target in protected.parents

    refusal = f"{output}: this would change the input {name}. Choose another output."
    if any(map(overlaps, (named.path, named.default_store(), store.path))):
        raise LightCocoError(refusal)
    source = lookup.source_of(store.path) or Source(read_manifest(store.path).source.path)
    is_source = any(map(overlaps, source.files()))
    # A file of this name would be converted over the store the next time that it is opened.
    shares_store = output.suffix.lower() == ".json" and Source(output).default_store().resolve() == store.path.resolve()
    if is_restorable is None:
        if is_source:
            raise LightCocoError(refusal)
        if shares_store:
            raise LightCocoError(f"{output}: opening this would replace the input {store.path}. Choose another output.")
    elif (is_source or shares_store) and output.is_file() and not is_restorable(Source(output)):
        raise LightCocoError(
            f"{output}: this file holds what {store.path} does not, such as a later edit, and that would be lost. "
            "Choose another output, or remove the file first."
        )
