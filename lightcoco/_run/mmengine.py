"""Every mmengine dataset loads in its `full_init`.

mmdet's CocoDataset is served from a store. For other code that lightcoco knows, one rank on each node runs it.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from lightcoco._move import builders, job
from lightcoco._run import datasets, pycocotools
from lightcoco._serve import known
from lightcoco._serve.coco.classes import CLASSES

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
    with datasets.building_outermost(dataset, is_left):
        version = None if is_left else known.mmdet_version(dataset)
        if version == known.COCO_DATASET and _is_served(dataset, call):
            return None
        if version or (job.options.cache and not is_left):
            return builders.call_shared(call, kind.__name__, unasked=True)
        return call()


def _is_served(dataset: Any, call: functools.partial[Any]) -> bool:
    """Whether a store could serve this CocoDataset, which is then initialised."""
    library = sys.modules["pycocotools.coco"]
    is_plain = isinstance(dataset.ann_file, str) and not dataset.backend_args and dataset.proposal_file is None
    if not (is_plain and library.__name__ in CLASSES and (store := pycocotools.store_for(library, dataset.ann_file))):
        return False
    from lightcoco._serve import mmdet

    return mmdet.init_from_store(dataset, store, call)
