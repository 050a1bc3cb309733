"""Hazards that the index alone reveals. `convert` warns about them, and `validate` starts from them."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any, Iterator

import numpy as np

from lightcoco._base.findings import EXAMPLES, Finding, Tally
from lightcoco._base.paths import is_writable
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.ids import repeated_keys, respelled
from lightcoco._store.reader import Store, usable_categories

_ODD = "and are served as written. Run `lightcoco validate`"
_MESSAGES = {
    "orphan-annotation": "annotations match no image, so training never sees them. Add their images, or remove them",
    "id-types-differ": "id types differ: image_id is a string in one table and a number in the other. "
    "Run `lightcoco subset --repair`",
    "repeated-image-id": "images have an id that a later image repeats, and training sees only the last. "
    "Make the ids unique",
    "repeated-annotation-id": "annotations repeat an id, so pycocotools and evaluation see only the last of each. "
    "Run `lightcoco subset --renumber`",
    "unknown-category": 'annotations have a category_id that the "categories" list lacks. If the two differ only by '
    "quotes, run `lightcoco subset --repair`. If not, add the category",
    "repeated-category-id": "categories repeat an id, which shifts or hides class names. Make the ids unique",
    "odd-box": f"boxes are not four numbers, {_ODD}",
    "odd-size": f"images have sizes that are not whole numbers, {_ODD}",
    "documents-as-records": "records are whole COCO documents, as when a file is written twice. "
    "Keep one, or use --combine",
}


def find_hazards(store: Store) -> list[Finding]:
    found = {}
    if "images" in store.tables and store.record_count != store.images.count:
        tally = partial(store.tally, "annotations", store.owner_field)
        found["orphan-annotation"] = tally(lambda block: ~block.is_image()[block.owners()])
        if store.may_have(traits.IMAGE_ID_NOT_A_NUMBER):
            found["id-types-differ"] = tally(partial(_would_match_if_respelled, store))
    found["repeated-image-id"] = store.tally_of(traits.REPEATED_IMAGE)
    found["repeated-annotation-id"] = _repeated_annotations(store)
    if not store.is_results:
        found["unknown-category"] = store.tally_of(traits.UNLISTED_CATEGORY, partial(needs_category, store))
    found["repeated-category-id"] = _repeated_categories(store)
    return _findings(found)


def find_odd_values(store: Store) -> list[Finding]:
    """For `convert` alone: `validate` parses these values, and says what is wrong with each."""

    def has_odd_size(block: Block) -> np.ndarray:
        is_odd = np.minimum(block.records["width"], block.records["height"]) < 0
        return is_odd & block.is_image() & ~traits.IMAGE_WITHOUT_SIZE(block)

    found = {"odd-box": store.tally_of(traits.ODD_BOX)}
    if not store.is_items:
        found["odd-size"] = store.tally("images", "width", has_odd_size)
    elif {"images", "annotations", "categories"} <= store.images.fields.keys():
        found["documents-as-records"] = tally = Tally(["record 0"])
        tally.count = store.images.fields["categories"]
    return _findings(found)


def _findings(tallies: dict[str, Tally]) -> list[Finding]:
    return [tally.finding(kind, _MESSAGES[kind]) for kind, tally in tallies.items() if tally]


def respelled_orphans(block: Block) -> Iterator[tuple[int, Any]]:
    """The row of each record of orphans, with its image id in or out of quotes, as `subset --repair` looks for it."""
    for row in np.flatnonzero(~block.is_image() & block.id_keys("images")[1]).tolist():
        if (other := respelled(key := block.image_id(row))) is not key:
            yield row, other


def _would_match_if_respelled(store: Store, block: Block) -> np.ndarray:
    return np.isin(block.owners(), [row for row, key in respelled_orphans(block) if store.image_row(key) is not None])


def repeated_annotation_keys(store: Store) -> Iterator[np.ndarray]:
    """In sorted pieces, the key of each annotation id, once for every time that it is repeated."""
    pieces = (keys[present] for keys, present in (block.id_keys("annotations") for block in store.scan()))
    return repeated_keys(pieces, store.annotations.count, store.folder if is_writable(store.folder) else None)


def _repeated_annotations(store: Store) -> Tally:
    surplus = 0
    least: list[int] = []
    for keys in filter(len, repeated_annotation_keys(store)):
        surplus += len(keys)
        least = sorted([*least, *np.unique(keys)[:EXAMPLES].tolist()])[:EXAMPLES]

    def is_example(block: Block) -> np.ndarray:
        keys, present = block.id_keys("annotations")
        return np.isin(keys, least) & present

    tally = store.tally("annotations", "id", is_example) if surplus else Tally()
    tally.count = surplus
    return tally


def needs_category(store: Store, block: Block) -> np.ndarray:
    """All annotations do, except captions of a whole image. Some exporters give those a dummy `category_id`."""
    captions = store.annotations.fields.get("caption", 0)
    is_caption = traits.WITHOUT_BOX(block) & traits.WITHOUT_SEGMENTATION(block) & (captions > 0)
    if captions < store.annotations.count:
        (rows,) = np.nonzero(is_caption)
        is_caption[rows] = ["caption" in block.annotation(row) for row in rows.tolist()]
    return ~is_caption


def _repeated_categories(store: Store) -> Tally:
    usable, tally = usable_categories(store.categories), Tally()
    counts = Counter(category["id"] for category in usable.values())
    for index, category in usable.items():
        if counts[category["id"]] > 1:
            tally.note("categories", index, category, "id")
    tally.count = len(usable) - len(counts)
    return tally
