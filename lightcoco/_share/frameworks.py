"""Libraries that need to know a stand-in.

detectron2 and mmengine would pickle all its records into each rank. torch goes by a value's exact type.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections import OrderedDict, defaultdict
from types import SimpleNamespace
from typing import Any

from lightcoco._base.imports import after_import
from lightcoco._base.serialisers import adapt_serialisers
from lightcoco._share.containers.fresh import FreshList
from lightcoco._share.containers.mappings import SharedDict
from lightcoco._share.containers.sequences import SharedList, SharedSequence, SharedTuple
from lightcoco._share.containers.variants import SharedDefaultDict, SharedOrderedDict


def _adapt_detectron2(module: Any) -> None:
    original = module.DatasetFromList.__init__

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **named: Any) -> None:
        given = inspect.signature(original).bind(self, *arguments, **named)
        given.apply_defaults()
        if isinstance(given.arguments["lst"], SharedSequence) and given.arguments["serialize"]:
            given.arguments.update(lst=given.arguments["lst"].fresh(), copy=False, serialize=False)
        original(*given.args, **given.kwargs)

    module.DatasetFromList.__init__ = __init__


def _serialized(records: FreshList) -> Any:
    original = sys.modules["mmengine.dataset.base_dataset"].BaseDataset._serialize_data
    return inspect.unwrap(original)(SimpleNamespace(data_list=SharedList.over(records)))


def _adapt_mmengine(module: Any) -> None:
    original = module.BaseDataset._serialize_data

    @functools.wraps(original)
    def _serialize_data(self: Any) -> Any:
        from lightcoco._share.api import share

        if not isinstance(self.data_list, SharedList):
            return original(self)
        arrays = share(_serialized)(self.data_list.fresh())  # subsets are cut from these, so they must be real arrays
        self.data_list.clear()
        return arrays

    module.BaseDataset._serialize_data = _serialize_data


def treat_as(stand_in: type, real: type) -> None:
    """Have torch's `tree_map` and its like enter the class as they enter `real`, and not take it for a leaf."""

    def register(pytree: Any) -> None:
        if real in pytree.SUPPORTED_NODES:
            pytree.SUPPORTED_NODES[stand_in] = pytree.SUPPORTED_NODES[real]

    after_import("torch.utils._pytree", register)


@functools.lru_cache(maxsize=None)  # once a process
def adapt() -> None:
    adapt_serialisers()
    treat_as(SharedList, list)
    treat_as(SharedTuple, tuple)
    treat_as(SharedDict, dict)
    treat_as(SharedDefaultDict, defaultdict)
    treat_as(SharedOrderedDict, OrderedDict)
    after_import("detectron2.data.common", _adapt_detectron2)
    after_import("mmengine.dataset.base_dataset", _adapt_mmengine)
