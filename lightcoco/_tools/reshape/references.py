"""The fields that hold the ids of a top-level list, and making them follow ids that change."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Dict, Iterator, Mapping

from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store
from lightcoco._tools.reshape.categories import is_panoptic, labelled
from lightcoco._tools.reshape.rewrite import Rewrite, block_slice, each_parsed

# By the key of a top-level list, a dict or a `Renumbering` from old ids to new ones, or to REMOVED.
NewIds = Dict[str, Any]
REMOVED = object()

_LINKS = ("prev_image_id", "next_image_id", "first_frame_image_id")  # between a video's frames
# For each top-level list, the fields that hold its ids. Lists are joined in this order, so a list must come after
# those that its own entries refer to.
FIELDS = {
    "images": ("image_id", "image_ids", *_LINKS),
    "annotations": ("annotation_id", "annotation_ids"),
    "categories": (
        "category_id",
        "category_ids",
        "pos_category_ids",
        "neg_category_ids",
        "not_exhaustive_category_ids",
    ),
    "licenses": ("license",),
    "videos": ("video_id",),
    "tracks": ("track_id",),  # TAO
    "attributes": ("attribute_ids",),  # Fashionpedia
    "scene_categories": ("background_ids",),  # TACO
}


def follow_in_tables(rewrite: Rewrite, new_ids: NewIds) -> None:
    # In the tables, a `Renumbering` replaces the ids of images and annotations itself, from the index.
    store, by_field = rewrite.store, _by_field(new_ids, {**FIELDS, "images": _LINKS, "annotations": ()})
    for table in TABLES:
        used = {field: ids for field, ids in by_field.items() if field in store.table(table).fields}
        if table == "annotations" and is_panoptic(store) and by_field.keys() - _LINKS:
            rewrite.change_each(table, partial(_follow, by_field))
        elif table == "annotations" and list(used) == ["category_id"]:  # the index tells which to parse
            marks = labelled(store, used["category_id"]) | store.marks(traits.WITHOUT_CATEGORY)
            rewrite.change_each(table, partial(_follow, used), marks)
        elif used:
            rewrite.change_each(table, partial(_follow, used))


def mentions(store: Store, key: str, new_ids: NewIds) -> bool:
    """Whether a top-level value may refer to an id that changes. It saves parsing a large one."""
    fields = "|".join(_by_field(new_ids))
    return bool(fields and re.search(f'"(?:{fields})"'.encode(), store.member_text(key)))


def followed_member(store: Store, key: str, new_ids: NewIds) -> Any:
    """A top-level value with the new ids. A list loses the entries that belong to something removed."""
    value, by_field = store.member(key), _by_field(new_ids)
    return [entry for entry in value if _follow(by_field, entry)] if isinstance(value, list) else value


def referrers(rewrite: Rewrite, field: str) -> Iterator[tuple[str, Record]]:
    """The records that may have this field, each with the key of its list."""
    store = rewrite.store
    for table in TABLES:
        for block in store.scan() if field in store.table(table).fields else ():
            rows = block_slice(block, table, rewrite.keep[table]).nonzero()[0]
            yield from ((store.key_of(table), record) for record in each_parsed(block, table, rows))
    for key in store.member_keys:
        if re.search(f'"{field}"'.encode(), store.member_text(key)) and isinstance(entries := store.member(key), list):
            yield from ((key, entry) for entry in entries if isinstance(entry, dict))


def _by_field(new_ids: NewIds, fields: Mapping[str, tuple[str, ...]] = FIELDS) -> dict[str, Any]:
    return {field: ids for key, ids in new_ids.items() if ids for field in fields[key]}


def _follow(by_field: dict[str, Any], record: Record) -> bool:
    """Changes the record in place. Returns False if it belongs to something removed."""
    if not isinstance(record, dict):
        return True
    stays = True
    for field, ids in by_field.items():
        old = record.get(field, {})
        if isinstance(old, list):
            new = [each if isinstance(each, (list, dict)) else ids.get(each, each) for each in old]
            if new != old:
                origins: dict[str, Any] = {}  # of two ids that became one, only the first stays
                record[field] = [
                    after
                    for before, after in zip(old, new)
                    if after is not REMOVED and origins.setdefault(repr(after), before) == before
                ]
        elif not isinstance(old, dict):
            if (new := ids.get(old, old)) is REMOVED:
                stays = False
            else:
                record[field] = new
    if isinstance(record.get("segments_info"), list):
        record["segments_info"] = [each for each in record["segments_info"] if _follow(by_field, each)]
    return stays
