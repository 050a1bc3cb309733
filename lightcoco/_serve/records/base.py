"""torch's Dataset where torch is installed. detectron2 materialises any sequence that is not one."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or find_spec("torch") is None:
    Dataset = object
else:
    from torch.utils.data import Dataset

__all__ = ["Dataset"]
