"""The constants that Python and the C code share."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

MAX_DEPTH = 100  # deepcopy and pickle still manage such a record under Python's recursion limit

# A store's key table starts with these, in the order of c/packed.h. Any key that it lacks is spelled out.
INDEXED_KEYS = (
    *("id", "image_id", "video_id", "category_id", "area", "bbox", "iscrowd", "ignore", "segmentation", "counts"),
    *("size", "keypoints", "file_name", "width", "height", "coco_url", "bezier_pts", "rec", "language"),
)
SPELLED_KEY = 255

# What `unpack` does with a record's key. Any other number is the key's place in the result, from 1.
SKIP, KEEP, MAX_PLACED = 0, 255, 64

PLACE_BITS = 40  # for `unpack_numbered`: the lower bits of a place are an offset, and the upper ones a block

# What the converter knows of a record, as in c/scan.h. `key` and `check` identify its image: see _store/ids.py.
ROW = np.dtype(
    [
        *((name, "i8") for name in ("key", "check", "position", "id", "category_id")),
        ("area", "f8"),
        ("bbox", "f8", 4),
        *((name, "i4") for name in ("size", "flags", "width", "height", "visible_keypoints", "rec_fill")),
        ("iscrowd", "u1"),
        ("pending", "u1"),
    ],
    align=True,
)


class Pending(IntEnum):
    """What the scanner has left to Python in a row."""

    NOTHING = 0
    IDS = 1
    ALL = 2


class Role(IntEnum):
    """What an array's elements are."""

    NONE = 0  # only checked
    ITEMS = 1  # whole records
    IMAGES = 2
    ANNOTATIONS = 3
    TRACKS = 4  # annotations that belong to a video


class Ending(IntEnum):
    MORE = 0  # the next element starts past the stop
    CLOSED = 1
    STUCK = 2  # the next element is invalid, or the text cuts it short
    TOO_DEEP = 3
