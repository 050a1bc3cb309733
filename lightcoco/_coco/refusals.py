"""The files that pycocotools cannot index, refused with the record and the fix."""

from __future__ import annotations

from typing import Any

from lightcoco._base.errors import RecordError, shown
from lightcoco._store import flags
from lightcoco._store.findings import examples
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, usable_categories


def require_object(store: Store) -> None:
    if store.contents.top_level != "object":
        raise RecordError(
            f"{store.path}: the file is a list, as results are. Open the ground truth, and pass this to its loadRes."
        )


def require_ids(store: Store, dataset: dict[str, Any]) -> None:
    for table in TABLES:
        if getattr(store.contents, table) is None and dataset.get(table, {}) != {}:
            raise RecordError(f'{store.path}: "{table}" is {shown(dataset[table])}. Make it a list of objects.')
    categories = dataset.get("categories", {})
    if categories != {} and not isinstance(categories, list):
        raise RecordError(f'{store.path}: "categories" is {shown(categories)}. Make it a list of objects.')
    for place in sorted(set(range(len(categories))) - set(usable_categories(categories))):
        raise RecordError(f"{store.path}: categories[{place}] = {shown(categories[place])} has no id. Give it one.")
    _require(store, "annotations", "image_id", flags.NO_IMAGE_ID)
    _require(store, "annotations", "id", flags.NO_ID)
    _require(store, "images", "id", flags.NO_ID)
    if "categories" in dataset:
        _require(store, "annotations", "category_id", flags.NO_CATEGORY)


def _require(store: Store, table: str, field: str, lacking: int) -> None:
    if getattr(store, table).flags & lacking:
        columns = "records" if table == "images" else table
        count, firsts = examples(store, table, field, lambda block: getattr(block, columns)["flags"] & lacking)
        raise RecordError(
            f"{store.path}: {'; '.join(firsts)} ({count:,} in all). The COCO class needs a number or a string there. "
            'Add it, or read the file with LightCocoDataset(format="coco").'
        )
