"""What users' pickles from earlier releases name: here the classes that have moved, and in states.py the others."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MIGRATED = "_saved.states"
_GONE_PACKAGES = ("_coco", "_detectron2", "_records", "_share", "_share.containers", "_share.result")
# An old module, today's, and the names. pickle asks every module for names, so any other must import nothing.
_MOVED = [
    ("_coco.api", "_serve.coco.api", "COCO"),
    ("_coco.data_list", "_serve.mmdet.data_list", "DataList"),
    ("_coco.document", _MIGRATED, "Document Unparsed"),
    ("_coco.image_filter", "_serve.mmdet.image_filter", "ImageFilter"),
    ("_coco.index", "_serve.coco.index", "Index"),
    ("_coco.views", _MIGRATED, "ImageList AnnotationList SortedImageIds"),
    ("_coco.views", _MIGRATED, "Images Annotations AnnotationsByImage ImagesByCategory"),
    ("_detectron2.edits", "_serve.detectron2.lists", "InPlaceOfList"),
    ("_detectron2.training", "_serve.detectron2.training", "Joined WithProposals"),
    ("_open", "_places.opening", "convert export verify"),
    ("_records.batching", "_serve.records.batching", "collate"),
    ("_records.dataset", "_serve.records.dataset", "LightCocoDataset"),
    ("_records.detection", "_serve.records.detection", "Detectron2Format OneClassFormat"),
    ("_records.formats", "_serve.records.formats", "CocoFormat ItemFormat"),
    ("_records.lvis", "_serve.records.lvis", "LvisFormat"),
    ("_records.panoptic", "_serve.records.panoptic", "PanopticFormat"),
    ("_records.selection", "_serve.records.selection", "Filter"),
    ("_records.text", "_serve.records.text", "TextFormat"),
    ("_run.detectron2.lists", "_serve.detectron2.lists", "StoreList"),
    ("_run.detectron2.training", "_serve.detectron2.training", "Joined WithProposals"),
    ("_run.pycocotools.contents", _MIGRATED, "_Indexed _IndexedDefault"),
    ("_run.pycocotools.records", _MIGRATED, "Records ImageIdsByCategory"),
    ("_run.pycocotools.records", _MIGRATED, "ImageIds AnnotationIds AnnotatedImageIds CategoryIds"),
    ("_share.containers.codec", "_containers.codec", "view_of tensor_of"),
    ("_share.containers.fresh", _MIGRATED, "_Snapshot"),
    ("_share.containers.fresh", "_containers.fresh", "FreshList _Pickles"),
    ("_share.containers.keeper", _MIGRATED, "Keeper"),
    ("_share.containers.mappings", "_containers.mappings", "SharedDict"),
    ("_share.containers.sequences", "_containers.sequences", "SharedList SharedTuple"),
    ("_share.containers.slots", "_containers.slots", "Slots"),
    ("_share.containers.source", "_containers.keeper", "Source"),
    ("_share.containers.variants", "_containers.mappings", "SharedDefaultDict SharedOrderedDict"),
    ("_share.result.reader", _MIGRATED, "ResultFile Span"),
]


def _find(module: str, name: str) -> Any:
    for old, new, names in _MOVED:
        if old == module and name in names.split():
            return getattr(import_module(f"lightcoco.{new}"), name)
    raise AttributeError(f"module 'lightcoco.{module}' has no attribute {name!r}")


def install() -> None:
    for old in (*_GONE_PACKAGES, *(row[0] for row in _MOVED)):
        module = sys.modules[f"lightcoco.{old}"] = ModuleType(f"lightcoco.{old}")
        vars(module)["__getattr__"] = partial(_find, old)
