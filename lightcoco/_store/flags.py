"""Bits of the `flags` columns. They are part of the format: see docs/reference/format.md. projects.py has the rest."""

# Both tables
EXACT = 1 << 0  # holds NaN, Infinity, a huge number or a lone surrogate: only the `json` module reads it right
NO_ID = 1 << 1  # absent, or a list or object, which cannot be a dict key
ID_NOT_INT = 1 << 2

# Records
HASHED_ID = 1 << 3  # the id equals no 64-bit integer, so rows are not in the order of ids
NO_IMAGE = 1 << 4  # the row only holds orphan annotations
SUPERSEDED = 1 << 5  # the next row repeats this id
NO_FILE_NAME = 1 << 6
NO_SIZE = 1 << 7

# Annotations
NO_IMAGE_ID = 1 << 3
IMAGE_ID_NOT_INT = 1 << 4
NO_CATEGORY = 1 << 5
HASHED_CATEGORY = 1 << 6
UNKNOWN_CATEGORY = 1 << 7
ODD_CROWD = 1 << 8  # `iscrowd` is absent, or neither 0 nor 1
IGNORE = 1 << 9
NO_BOX = 1 << 10
EMPTY_BOX = 1 << 11  # present, but null, empty or without a length
ODD_BOX = 1 << 12  # anything but four numbers
NO_SEGMENTATION = 1 << 13
RLE = 1 << 14
SOME_BAD_POLYGON = 1 << 15
NO_USABLE_POLYGON = 1 << 16
BAD_SEGMENTATION = 1 << 17
BAD_KEYPOINTS = 1 << 18

NOT_PLAIN_POLYGONS = NO_SEGMENTATION | RLE | SOME_BAD_POLYGON
