"""What lightcoco replaces in detectron2, once both are imported. Given only real lists, each calls the original.

`DatasetCatalog` and `Metadata`
    See catalog.py.
`get_detection_dataset_dicts`
    The original makes one list of all records.
`RepeatFactorTrainingSampler.repeat_factors_from_category_frequency`
    The original decodes every record twice.
`DatasetFromList`, which `_containers/frameworks.py` adapts when the first stand-in is made
    The original pickles every record into each rank's memory.

The two functions are diverted, not rebound, because a LazyConfig may hold them from before this module was imported.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from detectron2.data import DatasetCatalog, build
from detectron2.data.samplers import RepeatFactorTrainingSampler
from torch.utils.data import Dataset

from lightcoco._base import log
from lightcoco._base.patching import can_divert, divert, rebind, replaced
from lightcoco._containers import SharedList
from lightcoco._serve.detectron2 import catalog, lists, training
from lightcoco._serve.known import counterpart_of
from lightcoco._serve.records.dataset import LightCocoDataset


def install() -> None:
    catalog.install()
    join = build.get_detection_dataset_dicts
    if can_divert(join):
        divert(join, _joining_lazily)
    else:  # another library has wrapped it
        rebind("get_detection_dataset_dicts", join, functools.wraps(join)(_joining_lazily(join)))
    factors = getattr(RepeatFactorTrainingSampler, "repeat_factors_from_category_frequency", None)  # from 0.2 on
    if can_divert(factors):
        # Reading its source leaves small objects behind. Later they would lie among the records, and keep their memory.
        counterpart_of(factors)
        divert(factors, _from_the_index)


def _joining_lazily(original: Callable[..., Any]) -> Callable[..., Any]:
    def get_detection_dataset_dicts(*arguments: Any, **keywords: Any) -> Any:
        if counterpart_of(original) != "join":
            with replaced(DatasetCatalog, "get", lambda get: functools.partial(_warning_of_stand_ins, get)):
                return original(*arguments, **keywords)
        options = dict(inspect.signature(original).bind(*arguments, **keywords).arguments)
        names = options.pop("names")
        names = [names] if isinstance(names, str) else names
        datasets = [DatasetCatalog.get(name) for name in names]
        # detectron2 does not filter a torch Dataset, nor the lists that follow one.
        if any(isinstance(each, SharedList) for each in datasets) and not isinstance(datasets[0], Dataset):
            return training.join(names, datasets, **options)
        with replaced(DatasetCatalog, "get", lambda _: lambda name: datasets.pop(0)):  # so that none loads twice
            return original(*arguments, **keywords)

    return get_detection_dataset_dicts


def _warning_of_stand_ins(get: Callable[[str], Any], name: str) -> Any:
    dataset = get(name)
    if isinstance(dataset, SharedList):
        log.once(
            "left get_detection_dataset_dicts alone: it, or a filter that it calls, is not a version that lightcoco "
            "knows, so each rank lists all records"
        )
    return dataset


def _from_the_index(original: Callable[..., Any]) -> Callable[..., Any]:
    def repeat_factors(*arguments: Any, **keywords: Any) -> Any:
        if counterpart_of(original) != "repeat factors":
            return original(*arguments, **keywords)
        records, *options = inspect.signature(original).bind(*arguments, **keywords).args
        if isinstance(records, LightCocoDataset):
            records = lists.over(records)
        if not isinstance(records, SharedList):
            return original(records, *options)
        origins = lists.Origins(records)
        return training.repeat_factors(origins, *options) if origins.stored else original(origins.others, *options)

    return repeat_factors
