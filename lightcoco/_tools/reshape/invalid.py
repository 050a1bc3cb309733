"""Leaving out the records that `validate` finds fault with."""

from __future__ import annotations

from typing import Any, Collection

import numpy as np

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._convert.sources.members import canonical
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import usable_categories
from lightcoco._tools.reshape.categories import containing_categories
from lightcoco._tools.reshape.menders import MASK_ERRORS
from lightcoco._tools.reshape.rewrite import Rewrite, block_slice, each_parsed
from lightcoco._tools.validate.validate import Examination

# Faults of the file as a whole: no record is to blame.
_OF_THE_FILE = ("missing-table", "no-annotations", "unused-category", "keypoint-names")
_OF_IDS = ("id-types-differ", "mixed-id-types", "repeated-annotation-id")
_OF_PICTURES = ("missing-file", "unreadable-file", "file-size-differs")
_KEEP_BOXES = " To train on boxes alone, keep them with --ignore missing-mask."


def refuse_undroppable(kinds: Collection[str]) -> None:
    for reason, undroppable in (
        ("no record is to blame for it. `lightcoco validate` names the cure", _OF_THE_FILE),
        ("its labels are sound. Use --repair", _OF_IDS),
        ("subset does not read image files. Remove those images with `lightcoco.edit`", _OF_PICTURES),
    ):
        for kind in undroppable:
            if kind in kinds:
                raise LightCocoError(f"--drop cannot remove {kind}: {reason}.")


def drop(
    rewrite: Rewrite, found: Examination, kinds: Collection[str], named: Collection[str]
) -> tuple[dict[str, int], set[Any]]:
    """Returns how many records each kind removes, and the ids of the categories that are gone.

    `named` are kinds that the user chose one by one. They go even where that is not known to be right.
    """
    store = rewrite.store
    errors = {kind: each for kind, each in found.findings.items() if kind in kinds or kind in named}
    # Without any category, every label is unknown through no fault of its own.
    for kind in ("missing-table", "wrong-alphabet", *(() if store.categories else ["unknown-category"])):
        if kind in errors and kind not in named:
            raise LightCocoError(
                f"{store.path}: dropping records cannot mend this: {errors[kind]}. To leave it in, add --ignore {kind}."
            )
    if mixed := errors.pop("mixed-id-types", None):  # each of these ids is sound in itself
        log.warn(f"{store.path}: this error stays in the output: {mixed}.")
    errors.pop("id-types-differ", None)  # it only explains some of the orphans
    dropped = {kind: finding.count for kind, finding in errors.items()}
    invalid_categories = np.zeros(len(store.categories), bool)
    for faults in (found.faults[kind] for kind in errors):
        invalid_categories[faults.positions["categories"]] = True
        for table in TABLES:
            rewrite.keep[table] &= ~faults.rows(store, table)
    if "repeated-image-id" in errors:
        rewrite.keep["images"] &= ~store.marks(traits.REPEATED_IMAGE)
        dropped["repeated-image-id"] += _drop_ambiguous_images(rewrite)

    before = rewrite.count("annotations")
    # The annotations of dropped images go too. Those that never had an image stay.
    rewrite.keep_records(rewrite.keep["images"] | ~store.marks(Block.is_image))
    dropped["annotation-of-invalid-image"] = before - rewrite.count("annotations")
    if "repeated-annotation-id" in errors:
        dropped["repeated-annotation-id"] = _drop_copies(rewrite)
    gone = _drop_categories(rewrite, invalid_categories, "repeated-category-id" in errors)
    if gone:
        dropped["annotation-of-invalid-category"] = int(
            (rewrite.keep["annotations"] & containing_categories(store, gone)).sum()
        )
    is_for_masks = any(kind in errors and kind not in named for kind in MASK_ERRORS)
    for table in TABLES:
        if store.table(table).count and not rewrite.count(table):
            cause = max(errors.values(), key=lambda finding: finding.count)
            raise LightCocoError(
                f"{store.path}: all {table} would be dropped, mostly for {cause.kind}: {cause.examples[0]}. Mend them "
                f"with `lightcoco.edit`, or leave them in with --ignore {cause.kind}.{_KEEP_BOXES * is_for_masks}"
            )
    if is_for_masks:
        log.warn(f"{store.path}: objects with no usable mask are dropped.{_KEEP_BOXES}")
    return {kind: count for kind, count in dropped.items() if count}, gone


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
        for index in sound:
            entry, kept_entry = listed[index], listed[last[listed[index]["id"]]]
            if entry.get("name") != kept_entry.get("name"):
                raise LightCocoError(
                    f"{store.path}: the categories {shown(entry.get('name'))} and {shown(kept_entry.get('name'))} both "
                    f"have the id {shown(entry['id'])}, so nothing tells which its annotations are. Remove the wrong "
                    "entry, or leave both in with --ignore repeated-category-id."
                )
        invalid[sorted(set(sound) - set(last.values()))] = True
    if not invalid.any():
        return set()
    kept = rewrite.members["categories"] = [each for each, is_invalid in zip(listed, invalid) if not is_invalid]
    return store.categories_by_id.keys() - {kept[index]["id"] for index in usable_categories(kept)}
