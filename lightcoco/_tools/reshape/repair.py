"""Mending, or else dropping, the records that `validate` finds fault with. menders.py knows how to mend each kind."""

from __future__ import annotations

import copy
import shutil
from collections import Counter
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import Any, Collection

import numpy as np

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.outputs import naming
from lightcoco._base.scratch import scratch_in
from lightcoco._convert.sources.members import canonical
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, by_id, usable_categories
from lightcoco._tools.choice import containing
from lightcoco._tools.reading import block_slice, each_parsed, marked_records
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.menders import MASK_ERRORS, Mender, Menders
from lightcoco._tools.reshape.rewrite import DatasetWriter, Rewrite, folder_for_copies
from lightcoco._tools.validate.faults import Faults
from lightcoco._tools.validate.validate import Examination, examine

_MOST_ROUNDS = 8  # the longest chain of faults that hide one another has five
# Faults of the file as a whole: no record is to blame.
_OF_THE_FILE = ("missing-table", "no-annotations", "unused-category", "keypoint-names")
_OF_IDS = ("id-types-differ", "mixed-id-types", "repeated-annotation-id")
_OF_PICTURES = ("missing-file", "unreadable-file", "file-size-differs")
_KEEP_BOXES = " To train on boxes alone, keep them with --ignore missing-mask."


def mend(
    original: Store, repair: set[str], trim: set[str], ignore: set[str], target: Path, copies: ExitStack
) -> tuple[Store, Examination, dict[str, Any]]:
    """Returns the mended dataset, which lasts until `copies` closes; what is still wrong with it; and what was done.

    One fault can hide another: a mask's size is checked only once its `image_id` matches. And no part of a record is
    cut away while a repair may still save it. So rounds of `validate` and mending go on until one has nothing to do,
    and each writes a temporary store. No record is dropped or moved here.
    """
    store, found, folder = original, examine(original, ignore=ignore), folder_for_copies(target)
    # One object without a mask stops a training on masks, so a file that has none such must not gain one.
    needs_masks = "missing-mask" not in {*ignore, *found.findings}
    repaired: Counter[str] = Counter()
    trimmed: Counter[str] = Counter()
    for _ in range(_MOST_ROUNDS):
        rewrite, menders = Rewrite(store), Menders(store, found.usual, needs_masks)
        has_repairs = _plan(rewrite, found, menders.repairs, repair, repaired)
        if not has_repairs and not _plan(rewrite, found, menders.trims, trim, trimmed):
            return store, found, {"repaired": dict(repaired), "trimmed": dict(trimmed)}
        with naming(folder), DatasetWriter(original.access) as writer:
            path = copies.enter_context(scratch_in(folder)) / "mended.lightcoco"
            rewrite.write(writer, path, "subset")
        if store is not original:
            shutil.rmtree(store.folder.parent)
        store = Store.open(path)
        store.path = original.path  # for messages
        found = examine(store, ignore=ignore)
    raise LightCocoError(
        f"{original.path}: mending does not end. Leave out one of {', '.join(found.findings)} with --ignore."
    )


def _plan(
    rewrite: Rewrite, found: Examination, menders: dict[str, Mender], kinds: Collection[str], counts: Counter[str]
) -> bool:
    """Add to `rewrite` what the menders can do, and tell whether that is anything. `counts` grows as it is written."""
    planned = False
    for kind, mender in menders.items():
        if kind not in kinds or kind not in found.findings:
            continue
        faults = found.faults["orphan-annotation" if kind == "id-types-differ" else kind]
        for table in TABLES:
            planned |= _plan_table(rewrite, table, faults.rows(rewrite.store, table), mender, kind, counts)
        for index in faults.positions["categories"]:
            categories = rewrite.members.setdefault("categories", copy.deepcopy(rewrite.store.categories))
            if isinstance(categories[index], dict) and _mend(categories[index], mender, "categories", index):
                counts[kind] += 1
                planned = True
        if kind == "mixed-id-types":
            references.follow(rewrite, _new_ids(rewrite.store, faults, mender))
    return planned


def _plan_table(
    rewrite: Rewrite, table: str, marks: np.ndarray, mender: Mender, kind: str, counts: Counter[str]
) -> bool:
    def change(block: Block, rows: np.ndarray, records: list[Record]) -> None:
        positions = block.table(table)["position"][rows].tolist()
        marked = compress(zip(records, positions), block_slice(block, table, marks)[rows])
        counts[kind] += sum(_mend(record, mender, table, position) for record, position in marked)

    # A trial on copies: a round that would change nothing is not written.
    if not any(_mend(record, mender, table, 0) for record in marked_records(rewrite.store, table, marks)):
        return False
    rewrite.change(table, change, marks)
    return True


def _mend(record: Record, mender: Mender, table: str, position: int) -> bool:
    values = mender(record, table, position)
    # Comparing texts tells 1 from 1.0, and finds NaN equal to itself.
    changes = {key: value for key, value in values.items() if key not in record or repr(record[key]) != repr(value)}
    record.update(changes)
    return bool(changes)


def _new_ids(store: Store, faults: Faults, mender: Mender) -> references.NewIds:
    def changes(table: str, records: Any) -> dict[Any, Any]:
        return {each["id"]: values["id"] for each in records if (values := mender(each, table, 0))}

    images = marked_records(store, "images", faults.rows(store, "images"))
    categories = map(store.categories.__getitem__, faults.positions["categories"])
    return {"images": changes("images", images), "categories": changes("categories", categories)}


def refuse_undroppable(kinds: Collection[str]) -> None:
    for reason, undroppable in (
        ("no record is to blame for it. `lightcoco validate` names the cure", _OF_THE_FILE),
        ("its labels are sound. Use --repair", _OF_IDS),
        ("subset does not read image files. Remove those images with `lightcoco.edit`", _OF_PICTURES),
    ):
        for kind in undroppable:
            if kind in kinds:
                raise LightCocoError(f"--drop cannot remove {kind}: {reason}.")


def drop_faulty(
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
        dropped["annotation-of-invalid-category"] = int((rewrite.keep["annotations"] & containing(store, gone)).sum())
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
        sound = {index: entry for index, entry in usable_categories(listed).items() if not invalid[index]}
        last = {entry["id"]: entry for entry in sound.values()}
        for index, entry in sound.items():
            kept_entry = last[entry["id"]]
            invalid[index] = entry is not kept_entry
            if entry.get("name") != kept_entry.get("name"):
                raise LightCocoError(
                    f"{store.path}: the categories {shown(entry.get('name'))} and {shown(kept_entry.get('name'))} both "
                    f"have the id {shown(entry['id'])}, so nothing tells which its annotations are. Remove the wrong "
                    "entry, or leave both in with --ignore repeated-category-id."
                )
    if not invalid.any():
        return set()
    kept = rewrite.members["categories"] = [each for each, is_invalid in zip(listed, invalid) if not is_invalid]
    return store.categories_by_id.keys() - by_id(kept).keys()
