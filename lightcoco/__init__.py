"""COCO-style annotations as memory-mapped Arrow shards that all ranks and workers share."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightcoco._errors import LightCocoError, RecordError, SourceError, StoreError

if TYPE_CHECKING:
    from lightcoco._convert.api import convert, export, verify
    from lightcoco._records.batching import collate
    from lightcoco._records.dataset import LightCocoDataset

__version__ = "0.1.0"

__all__ = [
    "LightCocoDataset",
    "LightCocoError",
    "RecordError",
    "SourceError",
    "StoreError",
    "collate",
    "convert",
    "export",
    "verify",
]

# Imported on first use, so that the command line and conversion workers never load torch.
_HOMES = {
    "LightCocoDataset": "_records.dataset",
    "collate": "_records.batching",
    "convert": "_convert.api",
    "export": "_convert.api",
    "verify": "_convert.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
