"""The files that a library would fail on, or read otherwise than a store has them."""

from __future__ import annotations

import codecs
import os
from typing import Any

import numpy as np

from lightcoco._base.errors import LightCocoError, RecordError, shown
from lightcoco._store import traits
from lightcoco._store.hazards import repeated_annotation_keys
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, usable_categories
from lightcoco._store.traits import Trait

FASTER = "faster_coco_eval.core.coco"
_PIECE = 1 << 20


def require_plain(file: str) -> None:
    """Raises unless `json.load(open(file))` sees the text that a conversion sees, which takes more encodings."""
    if not os.path.isfile(file):  # no library can read a store, and a pipe must be left unread for it
        raise LightCocoError("its file is missing, or is not a regular file")
    with open(file) as text:
        head: Any = text.buffer.read(_PIECE)
        if not head.lstrip(b" \t\r\n").startswith(b"{") or b"\0" in head[:4]:
            raise LightCocoError("it is not a JSON object in plain UTF-8")
        while head and codecs.lookup(text.encoding).name != "utf-8":
            if not head.isascii():
                raise LightCocoError(f"it is not ASCII, and the locale would have it read as {text.encoding}")
            head = text.buffer.read(_PIECE)


def rewrites_ids(library: str, store: Store) -> bool:
    """faster-coco-eval turns image ids into integers as it indexes."""
    return library == FASTER and any(map(store.tally_of, (traits.IMAGE_WITH_ODD_ID, traits.ODD_IMAGE_ID)))


def repeats_ids(store: Store) -> bool:
    """Whether two annotations have the same id."""
    counts = store.cache.array("repeated-ids", lambda: (np.array([len(k)]) for k in repeated_annotation_keys(store)))
    return bool(counts.any())


def require_object(store: Store) -> None:
    if store.is_items or store.key_of("images") == "videos":
        raise RecordError(
            f'{store.path}: this has no "images" list for COCO to index. Use LightCocoDataset(path, format="coco").'
        )
    if store.is_results:
        raise RecordError(
            f"{store.path}: the file is a list, as results are. Open the ground truth, and pass this to its loadRes."
        )


def require_ids(store: Store, dataset: dict[str, Any]) -> None:
    for table in TABLES:
        if table not in store.tables and dataset.get(table, {}) != {}:
            raise RecordError(f'{store.path}: "{table}" is {shown(dataset[table])}. Make it a list of objects.')
    categories = dataset.get("categories", {})
    if categories != {} and not isinstance(categories, list):
        raise RecordError(f'{store.path}: "categories" is {shown(categories)}. Make it a list of objects.')
    for place in sorted(set(range(len(categories))) - set(usable_categories(categories))):
        raise RecordError(
            f"{store.path}: categories[{place}] = {shown(categories[place])} has no id. "
            'Make it an object with a number or a string as its "id".'
        )
    _require(store, traits.WITHOUT_IMAGE_ID)
    _require(store, traits.IMAGE_WITHOUT_ID)
    _require(store, traits.WITHOUT_ID)
    if "categories" in dataset:
        _require(store, traits.WITHOUT_CATEGORY)


def _require(store: Store, lack: Trait) -> None:
    if not (tally := store.tally_of(lack)):
        return
    # That format serves an annotation only with its image.
    if "images" in store.tables and lack in (traits.WITHOUT_ID, traits.WITHOUT_CATEGORY):
        other_way = 'read the file with LightCocoDataset(format="coco")'
    else:
        other_way = "load the file with a function of your own, through lightcoco.share"
    raise RecordError(
        f"{store.path}: {tally}. The COCO class needs a number or a string there. Add it, or {other_way}."
    )
