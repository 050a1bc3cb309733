"""Taking categories out of a dataset, renaming them and joining them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Mapping

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._store.block import Record
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reshape import categories, references
from lightcoco._tools.reshape.rewrite import Rewrite


def relabel(rewrite: Rewrite, wanted: set[Any] | None, excluded: set[Any], rename: Mapping[Any, str]) -> None:
    """Keep the categories with the `wanted` ids, or all, less the `excluded`. No image is dropped."""
    store = rewrite.store
    removed = excluded | (set() if wanted is None else store.categories_by_id.keys() - wanted)
    listed = rewrite.members.get("categories", store.categories)
    usable = {index: dict(listed[index]) for index in usable_categories(listed)}
    kept = {each["id"]: each for each in usable.values() if each["id"] not in removed}
    joins = _rename(store, kept, rename)
    for each in usable.values():  # entries that repeat an id are renamed along with the last
        if "name" in each and each["name"] == store.categories_by_id[each["id"]].get("name"):
            each["name"] = kept.get(each["id"], each).get("name", each["name"])
    categories.refuse_other_keypoints(rewrite, kept, joins)
    changes = {**dict.fromkeys(removed, references.REMOVED), **joins}
    if usable:
        rewrite.members["categories"] = [
            usable.get(index, each)
            for index, each in enumerate(listed)
            if (each["id"] not in changes if index in usable else wanted is None)
        ]
    rewrite.keep["annotations"] &= ~categories.labelled(store, removed)
    if categories.is_panoptic(store):

        def keep_segments(annotation: Record) -> None:
            if isinstance(segments := annotation.get("segments_info"), list):
                segments[:] = [each for each in segments if _is_kept(categories.category_of(each), wanted, excluded)]

        rewrite.change_each("annotations", keep_segments)
    if joins and "neg_category_ids" in store.images.fields:
        _keep_negatives_true(rewrite, joins)
    references.follow(rewrite, {"categories": changes})


def _is_kept(key: Any, wanted: set[Any] | None, excluded: set[Any]) -> bool:
    return key not in excluded and (wanted is None or key in wanted)


def _rename(store: Store, kept: dict[Any, Record], rename: Mapping[Any, str]) -> dict[Any, Any]:
    """Renames all at once, so that two names can be swapped. Returns the id that each joined class takes."""
    names: dict[Any, str] = {}
    for (old, name), (key, *others) in zip(rename.items(), categories.find(store, list(rename))):
        if others:
            raise LightCocoError(
                f"{store.path}: the categories {shown([key, *others])} are all {shown(old)}. Give an id."
            )
        if key not in kept:
            raise LightCocoError(
                f"{store.path}: cannot rename {shown(old)}: it is not among the categories that are kept."
            )
        if not isinstance(name, str) or not name or names.setdefault(key, name) != name:
            raise LightCocoError(f"cannot rename {shown(old)} to {shown(name)}. Give each category one name, as text.")
    by_name, joins = defaultdict(list), {}
    for key, category in kept.items():
        if key not in names and isinstance(category.get("name"), str):
            by_name[category["name"]].append(category)
    for key, name in names.items():
        category, namesakes = kept[key], by_name[name]
        refusal = f"{store.path}: cannot join {shown(name)} and {shown(category.get('name', key))}"
        if len(namesakes) > 1:
            raise LightCocoError(f"{refusal}: several categories are {shown(name)}. Rename all but one, by id.")
        category["name"] = name
        if namesakes:
            categories.unite(namesakes[0], category, refusal)
            joins[key] = namesakes[0]["id"]
        else:
            namesakes.append(category)
    return joins


def _keep_negatives_true(rewrite: Rewrite, joins: dict[Any, Any]) -> None:
    """LVIS lists the classes that an image is known to lack. It lacks a joined class only if it lacks every part."""
    parts: dict[Any, list[Any]] = {}
    for old, new in joins.items():
        parts[old] = parts.setdefault(new, [new])
        parts[old].append(old)

    def prune(image: Record) -> None:
        if isinstance(absent := image.get("neg_category_ids"), list):
            absent[:] = [
                key
                for key in absent
                if isinstance(key, (list, dict)) or all(part in absent for part in parts.get(key, ()))
            ]

    rewrite.change_each("images", prune)
