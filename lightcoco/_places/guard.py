"""Keeping outputs away from what they are made of."""

from __future__ import annotations

import os
from pathlib import Path

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import STANDARD_STREAM, PathLike
from lightcoco._base.urls import without_file_scheme, without_secrets
from lightcoco._convert.sources.file import MEMBER_SEPARATOR, Source
from lightcoco._places.locations import default_store, is_current, source_of
from lightcoco._places.uploads import destination
from lightcoco._store.document import is_export_of
from lightcoco._store.manifest import is_store
from lightcoco._store.reader import Store


def refuse_overwrite(output: Path, name: PathLike, store: Store, is_export: bool = False) -> None:
    """`store` was opened as `name`. Neither may be replaced, and nor may the files that the store was made from.

    An export may replace such a file if the store holds all that is in it.
    """
    if str(output) == STANDARD_STREAM:
        return
    refusal = f"{output}: this would change the input {without_secrets(name)}. Choose another output."
    if url := destination(output):
        origin = store.manifest.source
        for protected in map(without_secrets, (name, origin.path, *(origin.combined or ()))):
            if f"{url}/".startswith(protected.partition(MEMBER_SEPARATOR)[0].rstrip("/") + "/"):
                raise LightCocoError(refusal)
        return
    target, named = Path(os.path.realpath(output)), Source(without_file_scheme(name))
    original = named.path if is_store(named.path) else store.path  # `store` may be this node's copy

    def overlaps(path: PathLike) -> bool:
        protected = Path(os.path.realpath(path))
        return protected == target or protected in target.parents or target in protected.parents

    if any(map(overlaps, (named.path, default_store(named), store.path))):
        raise LightCocoError(refusal)
    source = source_of(original) or Source(store.manifest.source.path)
    is_source = any(map(overlaps, source.files()))
    # A file of this name would be converted over the store the next time that it is opened.
    shares_store = output.suffix.lower() == ".json" and default_store(Source(output)).resolve() == original.resolve()
    if not is_export:
        if is_source:
            raise LightCocoError(refusal)
        if shares_store:
            raise LightCocoError(f"{output}: opening this would replace the input {original}. Choose another output.")
    elif (is_source or shares_store) and output.is_file() and not _is_restorable(Source(output), store):
        raise LightCocoError(
            f"{output}: this file holds what {original} does not, such as a later edit or its compression, and that "
            "would be lost. Choose another output, or remove the file first."
        )


def _is_restorable(file: Source, store: Store) -> bool:
    is_unchanged = file.is_plain() and is_current(file, store)
    return is_unchanged or is_export_of(file.path, store)
