"""Leaving out the records that are broken in themselves, by what `validate` calls errors."""

from __future__ import annotations

import logging
from typing import Any, Iterable

import numpy as np

from lightcoco._base.errors import LightCocoError, printable
from lightcoco._convert.sources.members import canonical
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.hazards import needs_category
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Selector, Store, usable_categories
from lightcoco._tools.reshape.categories import containing_categories
from lightcoco._tools.reshape.rewrite import Rewrite, block_slice, each_parsed
from lightcoco._tools.validate.faults import WARNINGS
from lightcoco._tools.validate.validate import examine

logger = logging.getLogger("lightcoco")


def drop(rewrite: Rewrite, ignore: Iterable[str]) -> tuple[dict[str, int], set[Any]]:
    """Returns how many records each kind of error removes, and the ids of the categories that are gone."""
    store = rewrite.store
    findings, faults = examine(store, ignore=ignore)
    errors = {each.kind: each for each in findings if each.kind not in WARNINGS}
    # Without any category, every label is unknown through no fault of its own.
    if cause := errors.get("missing-table") or (not store.categories and errors.get("unknown-category")):
        raise LightCocoError(f"{store.path}: dropping records cannot mend this: {cause}.")
    if mixed := errors.pop("mixed-id-types", None):  # each of these ids is sound in itself
        logger.warning("lightcoco: %s: this error stays in the output: %s.", printable(store.path), mixed)
    if "orphan-annotation" not in errors:
        errors.pop("id-types-differ", None)  # it only explains some of the orphans
    dropped = {kind: finding.count for kind, finding in errors.items()}
    sizes = {**{store.key_of(table): store.table(table).count for table in TABLES}, "categories": len(store.categories)}
    invalid = {table: np.zeros(size, bool) for table, size in sizes.items()}  # by position
    for kind in errors.keys() & faults.keys():
        for table, positions in faults[kind].positions.items():
            invalid[table][positions] = True
    for table in TABLES:
        rewrite.keep[table] &= ~_by_row(store, table, invalid[store.key_of(table)])
    hazards: dict[str, tuple[str, Selector]] = {  # the converter's findings come without their records
        "orphan-annotation": ("annotations", lambda block: ~block.is_image()[block.owners()]),
        "unknown-category": ("annotations", lambda b: traits.UNLISTED_CATEGORY(b) & needs_category(store, b)),
        "repeated-image-id": ("images", traits.REPEATED_IMAGE),
    }
    for table, select in (hazards[kind] for kind in errors.keys() & hazards.keys()):
        rewrite.keep[table] &= ~store.marks(select)

    if "repeated-image-id" in errors:
        dropped["repeated-image-id"] += _drop_ambiguous_images(rewrite)

    before = rewrite.count("annotations")
    # The annotations of dropped images go too. Those that never had an image stay.
    rewrite.keep_records(rewrite.keep["images"] | ~store.marks(Block.is_image))
    dropped["annotation-of-invalid-image"] = before - rewrite.count("annotations")
    if "repeated-annotation-id" in errors:
        dropped["repeated-annotation-id"] = _drop_copies(rewrite)
    gone = _drop_categories(rewrite, invalid["categories"], "repeated-category-id" in errors)
    if gone:
        dropped["annotation-of-invalid-category"] = int(
            (rewrite.keep["annotations"] & containing_categories(store, gone)).sum()
        )
    return {kind: count for kind, count in dropped.items() if count}, gone


def _by_row(store: Store, table: str, by_position: np.ndarray) -> np.ndarray:
    padded = np.append(by_position, False)  # a record without an image is at -1
    return store.marks(lambda block: padded[block.table(table)["position"]])


def _drop_ambiguous_images(rewrite: Rewrite) -> int:
    """Where different pictures share an id, it is unknown which the annotations describe, so none is kept."""
    keep, before = rewrite.keep["images"], rewrite.count("images")
    for block in rewrite.store.scan():
        for row in np.flatnonzero(traits.REPEATED_IMAGE(block)).tolist():
            first, second = (each.get("file_name", each) for each in (block.image(row), block.image(row + 1)))
            if first != second:
                keep[block.records.start + block.holder(row)] = False
    return before - rewrite.count("images")


def _drop_copies(rewrite: Rewrite) -> int:
    """Of an image's annotations that are equal in every value, their id included, keep only the last."""
    keep, before = rewrite.keep["annotations"], rewrite.count("annotations")
    for block in rewrite.store.scan():
        keys, present = block.id_keys("annotations")
        (rows,) = np.nonzero(present & block_slice(block, "annotations", keep))
        owners_and_ids = np.stack([block.owners()[rows], keys[rows]], axis=1)
        _, pairs, counts = np.unique(owners_and_ids, axis=0, return_inverse=True, return_counts=True)
        rows = rows[counts[pairs.ravel()] > 1]
        last_rows = dict(zip(map(canonical, each_parsed(block, "annotations", rows)), rows.tolist()))
        block_slice(block, "annotations", keep)[rows] = np.isin(rows, list(last_rows.values()))
    return before - rewrite.count("annotations")


def _drop_categories(rewrite: Rewrite, invalid: np.ndarray, drops_repeats: bool) -> set[Any]:
    store, listed = rewrite.store, rewrite.store.categories
    if drops_repeats:  # of the sound categories with one id, the last stays
        sound = [index for index in usable_categories(listed) if not invalid[index]]
        last = {listed[index]["id"]: index for index in sound}
        invalid[sorted(set(sound) - set(last.values()))] = True
    if not invalid.any():
        return set()
    kept = rewrite.members["categories"] = [each for each, is_invalid in zip(listed, invalid) if not is_invalid]
    return store.categories_by_id.keys() - {kept[index]["id"] for index in usable_categories(kept)}
