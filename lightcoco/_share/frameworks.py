"""detectron2 and mmengine pickle a whole list into each rank's memory. Given a mapped list, they need not."""

from __future__ import annotations

import functools
import inspect
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any, Callable

from lightcoco._share.containers.fresh import FreshList
from lightcoco._share.containers.sequences import SharedList, SharedSequence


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


_waiting: dict[str, Callable[[Any], None]] = {
    "detectron2.data.common": _adapt_detectron2,
    "mmengine.dataset.base_dataset": _adapt_mmengine,
}


class _AfterImport(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        adapt = _waiting.pop(name)
        # Other finders may want to hear of this import too.
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), adapt(module))[0]
        return spec


_FINDER = _AfterImport()


def adapt() -> None:
    """Now for what has been imported, and on import for the rest."""
    for name in [name for name in _waiting if name in sys.modules]:
        _waiting.pop(name)(sys.modules[name])
    if _waiting and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
