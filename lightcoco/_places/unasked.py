"""Stores for code that did not ask for one. Nothing is written beside the source, and only so much is kept."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from lightcoco._base import files
from lightcoco._base.access import PRIVATE
from lightcoco._base.errors import LightCocoError, StoreError
from lightcoco._base.paths import STORE_SUFFIX, is_unasked, keeps_stores_in_cache, unasked_folder
from lightcoco._base.scratch import clear_abandoned
from lightcoco._convert.convert import explaining_failures
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.sources.file import Source
from lightcoco._places.locations import cached_store, default_store, open_if_current, origin_of
from lightcoco._places.lookup import convert_once
from lightcoco._store import lifetime
from lightcoco._store.reader import Store

_LIMIT = "LIGHTCOCO_UNASKED_GB"
_DEFAULT_GB = "10"
_LONGEST_JOB_SECONDS = 30 * 86400  # all that there is to go by where other hosts' holds cannot be seen


def unasked_store(source: Source) -> Store:
    """A current store whose files have all passed their checksums. One that is damaged is made again."""
    source.require()
    limit, own = _limit(), unasked_folder() / cached_store(Source(source.path.resolve())).name
    beside, find = [] if keeps_stores_in_cache() else [default_store(source)], partial(_if_usable, source)
    if store := next(filter(None, map(find, [*beside, cached_store(source), own])), None):
        return store
    with explaining_failures(source, own):
        store, _ = convert_once(source, own, find, ConvertOptions(warns=False), PRIVATE)
    with suppress(OSError):
        _evict(limit)
    return store


def _if_usable(source: Source, place: Path) -> Store | None:
    with suppress(StoreError, OSError):
        store = open_if_current(source, place, leaves_no_trace=not is_unasked(place))
        if store and not (source.is_misread(store) or store.manifest.source.combined):
            store.check()
            return store
    return None


def _limit() -> float:
    text = os.environ.get(_LIMIT) or _DEFAULT_GB
    try:
        return float(text) * 1e9
    except ValueError:
        raise LightCocoError(f"{_LIMIT} is {text!r}. Set it to a number of gigabytes, or unset it.") from None


def _evict(limit: float) -> None:
    """Remove stores that are not in use until the rest fits: those without a source, then the least recently used."""
    folder = unasked_folder()
    clear_abandoned(folder)
    sizes = {store: files.size_of(store) for store in folder.glob(f"*{STORE_SUFFIX}")}
    total = sum(sizes.values())
    for _, last_use, store in sorted((_has_source(store), store.stat().st_mtime, store) for store in sizes):
        size = sizes[store]
        if total > limit and size:  # an empty one is about to be written
            is_unseen = any(map(lifetime.has_unseen_readers, lifetime.generations(store)))
            is_old = time.time() - last_use > _LONGEST_JOB_SECONDS
            if (is_old or not is_unseen) and lifetime.remove_if_unused(store, lifetime.held_files(store), is_old):
                total -= size


def _has_source(store: Path) -> bool:
    origin = origin_of(store)
    return origin is not None and os.path.exists(origin.path)
