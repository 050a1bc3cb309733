"""The names that users' pickles hold, of classes that have moved or gone since."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MIGRATED = "_old_pickles"  # for a class whose state has changed too
# An old module, today's, and the names. pickle asks every module for names, so any other must import nothing.
_MOVED = [
    ("_coco.document", _MIGRATED, "Document Unparsed"),
    ("_coco.views", _MIGRATED, "ImageList AnnotationList SortedImageIds"),
    ("_coco.views", _MIGRATED, "Images Annotations AnnotationsByImage ImagesByCategory"),
    ("_detectron2.edits", "_detectron2.lists", "InPlaceOfList"),
    ("_run.detectron2.lists", "_detectron2.lists", "StoreList"),
    ("_run.detectron2.training", "_detectron2.training", "Joined WithProposals"),
    ("_run.pycocotools.contents", _MIGRATED, "_Indexed _IndexedDefault"),
    ("_run.pycocotools.records", _MIGRATED, "Records ImageIdsByCategory"),
    ("_run.pycocotools.records", _MIGRATED, "ImageIds AnnotationIds AnnotatedImageIds CategoryIds"),
    ("_share.containers", _MIGRATED, ""),
    ("_share.containers.codec", "_containers.codec", "view_of tensor_of"),
    ("_share.containers.fresh", _MIGRATED, "_Snapshot"),
    ("_share.containers.fresh", "_containers.fresh", "FreshList _Pickles"),
    ("_share.containers.keeper", _MIGRATED, "Keeper"),
    ("_share.containers.mappings", "_containers.mappings", "SharedDict"),
    ("_share.containers.sequences", "_containers.sequences", "SharedList SharedTuple"),
    ("_share.containers.slots", "_containers.slots", "Slots"),
    ("_share.containers.source", "_containers.keeper", "Source"),
    ("_share.containers.variants", "_containers.mappings", "SharedDefaultDict SharedOrderedDict"),
]


def _find(module: str, name: str) -> Any:
    for old, new, names in _MOVED:
        if old == module and name in names.split():
            return getattr(import_module(f"lightcoco.{new}"), name)
    raise AttributeError(f"module 'lightcoco.{module}' has no attribute {name!r}")


def install() -> None:
    for old, _, _ in _MOVED:
        module = sys.modules[f"lightcoco.{old}"] = ModuleType(f"lightcoco.{old}")
        vars(module)["__getattr__"] = partial(_find, old)
