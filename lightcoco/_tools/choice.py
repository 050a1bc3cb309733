"""Choosing images and categories: by id, by name or by chance."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Callable, Collection, Iterable

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.hazards import respelled_orphans
from lightcoco._store.ids import identity, keys_of_ids
from lightcoco._store.reader import Selector, Store
from lightcoco._tools.reading import each_parsed, is_panoptic, refuse_items
from lightcoco._tools.values import category_of, objects_of


def candidates(store: Store) -> Selector:
    """The records to choose from: the last image with each id. Results have no images, so there each `image_id`."""
    return Block.is_live if store.images.count else lambda block: ~block.is_image()


def leaders_of(store: Store) -> np.ndarray:
    """For each record, the one that it goes with: the last image with its id, be that in quotes or not."""
    leaders = store.marks(lambda block: block.records.start + block.holders())
    for block in store.scan() if store.images.count else ():
        for row, image_id in respelled_orphans(block):
            if (leader := store.image_row(image_id)) is not None:
                leaders[block.records.start + row] = leader
    return leaders


def shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    if not 0 <= seed < 2**32:
        raise LightCocoError(f"a seed is from 0 to {2**32 - 1}, not {seed}.")
    # Unlike Generator's, RandomState's stream is the same in every version of numpy.
    return rows[np.random.RandomState(seed).permutation(len(rows))]


def sampled(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    if count < 1:
        raise LightCocoError(f"a sample has at least 1 image, not {count}.")
    return np.sort(shuffled(rows, seed)[:count])


def as_iterable(values: Any) -> Iterable[Any]:
    """A lone string or number is one value."""
    return [values] if isinstance(values, (str, int, float, np.generic)) else values


def _spellings(value: Any) -> list[Any]:
    """A string of digits may stand for a number, since a command line cannot tell them apart."""
    return [value, int(value)] if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,100}", value) else [value]


def rows_of(store: Store, image_ids: Any) -> np.ndarray:
    """The record of each id, in the order given."""
    refuse_items(store, "find an id")
    rows = []
    for image_id in as_iterable(image_ids):
        found = [place for place in map(store.find, _spellings(image_id)) if place]
        if not found:
            raise LightCocoError(f"{store.path}: no image has the id {shown(image_id)}. Check the id.")
        block, row = max(found, key=lambda place: Block.has_image(*place))
        rows.append(block.records.start + row)
    return np.array(rows, np.int64)


def find_categories(store: Store, values: Iterable[Any]) -> list[list[Any]]:
    """For each name or id, the ids of the categories that it stands for."""
    refuse_items(store, "find a category")
    known, by_name, result = store.categories_by_id, defaultdict(list), []
    for key, category in known.items():
        if isinstance(category.get("name"), str):
            by_name[category["name"]].append(key)
    for value in as_iterable(values):
        spellings = [spelling for spelling in _spellings(value) if identity(spelling)]
        named = by_name.get(value) if isinstance(value, str) else None
        found = named or [key for key in spellings if key in known or not known]
        # A results file has no list. Any number may be an id there, but text that no result has is a name.
        if not known and all(isinstance(key, str) for key in found) and not containing(store, set(found)).any():
            raise LightCocoError(f"{store.path}: it lists no categories, so {shown(value)} names none. Give an id.")
        if not found:
            raise LightCocoError(
                f"{store.path}: no category has the name or id {shown(value)}. `lightcoco info` lists them."
            )
        result.append(found)
    return result


def ids_of(store: Store, values: Iterable[Any]) -> set[Any]:
    return {key for keys in find_categories(store, values) for key in keys}


def labelled(store: Store, ids: Collection[Any]) -> np.ndarray:
    """Which annotations have one of these as their own `category_id`."""
    keys = keys_of_ids(ids)
    return store.marks(lambda block: np.isin(block.category_keys(), keys) & ~traits.WITHOUT_CATEGORY(block))


def containing(store: Store, ids: set[Any]) -> np.ndarray:
    """Which annotations have one of the categories, or a segment that does."""
    return _with_segment(store, ids.__contains__) if is_panoptic(store) else labelled(store, ids)


def unlisted(store: Store, test: Callable[[Any], bool]) -> np.ndarray:
    """Which annotations have a category that the dataset's own list lacks, and whose id passes the test."""
    if is_panoptic(store):
        return _with_segment(store, lambda key: key is not ... and key not in store.categories_by_id and test(key))
    return store.marks(lambda block: unlisted_in(block, test))


def unlisted_in(block: Block, test: Callable[[Any], bool]) -> np.ndarray:
    marks = traits.UNLISTED_CATEGORY(block)
    marks[marks] = list(map(test, block.values("category_id", marks.nonzero()[0])))
    return marks


def _with_segment(store: Store, test: Callable[[Any], bool]) -> np.ndarray:
    def has_one(annotation: Record) -> bool:
        return any(test(category_of(segment)) for segment in objects_of(annotation))

    return store.marks(lambda block: np.fromiter(map(has_one, each_parsed(block, "annotations")), bool))
