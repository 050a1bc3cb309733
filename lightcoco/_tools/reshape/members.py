"""Joining what several datasets have beside their two tables."""

from __future__ import annotations

import json
from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._store import flags
from lightcoco._store.block import Block
from lightcoco._store.findings import examples
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reshape.output import encoded, member_texts, tables_of


def join_categories(stores: Sequence[Store]) -> tuple[list[Any], list[dict[Any, Any]]]:
    """The joined list, and each input's ids that change."""
    joined = list(stores[0].categories)
    changes: list[dict[Any, Any]] = [{}]
    numbers = [key for store in stores for key in store.categories_by_id if _is_whole(key)]
    unused = int(max(numbers, default=0)) + 1
    for store in stores[1:]:
        earlier = {joined[index]["id"]: joined[index] for index in usable_categories(joined)}
        by_name = {_name(category): key for key, category in earlier.items()}
        changes.append({})
        for old, category in store.categories_by_id.items():
            if old in earlier and _name(earlier[old]) == _name(category):
                continue
            if _name(category) in by_name:
                new = by_name[_name(category)]
            else:
                new = old
                while new in earlier or (new is not old and new in store.categories_by_id):
                    new, unused = f"{old}-{unused}" if isinstance(old, str) else unused, unused + 1
                joined.append({**category, "id": new})
            if new is not old and new != old:
                changes[-1][old] = new
    for store in stores:
        _refuse_adoption(store, [joined[index]["id"] for index in usable_categories(joined)])
    return joined, changes


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


def _name(category: dict[str, Any]) -> str:
    """A category without a name matches only one that has none either, and the same id."""
    return json.dumps([category["name"]] if "name" in category else [None, category["id"]], sort_keys=True)


def _refuse_adoption(store: Store, ids: list[Any]) -> None:
    """An id that an input's own list lacks would silently take on another input's class."""
    if not ids or not store.annotations.flags & flags.UNKNOWN_CATEGORY:
        return
    known = set(ids)

    def adopted(block: Block) -> np.ndarray:
        marks = block.annotations["flags"] & (flags.UNKNOWN_CATEGORY | flags.NO_CATEGORY) == flags.UNKNOWN_CATEGORY
        marks[marks] = [json.loads(text)["category_id"] in known for text in block.annotation_texts(marks.nonzero()[0])]
        return marks

    count, firsts = examples(store, "annotations", "category_id", adopted)
    if count:
        raise LightCocoError(
            f"{store.path}: {'; '.join(firsts)} ({count:,} in all) is not in this file's categories, and would become "
            "a class of another input. Add the category, or remove the annotations."
        )


def join_members(stores: Sequence[Store]) -> tuple[dict[str, bytes | memoryview], list[dict[str, Any]]]:
    """Each top-level value's JSON, and each input's values that lost to an earlier input's. Lists are joined."""
    joined: dict[str, bytes | memoryview] = {}
    displaced: list[dict[str, Any]] = []
    for store in stores:
        displaced.append({})
        for key, text in member_texts(store).items():
            if joined.setdefault(key, text) == text or key in tables_of(store):
                continue
            earlier, value = json.loads(bytes(joined[key])), store.member(key)
            if isinstance(earlier, list) and isinstance(value, list):
                seen = set(map(_canonical, earlier))
                joined[key] = encoded(earlier + [item for item in value if _canonical(item) not in seen])
            elif _canonical(earlier) != _canonical(value):
                displaced[-1][key] = value
    return joined, displaced


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
