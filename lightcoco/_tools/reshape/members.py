"""Joining what several datasets have beside their two tables."""

from __future__ import annotations

import json
from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._convert.sources.members import JoinedMembers
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.document import Members
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reshape.output import encoded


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
    known = set(ids)

    def adopted(block: Block) -> np.ndarray:
        marks = traits.UNLISTED_CATEGORY(block)
        marks[marks] = [value in known for value in block.values("category_id", marks.nonzero()[0])]
        return marks

    if ids and (tally := store.tally_of(traits.UNLISTED_CATEGORY, adopted)):
        raise LightCocoError(
            f"{store.path}: {tally} is not in this file's categories, and would become "
            "a class of another input. Add the category, or remove the annotations."
        )


def join_members(stores: Sequence[Store]) -> tuple[Members, list[dict[str, Any]]]:
    """Each top-level value's JSON, and each input's values that lost to an earlier input's."""
    texts: dict[str, Any] = {}
    differing = set()  # only these are parsed
    for store in stores:
        for key in store.member_keys:
            if texts.setdefault(key, store.member_text(key)) != store.member_text(key) and key not in TABLES:
                differing.add(key)
    joined = JoinedMembers()
    displaced = [joined.add({key: s.member(key) for key in s.member_keys if key in differing}) for s in stores]
    return {**texts, **{key: encoded(value) for key, value in joined.values.items()}}, displaced
