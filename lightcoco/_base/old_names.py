"""The modules that users' pickles name, and that have moved or gone since. Their new ones load only when asked for."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MIGRATED = "_old_pickles"  # for a class whose state has changed too
# An old module, and where to look for its classes, in order.
_MOVED = {
    "_coco.document": [_MIGRATED],
    "_coco.views": [_MIGRATED],
    "_detectron2.edits": ["_detectron2.lists"],
    "_run.detectron2.lists": ["_detectron2.lists"],
    "_run.detectron2.training": ["_detectron2.training"],
    "_run.pycocotools.contents": [_MIGRATED],
    "_run.pycocotools.records": [_MIGRATED],
    "_share.containers": [],
    "_share.containers.codec": ["_containers.codec"],
    "_share.containers.fresh": [_MIGRATED, "_containers.fresh"],
    "_share.containers.keeper": [_MIGRATED],
    "_share.containers.mappings": ["_containers.mappings"],
    "_share.containers.sequences": ["_containers.sequences"],
    "_share.containers.slots": ["_containers.slots"],
    "_share.containers.source": ["_containers.keeper"],
    "_share.containers.variants": ["_containers.mappings"],
}


def find(homes: list[str], name: str) -> Any:
    """A `__getattr__` for an old module."""
    for home in () if name.startswith("__") else homes:
        if name in (found := vars(import_module(f"lightcoco.{home}"))):
            return found[name]
    raise AttributeError(name)


def install() -> None:
    for old, homes in _MOVED.items():
        module = sys.modules[f"lightcoco.{old}"] = ModuleType(f"lightcoco.{old}")
        vars(module)["__getattr__"] = partial(find, homes)
