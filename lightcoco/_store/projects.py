"""What the format knows about DeepSolo and LVIS. It is frozen: add nothing here, since `share` serves any project."""

from __future__ import annotations

from lightcoco._store.traits import Trait

LANGUAGES = ("Arabic", "Bangla", "Chinese", "Hindi", "Japanese", "Korean", "Latin", "Symbols")  # DeepSolo++'s

IMAGE_WITHOUT_COCO_URL = Trait("images", "coco_url", 1 << 8)
BAD_CURVE = Trait("annotations", "bezier_pts", 1 << 19)
BAD_LANGUAGE = Trait("annotations", "language", 1 << 20)
