"""The files that pycocotools cannot index, refused with the record and the fix."""

from __future__ import annotations

from typing import Any

from lightcoco._base.errors import RecordError, shown
from lightcoco._store import traits
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, usable_categories
from lightcoco._store.traits import Trait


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
