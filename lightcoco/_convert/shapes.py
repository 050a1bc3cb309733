"""Telling what kind of annotation file this is, from its top-level keys and its first annotation."""

from __future__ import annotations

import re
from typing import Container, Literal, Mapping, NamedTuple

from lightcoco._kernel.layout import Role
from lightcoco._store.reader import Store


class Shape(NamedTuple):
    top_level: Literal["object", "list", "lines", "value"]
    kind: Literal["coco", "videos", "items"]
    roles: dict[str, Role]  # by top-level key, the arrays that become tables


COCO = Shape("object", "coco", {"images": Role.IMAGES, "annotations": Role.ANNOTATIONS})
VIDEOS = Shape("object", "videos", {"videos": Role.IMAGES, "annotations": Role.TRACKS})
RESULTS = Shape("list", "coco", {})
LIST = Shape("list", "items", {})
LINES = Shape("lines", "items", {})
ONE_RECORD = Shape("value", "items", {})


def is_named_as_lines(name: str) -> bool:
    return re.search(r"\.jsonl(\.gz|\.zst)?($|\?)", name, re.IGNORECASE) is not None


def shape_of_list(first: Container[str] | None) -> Shape:
    return RESULTS if first is None or ("image_id" in first and "annotations" not in first) else LIST


def shape_of_object(openers: Mapping[str, bytes], first: Container[str] | None, name: str) -> Shape | None:
    """From the first byte of each top-level value, and the keys of the first annotation. None if it is unknown."""
    arrays = {key for key, opener in openers.items() if opener == b"["}
    has_images = openers.get("images", b"n") != b"n"  # null counts as absent
    if not has_images and first is not None and "paragraphs" in first:  # HierText
        return Shape("object", "items", {"annotations": Role.ITEMS})
    if not has_images and "data_list" in arrays and "annotations" not in arrays:  # mmengine
        return Shape("object", "items", {"data_list": Role.ITEMS})
    # A line may well have its own list of images, or of annotations. A document has several such lists.
    if is_named_as_lines(name) and len(arrays & {"images", "videos", "annotations", "categories"}) < 2:
        return LINES
    if not has_images and "videos" in arrays and (first is None or ("video_id" in first and "image_id" not in first)):
        return VIDEOS
    if not has_images and openers.get("image") == b"{" and "annotations" in arrays:  # SA-1B
        return ONE_RECORD
    return COCO if arrays & {"images", "annotations"} else None


def shape_of_store(store: Store) -> Shape:
    contents = store.contents
    if contents.top_level != "object":
        return Shape(contents.top_level, contents.kind, {})
    if store.is_items:
        return Shape("object", "items", {contents.images_key: Role.ITEMS})
    return VIDEOS if contents.kind == "videos" else COCO


def is_misread(store: Store, name: str) -> bool:
    """Whether this is a version 1 store of a file that is no COCO document. It has "0 images", and serves nothing."""
    if store.contents.version > 1 or "images" in store.tables:
        return False
    first = None
    for block in store.blocks:
        for row in (block.annotations["position"] == 0).nonzero()[0].tolist():
            first = block.annotation(row)
    if store.is_results:
        return shape_of_list(first) != RESULTS
    return shape_of_object({key: bytes(store.member_text(key)[:1]) for key in store.member_keys}, first, name) != COCO
