"""detectron2 and mmengine would pickle all of a stand-in's records into each rank."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from lightcoco._base.patching import after_import
from lightcoco._containers import FreshList, SharedList, SharedSequence
from lightcoco._containers.serialized import serialize

pickle_to_file: Callable[[list[Any]], Any] | None = None  # for real lists, which only `lightcoco run` takes over


def _adapt_detectron2(module: Any) -> None:
    original = module.DatasetFromList.__init__
    packed = functools.partial(module.DatasetFromList, copy=False)  # so that reads are fresh after unpickling too

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **named: Any) -> None:
        call = inspect.signature(original).bind(self, *arguments, **named)
        call.apply_defaults()
        method = getattr(module, "_DEFAULT_DATASET_FROM_LIST_SERIALIZE_METHOD", original)  # which may be the user's
        is_default = call.arguments["serialize"] is True and getattr(method, "__module__", None) == module.__name__
        if type(call.arguments["lst"]) is list and is_default and pickle_to_file:
            call.arguments["lst"] = pickle_to_file(call.arguments["lst"])
        if isinstance(call.arguments["lst"], SharedSequence) and call.arguments["serialize"]:
            call.arguments.update(lst=FreshList(call.arguments["lst"], packed), copy=False, serialize=False)
        original(*call.args, **call.kwargs)

    module.DatasetFromList.__init__ = __init__


def _adapt_mmengine(module: Any) -> None:
    original = module.BaseDataset._serialize_data

    @functools.wraps(original)
    def _serialize_data(self: Any) -> Any:
        return serialize(self.data_list) if isinstance(self.data_list, SharedList) else original(self)

    module.BaseDataset._serialize_data = _serialize_data


@functools.lru_cache(maxsize=None)  # once a process
def adapt_detectron2() -> None:
    after_import("detectron2.data.common", _adapt_detectron2)


@functools.lru_cache(maxsize=None)
def adapt_mmengine() -> None:
    after_import("mmengine.dataset.base_dataset", _adapt_mmengine)
