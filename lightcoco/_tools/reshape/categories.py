"""Taking categories out of a dataset, renaming them and joining them."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import zip_longest
from typing import Any, Mapping

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._store.block import Record
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.choice import find_categories, labelled
from lightcoco._tools.reading import is_panoptic, marked_records
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.rewrite import Rewrite
from lightcoco._tools.values import category_of

_DEFINING = ("keypoints", "isthing")  # an annotation means something else if these differ
_BLANK: tuple[Any, ...] = (None, [], "")


def relabel(rewrite: Rewrite, wanted: set[Any] | None, excluded: set[Any], rename: Mapping[Any, str]) -> None:
    """Keep the categories with the `wanted` ids, or all, less the `excluded`. No image is dropped."""
    store = rewrite.store
    removed = excluded | (set() if wanted is None else store.categories_by_id.keys() - wanted)
    listed = rewrite.members.get("categories", store.categories)
    usable = {index: dict(each) for index, each in usable_categories(listed).items()}
    kept = {each["id"]: each for each in usable.values() if each["id"] not in removed}
    joins = _rename(store, kept, rename)
    for each in usable.values():  # entries that repeat an id are renamed along with the last
        if "name" in each and each["name"] == store.categories_by_id[each["id"]].get("name"):
            each["name"] = kept.get(each["id"], each).get("name", each["name"])
    refuse_other_keypoints(rewrite, kept, joins)
    changes = {**dict.fromkeys(removed, references.REMOVED), **joins}
    if usable:
        rewrite.members["categories"] = [
            usable.get(index, each)
            for index, each in enumerate(listed)
            if (each["id"] not in changes if index in usable else wanted is None)
        ]
    rewrite.keep["annotations"] &= ~labelled(store, removed)
    if is_panoptic(store):
        rewrite.change_each("annotations", partial(_keep_segments, wanted, excluded))
    if joins and "neg_category_ids" in store.images.fields:
        _keep_negatives_true(rewrite, joins)
    references.follow(rewrite, {"categories": changes})


def _keep_segments(wanted: set[Any] | None, excluded: set[Any], annotation: Record) -> None:
    if isinstance(segments := annotation.get("segments_info"), list):
        keys = zip(segments, map(category_of, segments))
        segments[:] = [each for each, key in keys if key not in excluded and (wanted is None or key in wanted)]


def _rename(store: Store, kept: dict[Any, Record], rename: Mapping[Any, str]) -> dict[Any, Any]:
    """Renames all at once, so that two names can be swapped. Returns the id that each joined class takes."""
    names: dict[Any, str] = {}
    for (old, name), (key, *others) in zip(rename.items(), find_categories(store, list(rename))):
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
            unite(namesakes[0], category, refusal)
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


def unite(kept: Record, other: Record, refusal: str) -> bool:
    """Give `kept` the values that only `other` has. Returns whether any other value of `other` is lost."""
    loses = False
    for key, value in other.items():
        if key not in kept or (key != "id" and kept[key] in _BLANK and value not in _BLANK):
            kept[key] = value
        elif key not in ("id", "name") and value not in _BLANK and value != kept[key]:
            if key in _DEFINING:
                raise LightCocoError(
                    f"{refusal}: {_difference(key, kept[key], value)}, so the annotations of one would be mislabelled. "
                    "Make the two agree, or give them different names with `lightcoco subset --rename`."
                )
            loses = True
    return loses


def refuse_other_keypoints(rewrite: Rewrite, joined: Mapping[Any, Record], new_ids: Mapping[Any, Any]) -> None:
    """A class that gains `keypoints` from the one that it joins must not have annotations with another number."""
    store, gained = rewrite.store, {}
    for key, category in store.categories_by_id.items() if "keypoints" in store.annotations.fields else ():
        names = joined.get(new_ids.get(key, key), {}).get("keypoints")
        if names and isinstance(names, list) and not category.get("keypoints"):
            gained[key] = len(names)
    if not gained:
        return
    for annotation in marked_records(store, "annotations", labelled(store, gained) & rewrite.keep["annotations"]):
        points, key = annotation.get("keypoints"), annotation["category_id"]
        if points and isinstance(points, list) and len(points) != 3 * gained[key]:
            raise LightCocoError(
                f"{store.path}: cannot join {shown(store.categories_by_id[key].get('name'))} to a class with "
                f"{gained[key]} keypoints: the annotation with id {shown(annotation.get('id'))} has "
                f"{len(points) / 3:g}. Give the two classes different names."
            )


def _difference(key: str, first: Any, second: Any) -> str:
    if isinstance(first, list) and isinstance(second, list):
        for index, pair in enumerate(zip_longest(first, second)):
            if pair[0] != pair[1]:
                return _difference(f"{key}[{index}]", *pair)
    return f"{key} is {shown(first)} in the first and {shown(second)} in the second"
