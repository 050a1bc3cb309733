"""Categories: finding them by name, the annotations that have them, and making one of two."""

from __future__ import annotations

from collections import defaultdict
from itertools import zip_longest
from typing import Any, Callable, Collection, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import identity
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import choice
from lightcoco._tools.reshape.rewrite import Rewrite, each_parsed, marked_records
from lightcoco._tools.shapes import refuse_items

_DEFINING = ("keypoints", "isthing")  # an annotation means something else if these differ
_BLANK: tuple[Any, ...] = (None, [], "")


def find(store: Store, values: Iterable[Any]) -> list[list[Any]]:
    """For each name or id, the ids of the categories that it stands for."""
    refuse_items(store, "find a category")
    known, by_name, result = store.categories_by_id, defaultdict(list), []
    for key, category in known.items():
        if isinstance(category.get("name"), str):
            by_name[category["name"]].append(key)
    for value in choice.as_iterable(values):
        spellings = [spelling for spelling in choice.spellings(value) if identity(spelling)]
        named = by_name.get(value) if isinstance(value, str) else None
        found = named or [key for key in spellings if key in known or not known]
        # A results file has no list. Any number may be an id there, but text that no result has is a name.
        if (
            not known
            and all(isinstance(key, str) for key in found)
            and not containing_categories(store, set(found)).any()
        ):
            raise LightCocoError(f"{store.path}: it lists no categories, so {shown(value)} names none. Give an id.")
        if not found:
            raise LightCocoError(
                f"{store.path}: no category has the name or id {shown(value)}. `lightcoco info` lists them."
            )
        result.append(found)
    return result


def ids_of(store: Store, values: Iterable[Any]) -> set[Any]:
    return {key for keys in find(store, values) for key in keys}


def is_panoptic(store: Store) -> bool:
    return "segments_info" in store.annotations.fields


def objects_of(annotation: Record) -> list[Record]:
    """What has a category and a box: a panoptic annotation's segments, or else the annotation itself."""
    segments = annotation.get("segments_info")
    return [each for each in segments if isinstance(each, dict)] if isinstance(segments, list) else [annotation]


def category_of(record: Any) -> Any:
    """Its `category_id`; or, if it has none that could be an id, a value that is no id."""
    value = record.get("category_id", ...) if isinstance(record, dict) else ...
    return ... if isinstance(value, (list, dict)) else value


def labelled(store: Store, ids: Collection[Any]) -> np.ndarray:
    """Which annotations have one of these as their own `category_id`."""
    keys = np.array([pair[0] for pair in map(identity, ids) if pair], np.int64)
    return store.marks(lambda block: np.isin(block.category_keys(), keys) & ~traits.WITHOUT_CATEGORY(block))


def containing_categories(store: Store, ids: set[Any]) -> np.ndarray:
    """Which annotations have one of the categories, or a segment that does."""
    return _with_segment(store, ids.__contains__) if is_panoptic(store) else labelled(store, ids)


def unlisted(store: Store, test: Callable[[Any], bool]) -> np.ndarray:
    """Which annotations have a category that the dataset's own list lacks, and whose id passes the test."""

    def passes(block: Block) -> np.ndarray:
        marks = traits.UNLISTED_CATEGORY(block)
        marks[marks] = list(map(test, block.values("category_id", marks.nonzero()[0])))
        return marks

    if is_panoptic(store):
        return _with_segment(store, lambda key: key is not ... and key not in store.categories_by_id and test(key))
    return store.marks(passes)


def _with_segment(store: Store, test: Callable[[Any], bool]) -> np.ndarray:
    def has_one(annotation: Record) -> bool:
        return any(test(category_of(segment)) for segment in objects_of(annotation))

    return store.marks(lambda block: np.fromiter(map(has_one, each_parsed(block, "annotations")), bool))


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
