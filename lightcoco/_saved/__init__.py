"""The names in users' pickles from earlier releases. states.py has the classes whose saved state has changed too.

They also name `Store.open_later` and `_base/errors.py`, which must stay where they are. If the module of a public name
moves, add it to `_GONE`.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from lightcoco._base.patching import after_import

# The modules that are gone, by their package.
_GONE = {
    "": "_checks _coco _detectron2 _errors _inspect _open _records _reshape _share _watch",
    "._checks": "validate",
    "._coco": "api data_list document image_filter index views",
    "._convert": "api",
    "._detectron2": "edits training",
    "._inspect": "info show",
    "._records": "batching dataset detection formats lvis panoptic selection text",
    "._reshape": "merge select",
    "._run.detectron2": "lists training",
    "._run.pycocotools": "contents records",
    "._share": "api containers once result",
    "._share.containers": "codec fresh keeper mappings sequences slots source variants",
    "._share.once": "api",
    "._share.result": "reader",
    "._tools.reshape": "select",
    "._watch": "watch",
}
# Where their names are today. pickle asks every module for names, so any other name must import nothing.
_HOMES = {
    "": "COCO LightCocoDataset LightCocoError RecordError SourceError StoreError collate convert export info merge "
    "share show split subset validate verify watch",
    "._containers": "SharedDefaultDict SharedDict SharedList SharedOrderedDict SharedTuple Slots Source",
    "._containers.codec": "tensor_of view_of",
    "._containers.fresh": "_Pickles",
    "._serve.detectron2.lists": "StoreList",
    "._serve.detectron2.training": "WithProposals",
    "._serve.mmdet": "ImageFilter",
    "._serve.records.batching": "_arrive",
    "._serve.records.detection": "Detectron2Format OneClassFormat",
    "._serve.records.formats": "CocoFormat ItemFormat",
    "._serve.records.lvis": "LvisFormat",
    "._serve.records.panoptic": "PanopticFormat",
    "._serve.records.selection": "Filter",
    "._saved.datasets": "InPlaceOfList Joined",
    "._saved.states": "ResultFile Span Keeper _Snapshot FreshList TextFormat Index DataList _DataList Document "
    "Unparsed ImageList AnnotationList SortedImageIds Images Annotations AnnotationsByImage ImagesByCategory Records "
    "ImageIds AnnotationIds AnnotatedImageIds CategoryIds ImageIdsByCategory _Indexed _IndexedDefault",
}


def _find(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"lightcoco{module}"), name)
    raise AttributeError(name)


def _find_in_mmdet(name: str) -> Any:
    """That module is public, so it must not answer to the other names."""
    if name != "_DataList":
        raise AttributeError(f"module 'lightcoco.mmdet' has no attribute {name!r}")
    return _find(name)


def install() -> None:
    for package, modules in _GONE.items():
        for name in modules.split():
            module = sys.modules[f"lightcoco{package}.{name}"] = ModuleType(f"lightcoco{package}.{name}")
            vars(module)["__getattr__"] = _find
    after_import("lightcoco.mmdet", lambda module: vars(module).update(__getattr__=_find_in_mmdet))
