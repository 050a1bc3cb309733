"""COCO-style annotations as memory-mapped Arrow shards that all ranks and workers share."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightcoco._errors import LightCocoError, RecordError, SourceError, StoreError

if TYPE_CHECKING:
    from lightcoco._checks.validate import validate
    from lightcoco._coco.api import COCO
    from lightcoco._convert.api import convert, export, verify
    from lightcoco._inspect.info import info
    from lightcoco._inspect.show import show
    from lightcoco._records.batching import collate
    from lightcoco._records.dataset import LightCocoDataset
    from lightcoco._reshape.merge import merge
    from lightcoco._reshape.select import split, subset
    from lightcoco._watch.watch import watch

__version__ = "0.1.0"

__all__ = [
    "COCO",
    "LightCocoDataset",
    "LightCocoError",
    "RecordError",
    "SourceError",
    "StoreError",
    "collate",
    "convert",
    "export",
    "info",
    "merge",
    "show",
    "split",
    "subset",
    "validate",
    "verify",
    "watch",
]

# Imported on first use, so that the command line and conversion workers never load torch.
_HOMES = {
    "COCO": "_coco.api",
    "LightCocoDataset": "_records.dataset",
    "collate": "_records.batching",
    "convert": "_convert.api",
    "export": "_convert.api",
    "info": "_inspect.info",
    "merge": "_reshape.merge",
    "show": "_inspect.show",
    "split": "_reshape.select",
    "subset": "_reshape.select",
    "validate": "_checks.validate",
    "verify": "_convert.api",
    "watch": "_watch.watch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
