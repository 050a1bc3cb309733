"""Which files the COCO classes of pycocotools and its kin read from a store. `_serve/coco/serving.py` says how."""

from __future__ import annotations

import os
from types import ModuleType
from typing import TYPE_CHECKING

from lightcoco._base.errors import LightCocoError
from lightcoco._move import job
from lightcoco._serve.coco import classes as coco_classes

if TYPE_CHECKING:
    from lightcoco._store.reader import Store

SMALLEST = 32_000_000  # bytes. Smaller files load in about a second, and some evaluators write one for each call


def install(library: ModuleType) -> None:
    coco_classes.hook(store_for, library)


def store_for(library: ModuleType, file: str, is_registered: bool = False) -> Store | None:
    """None if the class is to load the file itself. The log then says why, unless the file is small or missing."""
    label = coco_classes.label(library, file)
    if job.is_leaving():
        return None
    if job.leaves_ground_truth(file):
        job.left_alone(label, "--leave covers it")
        return None
    smallest = 0 if job.options.pycocotools else SMALLEST
    if not (is_registered or (os.path.isfile(file) and os.path.getsize(file) >= smallest)):
        return None
    from lightcoco._serve.coco import serving

    try:
        store = serving.checked_store(library, file, is_registered, job.options.pycocotools)
    except (LightCocoError, OSError) as error:
        job.left_alone(label, str(error))
        return None
    job.serving(f"serving {label} from {store.path}")
    return store
