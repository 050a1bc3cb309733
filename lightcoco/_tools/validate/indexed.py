"""The checks that the index and the top-level values answer."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Iterator

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._base.findings import Tally
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.hazards import needs_category
from lightcoco._store.reader import Selector, Store, usable_categories
from lightcoco._tools.shapes import has_videos
from lightcoco._tools.validate.encodings import respelled, side_length
from lightcoco._tools.validate.faults import Faults, Found

_SIDES = ("width", "height")
_BACKGROUND = re.compile(r"_*(background|bg|none|unlabell?ed|void)?_*", re.IGNORECASE)
_SLACK = 1  # pixels: tools round, and some count from 1


def check_index(store: Store) -> Iterator[Found]:
    if not store.is_results:  # results have no ids, areas or other tables
        yield from _tables(store)
        yield from _categories(store)
        yield from _references(store)
        yield from _for_evaluation(store)
        yield from _for_training(store)
    yield from _images(store)
    yield from _annotations(store)


def _has_classes(store: Store) -> bool:
    return "category_id" in store.annotations.fields and any(
        needs_category(store, block).any() for block in store.scan()
    )


def _tables(store: Store) -> Iterator[Found]:
    keys = store.member_keys
    lacking = ["images"] if "images" not in store.tables else []
    if not isinstance(store.member("categories"), list) and _has_classes(store):
        lacking.append("categories")
    firsts = [f"{key} = {shown(store.member(key))}" if key in keys else f"{key} is absent" for key in lacking]
    yield "missing-table", Tally(firsts)
    if not store.annotations.count:
        yield "no-annotations", Tally(["annotations is empty" if "annotations" in keys else "annotations is absent"])


def _categories(store: Store) -> Iterator[Found]:
    categories, usable = store.categories, usable_categories(store.categories)
    named = {index for index in usable if "name" in categories[index]}
    bad = [index for index in range(len(categories)) if index not in named]
    malformed, strings = Faults(), Faults()
    malformed.include(Tally(f"categories[{index}] = {shown(categories[index])}" for index in bad))
    malformed.positions["categories"].extend(bad)
    yield "bad-category", malformed
    for index in usable:
        if isinstance(categories[index]["id"], str):
            strings.note("categories", index, categories[index], "id")
    if strings.count < len(usable):
        yield "mixed-id-types", strings


def _references(store: Store) -> Iterator[Found]:
    @lru_cache(maxsize=None, typed=True)
    def is_respelled(key: Any) -> bool:
        return respelled(key) in store.categories_by_id

    def is_unlisted(block: Block) -> np.ndarray:
        return traits.UNLISTED_CATEGORY(block) & needs_category(store, block)

    def is_quoted(block: Block) -> np.ndarray:
        marks = is_unlisted(block)
        marks[marks] = list(map(is_respelled, block.values("category_id", marks.nonzero()[0])))
        return marks

    if store.may_have(traits.UNLISTED_CATEGORY):
        yield _found("category-types-differ", store, "category_id", is_quoted)
        yield _found("unknown-category", store, "category_id", lambda block: is_unlisted(block) & ~is_quoted(block))
    if "images" in store.tables and store.record_count > store.images.count:
        yield _found("orphan-annotation", store, store.owner_field, lambda block: ~block.is_image()[block.owners()])


def _for_evaluation(store: Store) -> Iterator[Found]:
    def is_zero(block: Block) -> np.ndarray:
        keys, present = block.id_keys("annotations")
        return present & (keys == 0)

    def lacks_area(block: Block) -> np.ndarray:
        return ~np.isfinite(block.annotations["area"]) & ~traits.WITHOUT_BOX(block)

    if "segments_info" not in store.annotations.fields:  # panoptic files have ids on their segments instead
        yield _found("missing-annotation-id", store, "id", traits.WITHOUT_ID)
    yield _found("annotation-id-zero", store, "id", is_zero)
    yield _found("missing-area", store, "area", lacks_area)
    yield _found(
        "zero-area", store, "area", lambda b: (b.annotations["area"] <= 0) & (_boxes(b)[:, 2:] > 0).all(axis=1)
    )
    yield _found("ignored-annotation", store, "ignore", traits.IGNORED)


def _for_training(store: Store) -> Iterator[Found]:
    def is_crowd(block: Block) -> np.ndarray:
        return block.annotations["iscrowd"] != 0

    def class_of(block: Block) -> np.ndarray:
        """The index in `categories`. Annotations without a listed one make a last class."""
        return block.annotations["category_index"].astype(np.int64) % len(is_used)

    def lacks_mask(block: Block) -> np.ndarray:
        return traits.WITHOUT_SEGMENTATION(block) & ~is_crowd(block) & needs_category(store, block)

    is_used, is_trained = np.zeros((2, len(store.categories) + 1), bool)
    has_masks = False
    for block in store.scan():
        is_used[class_of(block)] = True
        is_trained[class_of(block)[~is_crowd(block)]] = True
        has_masks |= (~traits.WITHOUT_SEGMENTATION(block) & ~is_crowd(block)).any()
    if has_masks:
        yield _found("missing-mask", store, "segmentation", lacks_mask)
    yield _found("all-crowd", store, "category_id", lambda block: ~is_trained[class_of(block)])
    yield "unused-category", _placeholders(store, is_used)


def _placeholders(store: Store, is_used: np.ndarray) -> Tally:
    """Any small file has unused classes, so only a root or a background counts, and only if it comes first."""
    listed, tally = {index: store.categories[index] for index in usable_categories(store.categories)}, Tally()
    numbered = {index: each for index, each in listed.items() if isinstance(each["id"], (int, float))}
    first_used = min((each["id"] for index, each in numbered.items() if is_used[index]), default=-np.inf)
    roots = [each.get("supercategory") for each in listed.values() if each.get("supercategory") != each.get("name")]
    for index, category in numbered.items():
        name = category.get("name")
        if category["id"] < first_used and isinstance(name, str) and (name in roots or _BACKGROUND.fullmatch(name)):
            tally.note("categories", index, category, "name")
    return tally


def _images(store: Store) -> Iterator[Found]:
    def images(kind: str, field: str, select: Selector) -> Found:
        return _found(kind, store, field, lambda b: select(b) & b.is_image(), "images")

    def is_unnamed(block: Block) -> np.ndarray:
        return traits.IMAGE_WITHOUT_FILE_NAME(block) & traits.IMAGE_WITHOUT_COCO_URL(block)

    def is_text(block: Block, side: str) -> np.ndarray:
        return (block.records[side] <= 0) & (sizes(block)[:, _SIDES.index(side)] > 0)

    sizes = lru_cache(maxsize=None)(image_sizes)
    yield images("missing-image-id", "id", traits.IMAGE_WITHOUT_ID)
    if not has_videos(store):
        yield images("missing-file-name", "file_name", is_unnamed)
    yield images("bad-image-size", "width", lambda block: sizes(block)[:, 0] <= 0)
    yield images("bad-image-size", "height", lambda block: ((sizes(block) > 0) == [True, False]).all(axis=1))
    yield images("image-size-as-text", "width", lambda block: is_text(block, "width"))
    yield images("image-size-as-text", "height", lambda block: is_text(block, "height") & ~is_text(block, "width"))


def image_sizes(block: Block) -> np.ndarray:
    """Each record's width and height, not above 0 where it has none. The index lacks those that are in quotes."""
    sizes = np.stack([block.records[name] for name in _SIDES], axis=1).astype(np.int64)
    for row in np.flatnonzero(block.is_image() & (sizes <= 0).any(axis=1)).tolist():
        for axis, value in enumerate(map(block.image(row).get, _SIDES)):
            if (length := side_length(value)) is not value:
                sizes[row, axis] = length
    return sizes


def _annotations(store: Store) -> Iterator[Found]:
    def boxes(kind: str, select: Selector) -> Found:
        return _found(kind, store, "bbox", lambda block: np.isfinite(_boxes(block)).all(axis=1) & select(block))

    def lacks_category(block: Block) -> np.ndarray:
        return traits.WITHOUT_CATEGORY(block) & needs_category(store, block)

    if _has_classes(store):
        yield _found("missing-category", store, "category_id", lacks_category)
    if "bbox" in store.annotations.fields or ("segmentation" in store.annotations.fields and not store.is_results):
        yield _found("missing-box", store, "bbox", traits.WITHOUT_BOX)
    if "bbox" in store.annotations.fields:
        yield boxes("box-negative", lambda block: _boxes(block)[:, 2:].min(axis=1) < 0)
        yield boxes("box-empty", lambda block: _boxes(block)[:, 2:].min(axis=1) == 0)
        yield boxes("box-outside-image", _outside)
        if not any((_boxes(block) > 1).any() for block in store.scan()):
            yield boxes("box-fractions", _is_under_a_pixel)


def _boxes(block: Block) -> np.ndarray:
    return block.annotations["bbox"]


def _is_under_a_pixel(block: Block) -> np.ndarray:
    side = _boxes(block)[:, 2:].min(axis=1)
    return (side > 0) & (side < 1)


def _outside(block: Block) -> np.ndarray:
    boxes, owners = _boxes(block), block.owners()
    sizes = image_sizes(block)[owners].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        beyond = (boxes[:, :2] < -_SLACK) | (boxes[:, :2] + boxes[:, 2:] > sizes + _SLACK)
    has_image = block.is_image()[owners]
    return beyond.any(axis=1) & (sizes > 0).all(axis=1) & has_image


def _found(kind: str, store: Store, field: str, select: Selector, table: str = "annotations") -> Found:
    return kind, Faults.marked(store, table, field, select)
