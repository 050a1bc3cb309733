"""COCO-style annotations as memory-mapped Arrow shards that all ranks and workers share."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightcoco._base import old_names
from lightcoco._base.errors import LightCocoError, RecordError, SourceError, StoreError
from lightcoco._base.patching import after_import as _after_import
from lightcoco._base.version import __version__ as __version__

if TYPE_CHECKING:
    from lightcoco._coco.api import COCO
    from lightcoco._open import convert, export, verify
    from lightcoco._records.batching import collate
    from lightcoco._records.dataset import LightCocoDataset
    from lightcoco._share.loading import load
    from lightcoco._share.once.api import share
    from lightcoco._tools.inspect.info import info
    from lightcoco._tools.inspect.show import show
    from lightcoco._tools.reshape.edit import edit
    from lightcoco._tools.reshape.merge import merge
    from lightcoco._tools.reshape.select import split, subset
    from lightcoco._tools.validate.validate import validate
    from lightcoco._tools.watch.watch import watch

__all__ = [
    "COCO",
    "LightCocoDataset",
    "LightCocoError",
    "RecordError",
    "SourceError",
    "StoreError",
    "collate",
    "convert",
    "edit",
    "export",
    "info",
    "load",
    "merge",
    "share",
    "show",
    "split",
    "subset",
    "validate",
    "verify",
    "watch",
]

# Imported on first use, so that the command line and conversion workers never load torch.
_MODULE_OF = {
    "COCO": "_coco.api",
    "LightCocoDataset": "_records.dataset",
    "collate": "_records.batching",
    "convert": "_open",
    "edit": "_tools.reshape.edit",
    "export": "_open",
    "info": "_tools.inspect.info",
    "load": "_share.loading",
    "merge": "_tools.reshape.merge",
    "share": "_share.once.api",
    "show": "_tools.inspect.show",
    "split": "_tools.reshape.select",
    "subset": "_tools.reshape.select",
    "validate": "_tools.validate.validate",
    "verify": "_open",
    "watch": "_tools.watch.watch",
}

old_names.install()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__


# This cannot wait until LightCocoDataset is asked for: by then the catalog may be calling the function that asks.
_after_import("detectron2.data", lambda _: import_module(f"{__name__}._detectron2.hooks").install())
