"""Every mmengine dataset loads in its `full_init`.

mmdet's CocoDataset is served from a store. For other code that lightcoco knows, one rank on each node runs it.
"""

from __future__ import annotations

import functools
import inspect
import logging
import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lightcoco._base import log
from lightcoco._base.errors import RecordError
from lightcoco._base.fingerprint import fingerprint, is_unpatched
from lightcoco._base.patching import replaced
from lightcoco._move import builders, job
from lightcoco._run import datasets, pycocotools
from lightcoco._serve.coco.classes import CLASSES

# The methods that `full_init` reaches.
_LOADING = (
    *("full_init", "load_data_list", "parse_data_info", "load_proposals", "filter_data"),
    *("_get_unserialized_subset", "_serialize_data"),
)
# Versions that have been read, and whose result follows from their arguments and files alone. To add one, read those
# methods, and print `fingerprint_of` its class.
_COCO_DATASET = "bdfe7fae6442855972bbff9259d0a32fca6a1a7a3c162db168f96f9f"  # of mmdet 3.3 on mmengine 0.10.7
_KNOWN = {
    _COCO_DATASET,
    "bdfe7fae560856cd72bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # LVISV05Dataset
    "bdfe7faea90353da72bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # LVISV1Dataset
    "bdfe7fae45af5c6372bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # Objects365V1Dataset
    "bdfe7fae4457e00472bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # Objects365V2Dataset
    "bdfe7faef0772c7c62e901fd59d0a32f4fd70c773c162db168f96f9f",  # ODVGDataset
}
_LIBRARIES = ("mmdet.datasets.", "mmengine.dataset.", "torch.", "typing", "builtins")  # where their bases are
# What those classes read a file with.
_READERS = {"mmdet.datasets.api_wrappers.coco_api": "COCO", "pycocotools.coco": "COCO", "lvis.lvis": "LVIS"}

_loading: set[int] = set()  # ids of the datasets whose outermost `full_init` is running


def install(module: ModuleType) -> None:
    # mmdet's and mmpose's classes have a `full_init` of their own, which need not call their base's.
    module.BaseDataset.full_init = _hook(module.BaseDataset.full_init)
    datasets.hook_subclasses(module.BaseDataset, ["full_init"], _hook)


def _hook(original: Any) -> Any:
    @functools.wraps(original)
    def full_init(self: Any, *arguments: Any, **named: Any) -> Any:
        call = functools.partial(original, self, *arguments, **named)
        if getattr(self, "_fully_initialized", False) or id(self) in _loading:
            return call()
        _loading.add(id(self))
        try:
            return _load(self, call)
        finally:
            _loading.remove(id(self))

    return full_init


def _load(dataset: Any, call: functools.partial[Any]) -> Any:
    kind = type(dataset)
    if any(base.__module__ == "lightcoco.mmdet" for base in kind.__mro__):
        job.met(job.SERVED)
        return call()
    is_left = job.leaves_file(getattr(dataset, "ann_file", None))
    with datasets.building(dataset, is_left):
        is_known = not is_left and _is_known(dataset)
        if is_known and fingerprint_of(kind) == _COCO_DATASET and (steps := _lazy_steps(dataset)):
            with ExitStack() as stack:
                for name, step in steps.items():
                    stack.enter_context(replaced(dataset, name, lambda _, step=step: step))  # type: ignore[misc]
                return call()
        if is_known or (job.options.cache and not is_left):
            return builders.call_shared(call, kind.__name__, unasked=True)
        return call()


def _lazy_steps(dataset: Any) -> dict[str, Any]:
    """What takes the place of each method that a CocoDataset's `full_init` calls, if a store can serve it."""
    library = sys.modules["pycocotools.coco"]
    is_local = isinstance(dataset.ann_file, str) and not dataset.backend_args
    if not is_local or dataset.proposal_file is not None:
        return {}
    if library.__name__ not in CLASSES or not (store := pycocotools.store_for(library, dataset.ann_file)):
        return {}
    from lightcoco._containers import serialized
    from lightcoco._serve.coco.index import Index
    from lightcoco._serve.mmdet import data_list

    if reason := data_list.obstacle(dataset, index := Index(store)):
        log.once(
            f"{type(dataset).__name__} parses all of {dataset.ann_file!r} at the start, since {reason}", logging.INFO
        )
        return {}
    try:
        records = data_list.load(dataset, dataset.COCOAPI(dataset.ann_file), index)
    except RecordError:  # mmdet will raise its own
        return {}
    serialize = dataset._serialize_data
    return {
        "load_data_list": lambda: records,
        "filter_data": lambda: data_list.filtered(dataset, is_as_loaded=True),
        "_get_unserialized_subset": lambda indices: data_list.subset(dataset.data_list, indices),
        # mmengine raises for an empty list.
        "_serialize_data": lambda: serialized.serialize(dataset.data_list) if dataset.data_list else serialize(),
    }


def _is_known(dataset: Any) -> bool:
    readers = [(sys.modules[module], name) for module, name in _READERS.items() if module in sys.modules]
    return (
        fingerprint_of(type(dataset)) in _KNOWN
        and vars(dataset).keys().isdisjoint(_LOADING)
        and all(is_unpatched(getattr(module, name), module) for module, name in readers)
        and getattr(dataset, "COCOAPI", None) in (None, *(getattr(module, name) for module, name in readers))
    )


def fingerprint_of(kind: type) -> str | None:
    """Of the loading methods. A subclass counts as its base if it adds only data, such as other classes."""
    own = (each for base in kind.__mro__ if not base.__module__.startswith(_LIBRARIES) for each in vars(base).values())
    if any(inspect.isfunction(each) or isinstance(each, (property, staticmethod, classmethod)) for each in own):
        return None
    # `join_path` names a table of file systems, which fills as they are used.
    parts = [fingerprint(getattr(kind, name, None), ["join_path"]) for name in _LOADING]
    return None if None in parts else "".join(str(part)[:8] for part in parts)
