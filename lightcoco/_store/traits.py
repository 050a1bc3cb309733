"""What the index knows about a record's content, by name, so that readers need not know how it is kept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lightcoco._store import flags

if TYPE_CHECKING:
    from lightcoco._store.block import Block


@dataclass(frozen=True)
class Trait:
    """Something about one field. Called with a block, it tells which rows of its table have it."""

    table: str
    field: str
    any_of: int
    none_of: int = 0

    def __call__(self, block: Block) -> np.ndarray:
        bits = block.table(self.table)["flags"]
        return (bits & self.any_of != 0) & (bits & self.none_of == 0)


IMAGE_WITHOUT_ID = Trait("images", "id", flags.NO_ID, flags.NO_IMAGE)
IMAGE_WITHOUT_SIZE = Trait("images", "width", flags.NO_SIZE)
IMAGE_WITHOUT_FILE_NAME = Trait("images", "file_name", flags.NO_FILE_NAME)
IMAGE_ID_NOT_A_NUMBER = Trait("images", "id", flags.HASHED_ID, flags.NO_IMAGE)  # or not a whole one
IMAGE_WITH_ODD_ID = Trait("images", "id", flags.ID_NOT_INT, flags.NO_IMAGE)  # not written as an integer
REPEATED_IMAGE = Trait("images", "id", flags.SUPERSEDED)  # a later image has its id

WITHOUT_ID = Trait("annotations", "id", flags.NO_ID)
WITHOUT_IMAGE_ID = Trait("annotations", "image_id", flags.NO_IMAGE_ID)
ODD_IMAGE_ID = Trait("annotations", "image_id", flags.IMAGE_ID_NOT_INT)  # not written as an integer
WITHOUT_CATEGORY = Trait("annotations", "category_id", flags.NO_CATEGORY)
WITHOUT_INTEGER_CATEGORY = Trait("annotations", "category_id", flags.NO_CATEGORY | flags.HASHED_CATEGORY)
WITHOUT_LISTED_CATEGORY = Trait("annotations", "category_id", flags.UNKNOWN_CATEGORY)
UNLISTED_CATEGORY = replace(WITHOUT_LISTED_CATEGORY, none_of=flags.NO_CATEGORY)  # it does have a category_id
IGNORED = Trait("annotations", "ignore", flags.IGNORE)
WITHOUT_BOX = Trait("annotations", "bbox", flags.NO_BOX)
EMPTY_BOX = Trait("annotations", "bbox", flags.EMPTY_BOX)
ODD_BOX = Trait("annotations", "bbox", flags.ODD_BOX, flags.NO_BOX)  # present, but not four numbers
MAYBE_ODD_BOX = Trait("annotations", "bbox", flags.ODD_BOX | flags.EXACT, flags.NO_BOX)  # odd, or perhaps infinite
WITHOUT_SEGMENTATION = Trait("annotations", "segmentation", flags.NO_SEGMENTATION)
BAD_SEGMENTATION = Trait("annotations", "segmentation", flags.BAD_SEGMENTATION)
BAD_POLYGON_LIST = replace(BAD_SEGMENTATION, none_of=flags.RLE)
SOME_BAD_POLYGON = Trait("annotations", "segmentation", flags.SOME_BAD_POLYGON)
NO_USABLE_POLYGON = Trait("annotations", "segmentation", flags.NO_USABLE_POLYGON)
NOT_PLAIN_POLYGONS = Trait("annotations", "segmentation", flags.NOT_PLAIN_POLYGONS | flags.BAD_SEGMENTATION)
BAD_KEYPOINTS = Trait("annotations", "keypoints", flags.BAD_KEYPOINTS)

# What the format knows about DeepSolo and LVIS. It is frozen: add nothing, since `lightcoco run` serves any project.
LANGUAGES = ("Arabic", "Bangla", "Chinese", "Hindi", "Japanese", "Korean", "Latin", "Symbols")  # DeepSolo++'s
IMAGE_WITHOUT_COCO_URL = Trait("images", "coco_url", 1 << 8)
BAD_CURVE = Trait("annotations", "bezier_pts", 1 << 19)
BAD_LANGUAGE = Trait("annotations", "language", 1 << 20)
