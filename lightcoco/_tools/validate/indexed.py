"""The checks that the index and the top-level values answer."""

from __future__ import annotations

import re
from itertools import chain
from typing import Iterator, Tuple

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.hazards import needs_category
from lightcoco._store.ids import respelled
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.choice import unlisted_in
from lightcoco._tools.reading import has_videos, image_sizes, is_panoptic
from lightcoco._tools.validate.faults import Faults, Found

_BACKGROUND = re.compile(r"_*(background|bg|none|unlabell?ed|void)?_*", re.IGNORECASE)
_SLACK = 1  # pixels: tools round, and some count from 1

Marked = Tuple[str, str, np.ndarray]  # a kind of fault, the field that shows it, and the rows of a block that have it


class _Overview:
    """What must be known of the whole file before a record is judged."""

    def __init__(self, store: Store) -> None:
        # By `category_index`. Annotations without a listed category have -1, and so make a last class.
        self.is_used, self.is_trained = np.zeros((2, len(store.categories) + 1), bool)
        self.has_classes = self.has_masks = self.has_whole_pixels = False
        for block in store.scan():
            classes, is_single = block.annotations["category_index"], block.annotations["iscrowd"] == 0
            self.is_used[classes] = self.is_trained[classes[is_single]] = True
            self.has_classes |= "category_id" in store.annotations.fields and bool(needs_category(store, block).any())
            self.has_masks |= bool((is_single & ~traits.WITHOUT_SEGMENTATION(block)).any())
            self.has_whole_pixels |= bool((block.annotations["bbox"] > 1).any())


def check_index(store: Store, found: Found) -> None:
    whole = _Overview(store)
    if not store.is_results:  # results have no ids, areas or other tables
        _check_tables(store, whole, found)
        _check_categories(store, whole, found)
    for block in store.scan():
        sizes = image_sizes(block)
        for kind, field, marks in _image_faults(store, block, sizes):
            found[kind].note_marked(store, block, "images", field, marks & block.is_image())
        for kind, field, marks in chain(_label_faults(store, block, whole), _box_faults(store, block, whole, sizes)):
            found[kind].note_marked(store, block, "annotations", field, marks)


def _check_tables(store: Store, whole: _Overview, found: Found) -> None:
    keys = store.member_keys
    lacking = ["images"] if "images" not in store.tables else []
    if whole.has_classes and not isinstance(store.member("categories"), list):
        lacking.append("categories")
    texts = [f"{key} = {shown(store.member(key))}" if key in keys else f"{key} is absent" for key in lacking]
    found["missing-table"] = Faults(texts)
    if not store.annotations.count:
        found["no-annotations"] = Faults(["annotations is empty" if "annotations" in keys else "annotations is absent"])


def _check_categories(store: Store, whole: _Overview, found: Found) -> None:
    listed = usable_categories(store.categories)
    bad = [index for index in range(len(store.categories)) if "name" not in listed.get(index, ())]
    found["bad-category"] = Faults(f"categories[{index}] = {shown(store.categories[index])}" for index in bad)
    found["bad-category"].positions["categories"].extend(bad)
    quoted = [index for index, category in listed.items() if isinstance(category["id"], str)]
    for index in quoted if len(quoted) < len(listed) else ():
        found["mixed-id-types"].note("categories", index, listed[index], "id")
    # Any small file has unused classes, so only a root or a background counts, and only if it comes first.
    numbered = {index: each for index, each in listed.items() if isinstance(each["id"], (int, float))}
    first_used = min((each["id"] for index, each in numbered.items() if whole.is_used[index]), default=-np.inf)
    roots = [each.get("supercategory") for each in listed.values() if each.get("supercategory") != each.get("name")]
    for index, category in numbered.items():
        name = category.get("name")
        if category["id"] < first_used and isinstance(name, str) and (name in roots or _BACKGROUND.fullmatch(name)):
            found["unused-category"].note("categories", index, category, "name")


def _image_faults(store: Store, block: Block, sizes: np.ndarray) -> Iterator[Marked]:
    yield "missing-image-id", "id", traits.IMAGE_WITHOUT_ID(block)
    if not has_videos(store):
        is_unnamed = traits.IMAGE_WITHOUT_FILE_NAME(block) & traits.IMAGE_WITHOUT_COCO_URL(block)
        yield "missing-file-name", "file_name", is_unnamed
    has_width, has_height = (sizes > 0).T
    yield "bad-image-size", "width", ~has_width
    yield "bad-image-size", "height", has_width & ~has_height
    width_is_text = has_width & (block.records["width"] <= 0)
    yield "image-size-as-text", "width", width_is_text
    yield "image-size-as-text", "height", has_height & (block.records["height"] <= 0) & ~width_is_text


def _label_faults(store: Store, block: Block, whole: _Overview) -> Iterator[Marked]:
    is_object = needs_category(store, block)
    if whole.has_classes:
        yield "missing-category", "category_id", is_object & traits.WITHOUT_CATEGORY(block)
    if store.is_results:
        return
    is_quoted = unlisted_in(block, lambda key: respelled(key) in store.categories_by_id)
    yield "category-types-differ", "category_id", is_object & is_quoted
    yield "unknown-category", "category_id", is_object & ~is_quoted & traits.UNLISTED_CATEGORY(block)
    yield "all-crowd", "category_id", ~whole.is_trained[block.annotations["category_index"]]
    if "images" in store.tables:
        yield "orphan-annotation", store.owner_field, ~block.is_image()[block.owners()]
    if not is_panoptic(store):  # where the segments have the ids
        yield "missing-annotation-id", "id", traits.WITHOUT_ID(block)
    keys, has_id = block.id_keys("annotations")
    yield "annotation-id-zero", "id", has_id & (keys == 0)
    yield "ignored-annotation", "ignore", traits.IGNORED(block)
    if whole.has_masks:
        is_single = block.annotations["iscrowd"] == 0
        yield "missing-mask", "segmentation", is_object & is_single & traits.WITHOUT_SEGMENTATION(block)


def _box_faults(store: Store, block: Block, whole: _Overview, sizes: np.ndarray) -> Iterator[Marked]:
    fields, boxes, areas = store.annotations.fields, block.annotations["bbox"], block.annotations["area"]
    if "bbox" in fields or ("segmentation" in fields and not store.is_results):
        yield "missing-box", "bbox", traits.WITHOUT_BOX(block)
    is_finite, shortest = np.isfinite(boxes).all(axis=1), boxes[:, 2:].min(axis=1)
    if not store.is_results:
        yield "missing-area", "area", ~np.isfinite(areas) & ~traits.WITHOUT_BOX(block)
        yield "zero-area", "area", (areas <= 0) & (shortest > 0)
    yield "box-negative", "bbox", is_finite & (shortest < 0)
    yield "box-empty", "bbox", is_finite & (shortest == 0)
    if not whole.has_whole_pixels:
        yield "box-fractions", "bbox", is_finite & (shortest > 0) & (shortest < 1)
    owners = block.owners()
    with np.errstate(invalid="ignore", over="ignore"):
        beyond = (boxes[:, :2] < -_SLACK) | (boxes[:, :2] + boxes[:, 2:] > sizes[owners] + _SLACK)
    has_size = block.is_image() & (sizes > 0).all(axis=1)
    yield "box-outside-image", "bbox", is_finite & beyond.any(axis=1) & has_size[owners]
