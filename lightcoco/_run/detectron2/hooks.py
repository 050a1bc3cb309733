"""Everything that lightcoco replaces in detectron2. With no lightcoco dataset in play, each calls the original.

`get_detection_dataset_dicts`
    Given a torch Dataset, the original skips its filters, checks and proposals, or turns it into a list.
`RepeatFactorTrainingSampler.repeat_factors_from_category_frequency`
    The original decodes every record twice.
`DatasetCatalog.get`
    Only under `lightcoco run`, to serve datasets that the script registered with its own loaders.
"""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable
from unittest.mock import patch

from detectron2.data import DatasetCatalog, build
from detectron2.data.samplers import RepeatFactorTrainingSampler

from lightcoco._run.detectron2 import training


@functools.lru_cache(maxsize=None)  # once a process
def install() -> None:
    original = build.get_detection_dataset_dicts
    replacement = _joining_lazily(original)
    # Scripts import the function by name, possibly before they import lightcoco.
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("get_detection_dataset_dicts") is original:
            vars(module)["get_detection_dataset_dicts"] = replacement
    factors = _from_the_index(RepeatFactorTrainingSampler.repeat_factors_from_category_frequency)
    RepeatFactorTrainingSampler.repeat_factors_from_category_frequency = staticmethod(factors)


class _Loaded:
    """Hands the original function datasets that are loaded already."""

    def __init__(self, datasets: list[Any]) -> None:
        self._datasets = iter(datasets)

    def __call__(self) -> Any:
        return next(self._datasets)


def _joining_lazily(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_detection_dataset_dicts(*arguments: Any, **keywords: Any) -> Any:
        names, *_ = (bound := inspect.signature(original).bind(*arguments, **keywords).arguments).values()
        names = [names] if isinstance(names, str) else list(names)
        datasets = [DatasetCatalog.get(name) for name in names]
        if training.should_join(datasets):
            return training.join(names, datasets, **dict(list(bound.items())[1:]))
        with patch.dict(DatasetCatalog.data, dict.fromkeys(names, _Loaded(datasets))):
            return original(*arguments, **keywords)

    return get_detection_dataset_dicts


def _from_the_index(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def repeat_factors(dataset_dicts: Any, *arguments: Any, **keywords: Any) -> Any:
        parts = training.parts_of(dataset_dicts)
        if parts is None:
            return original(dataset_dicts, *arguments, **keywords)
        return training.repeat_factors(parts, *arguments, **keywords)

    return repeat_factors
