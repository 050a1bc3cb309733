"""Telling what kind of annotation file an object is, from its top-level keys and its first annotation."""

from __future__ import annotations

from typing import Container, Literal, NamedTuple

from lightcoco._kernel.layout import Role
from lightcoco._store.reader import Store


class Shape(NamedTuple):
    top_level: Literal["object", "list", "lines", "value"]
    kind: Literal["coco", "videos", "items"]
    roles: dict[str, Role]  # by top-level key, the arrays that become tables


RESULTS = Shape("list", "coco", {})
LIST = Shape("list", "items", {})
LINES = Shape("lines", "items", {})
ONE_RECORD = Shape("value", "items", {})


def shape_of_list(first: Container[str] | None) -> Shape:
    return RESULTS if first is None or ("image_id" in first and "annotations" not in first) else LIST


def shape_of_object(
    keys: Container[str], arrays: Container[str], first: Container[str] | None, named_as_lines: bool
) -> Shape | None:
    """`arrays` are the keys whose value is one, and `first` the keys of the first annotation. None if it is unknown."""
    if "images" not in arrays:
        if "videos" in arrays and (first is None or ("video_id" in first and "image_id" not in first)):
            return Shape("object", "videos", {"videos": Role.IMAGES, "annotations": Role.TRACKS})  # YouTube-VIS
        if first is not None and "paragraphs" in first:  # HierText
            return Shape("object", "items", {"annotations": Role.ITEMS})
        if "data_list" in arrays and "annotations" not in arrays:  # mmengine
            return Shape("object", "items", {"data_list": Role.ITEMS})
        if named_as_lines and "image_id" not in (first or ()):
            return LINES
        if "image" in keys and "annotations" in arrays:  # SA-1B
            return ONE_RECORD
        if "annotations" not in arrays:
            return None
    return Shape("object", "coco", {"images": Role.IMAGES, "annotations": Role.ANNOTATIONS})


def is_misread(store: Store, named_as_lines: bool) -> bool:
    """Whether this is a version 1 store of a file that is no COCO document. It has "0 images", and serves nothing."""
    if store.contents.version > 1 or "images" in store.tables:
        return False
    first = None
    for block in store.blocks:
        for row in (block.annotations["position"] == 0).nonzero()[0].tolist():
            first = block.annotation(row)
    if store.is_results:
        return shape_of_list(first) != RESULTS
    arrays = [key for key in store.member_keys if store.member_text(key)[:1] == b"["]
    shape = shape_of_object(store.member_keys, arrays, first, named_as_lines)
    return shape is not None and shape.kind != "coco"
