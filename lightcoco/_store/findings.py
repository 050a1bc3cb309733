"""Hazards that the index alone reveals. `convert` warns about them, and `validate` starts from them."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from typing import Any, Callable, Iterator

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._store import flags
from lightcoco._store.block import Block
from lightcoco._store.manifest import Finding
from lightcoco._store.reader import Store, usable_categories

EXAMPLES = 3
_IDS_AT_ONCE = 1 << 22
_MIX = np.uint64(0x9E3779B97F4A7C15)

Selector = Callable[[Block], np.ndarray]


def first_rows(store: Store, table: str, select: Selector) -> tuple[int, list[tuple[int, Block, int]]]:
    """How many rows `select` marks in all blocks, and the first in the file as (position, block, row)."""
    count, firsts = 0, []
    for block in store.scan():
        (rows,) = np.nonzero(select(block))
        positions = (block.annotations if table == "annotations" else block.records)["position"][rows]
        count += len(rows)
        firsts += [(int(positions[at]), block, int(rows[at])) for at in np.argsort(positions)[:EXAMPLES]]
    return count, sorted(firsts, key=lambda first: first[0])[:EXAMPLES]


def examples(store: Store, table: str, field: str, select: Selector) -> tuple[int, list[str]]:
    """How many rows `select` marks, and the first as `annotations[12].bbox = []`."""
    count, firsts = first_rows(store, table, select)
    read = Block.annotation if table == "annotations" else Block.image
    return count, [example(table, position, read(block, row), field) for position, block, row in firsts]


def example(table: str, position: int, record: dict[str, Any], field: str) -> str:
    value = f"= {shown(record[field])}" if field in record else "is absent"
    owner = f" (id {shown(record['id'])})" if field != "id" and "id" in record else ""
    return f"{table}[{position}].{field} {value}{owner}"


def find_hazards(store: Store) -> list[Finding]:
    checks = (_orphans, _repeated_images, _repeated_annotations, _unknown_categories, _repeated_categories)
    return [finding for check in checks for finding in check(store) if finding.count]


def find_odd_boxes(store: Store) -> list[Finding]:
    """For `convert` alone: `validate` parses these boxes, and says what is wrong with each."""
    if not store.annotations.flags & flags.ODD_BOX or "bbox" not in store.annotations.fields:
        return []
    mask = flags.ODD_BOX | flags.NO_BOX
    count, firsts = examples(store, "annotations", "bbox", lambda b: b.annotations["flags"] & mask == flags.ODD_BOX)
    message = "boxes are not four numbers, and are served as written. Run `lightcoco validate`"
    return [Finding("odd-box", count, firsts, message)] if count else []


def _orphans(store: Store) -> Iterator[Finding]:
    if store.contents.images is None or not store.images.flags & flags.NO_IMAGE:
        return
    yield Finding(
        "orphan-annotation",
        *examples(store, "annotations", "image_id", lambda b: b.records["flags"][b.owners()] & flags.NO_IMAGE),
        "annotations match no image, so training never sees them. Add their images, or remove them",
    )
    if store.images.flags & flags.HASHED_ID:
        yield Finding(
            "id-types-differ",
            *examples(store, "annotations", "image_id", lambda block: _respelled(store, block)[block.owners()]),
            "id types differ: image_id is a string in one table and a number in the other. Use one type in both",
        )


def _respelled(store: Store, block: Block) -> np.ndarray:
    """The orphan records whose id would match an image as a number, or as a string."""
    matches = np.zeros(block.records.count, bool)
    for row in np.flatnonzero(block.records["flags"] & (flags.NO_IMAGE | flags.NO_ID) == flags.NO_IMAGE).tolist():
        value = store.image_id(block, row)
        if isinstance(value, str) and not (len(value) < 100 and value.strip().replace("-", "", 1).isdecimal()):
            continue
        try:
            found = store.find(int(value) if isinstance(value, str) else str(value))
        except ValueError:
            continue
        matches[row] = found is not None and not found[0].records["flags"][found[1]] & flags.NO_IMAGE
    return matches


def _repeated_images(store: Store) -> Iterator[Finding]:
    if store.images.flags & flags.SUPERSEDED:
        yield Finding(
            "repeated-image-id",
            *examples(store, "images", "id", lambda block: block.records["flags"] & flags.SUPERSEDED),
            "images have an id that a later image repeats, and training sees only the last. Make the ids unique",
        )


def annotation_keys(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The key of each annotation's id, and whether it has one."""
    columns = block.annotations
    keys = np.where(columns["flags"] & flags.ID_NOT_INT, columns["id_key"], columns["id"].astype(np.int64))
    return keys, columns["flags"] & flags.NO_ID == 0


def _repeated_annotations(store: Store) -> Iterator[Finding]:
    """Sorts a share of the ids at a time, so that memory stays flat."""
    shares, surplus, repeated = store.annotations.count // _IDS_AT_ONCE + 1, 0, []
    for share in range(shares):
        pieces = [np.empty(0, np.int64)]
        for block in store.scan():
            keys, chosen = annotation_keys(block)
            if shares > 1:
                chosen &= (keys.view(np.uint64) * _MIX >> np.uint64(32)) % np.uint64(shares) == share
            distinct, again = _distinct(keys[chosen])
            pieces.append(distinct)
            surplus += len(again)
            repeated += again[:EXAMPLES].tolist()
        _, again = _distinct(np.concatenate(pieces))
        surplus += len(again)
        repeated += again[:EXAMPLES].tolist()
    if surplus:
        yield Finding(
            "repeated-annotation-id",
            surplus,
            examples(store, "annotations", "id", lambda block: _has_key(block, sorted(set(repeated))[:EXAMPLES]))[1],
            "annotations repeat an id, so pycocotools and evaluation see only the last of each. Make the ids unique",
        )


def _has_key(block: Block, wanted: list[int]) -> np.ndarray:
    keys, present = annotation_keys(block)
    return np.isin(keys, wanted) & present


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(each key once, the surplus)."""
    keys = np.sort(keys)
    again = np.zeros(len(keys), bool)
    again[1:] = keys[1:] == keys[:-1]
    return keys[~again], keys[again]


def _unknown_categories(store: Store) -> Iterator[Finding]:
    if store.contents.top_level == "object" and store.annotations.flags & flags.UNKNOWN_CATEGORY:
        mask = flags.UNKNOWN_CATEGORY | flags.NO_CATEGORY
        yield Finding(
            "unknown-category",
            *examples(
                store, "annotations", "category_id", lambda b: b.annotations["flags"] & mask == flags.UNKNOWN_CATEGORY
            ),
            'annotations have a category_id that the "categories" list lacks. Add the category, or remove them',
        )


def _repeated_categories(store: Store) -> Iterator[Finding]:
    usable = usable_categories(store.categories)
    counts = Counter(store.categories[index]["id"] for index in usable)
    repeats = (index for index in usable if counts[store.categories[index]["id"]] > 1)
    yield Finding(
        "repeated-category-id",
        len(usable) - len(counts),
        [example("categories", index, store.categories[index], "id") for index in islice(repeats, EXAMPLES)],
        "categories repeat an id, which shifts or hides class names. Make the ids unique",
    )
