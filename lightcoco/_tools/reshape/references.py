"""The fields that hold the ids of a top-level list, and making them follow ids that change."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Dict, Iterator

from lightcoco._convert.sources.members import FIELDS, LINKS, parts_of
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store
from lightcoco._tools.choice import labelled
from lightcoco._tools.reading import is_panoptic
from lightcoco._tools.reshape.rewrite import Rewrite

# By the key of a top-level list, a dict or a `Renumbering` from old ids to new ones, or to REMOVED.
NewIds = Dict[str, Any]
REMOVED = object()


def fields_of(key: str) -> tuple[str, ...]:
    """For a list that is not known, such as "cameras", the names that convention gives."""
    singular = re.sub("s$", "", re.sub("ies$", "y", key))
    return FIELDS.get(key) or (f"{singular}_id", f"{singular}_ids")


def follow(rewrite: Rewrite, new_ids: NewIds) -> None:
    """In the tables and in the other top-level lists."""
    follow_in_tables(rewrite, new_ids)
    follow_in_members(rewrite, new_ids)


def follow_in_members(rewrite: Rewrite, new_ids: NewIds) -> None:
    store = rewrite.store
    for key in store.member_keys:
        if key not in (*rewrite.table_keys, "categories") and mentions(store, key, new_ids):
            rewrite.members[key] = followed(rewrite.members.get(key, store.member(key)), new_ids)


def forget_dropped_images(rewrite: Rewrite) -> None:
    """Labels in other lists, such as TACO's `scene_annotations`, go where their image goes."""

    class Dropped:
        def get(self, key: Any, default: Any) -> Any:
            row = rewrite.store.image_row(key)
            return default if row is None or rewrite.keep["images"][row] else REMOVED

    if rewrite.count("images") < rewrite.store.images.count:
        follow_in_members(rewrite, {rewrite.store.key_of("images"): Dropped()})


def used_ids(rewrite: Rewrite, key: str) -> dict[Any, None]:
    """The ids of videos or tracks that the kept records have, in order. Null and negative ones mean "none"."""
    fields = FIELDS[key]
    tables = (table for table in TABLES if any(_may_have(rewrite.store, table, field) for field in fields))
    parts = (part for table in tables for record in rewrite.kept(table) for part in parts_of(record))
    return dict.fromkeys(filter(_is_an_id, (part.get(field) for part in parts for field in fields)))


def _is_an_id(value: Any) -> bool:
    return value != "" if isinstance(value, str) else isinstance(value, (int, float)) and value >= 0


def _may_have(store: Store, table: str, field: str) -> bool:
    return store.may_have_field(table, field) or (field == "track_id" and "attributes" in store.table(table).fields)


def follow_in_tables(rewrite: Rewrite, new_ids: NewIds) -> None:
    # In the tables, a `Renumbering` replaces the ids of images and annotations itself, from the index.
    own = {*FIELDS["images"], *FIELDS["annotations"]} - set(LINKS)
    store, by_field = rewrite.store, {field: ids for field, ids in _by_field(new_ids).items() if field not in own}
    for table in TABLES:
        used = {field: ids for field, ids in by_field.items() if _may_have(store, table, field)}
        if table == "annotations" and is_panoptic(store) and by_field.keys() - LINKS:
            rewrite.change_each(table, partial(_follow, by_field))
        elif table == "annotations" and list(used) == ["category_id"]:  # the index tells which to parse
            marks = labelled(store, used["category_id"]) | store.marks(traits.WITHOUT_CATEGORY)
            rewrite.change_each(table, partial(_follow, used), marks)
        elif used:
            rewrite.change_each(table, partial(_follow, used))


def mentions(store: Store, key: str, new_ids: NewIds) -> bool:
    """Whether a top-level value may refer to an id that changes. It saves parsing a large one."""
    fields = "|".join(map(re.escape, _by_field(new_ids)))
    return bool(fields and re.search(f'"(?:{fields})"'.encode(), store.member_text(key)))


def followed(value: Any, new_ids: NewIds) -> Any:
    """A top-level value with the new ids. A list loses the entries that belong to something removed."""
    return list(filter(partial(_follow, _by_field(new_ids)), value)) if isinstance(value, list) else value


def referrers(rewrite: Rewrite, field: str) -> Iterator[tuple[str, Record]]:
    """The records that may have this field, each with the key of its list."""
    store = rewrite.store
    for table in TABLES:
        if field in store.table(table).fields:
            yield from ((store.key_of(table), record) for record in rewrite.kept(table))
    for key in store.member_keys:
        if re.search(f'"{field}"'.encode(), store.member_text(key)) and isinstance(entries := store.member(key), list):
            yield from ((key, entry) for entry in entries if isinstance(entry, dict))


def _by_field(new_ids: NewIds) -> dict[str, Any]:
    return {field: ids for key, ids in new_ids.items() if ids for field in fields_of(key)}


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
            if (new := ids.get(old, old)) is not REMOVED:
                record[field] = new
            elif field not in LINKS:  # a video outlives its first frame
                stays = False
    if "track_id" in by_field:
        for attributes in parts_of(record)[1:]:
            _follow({"track_id": by_field["track_id"]}, attributes)
    if isinstance(record.get("segments_info"), list):
        record["segments_info"] = [each for each in record["segments_info"] if _follow(by_field, each)]
    return stays
