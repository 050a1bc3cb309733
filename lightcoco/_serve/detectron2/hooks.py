"""What lightcoco replaces in detectron2, once both are imported. Given only real lists, each calls the original.

`DatasetCatalog` and `Metadata`
    See catalog.py.
`get_detection_dataset_dicts`
    The original makes one list of all records.
`RepeatFactorTrainingSampler.repeat_factors_from_category_frequency`
    The original decodes every record twice.
`DatasetFromList`, by way of `_containers.frameworks`
    The original pickles every record into each rank's memory.

The two functions are diverted, not rebound, because a LazyConfig may hold them from before this module was imported.
"""

from __future__ import annotations

import functools
import inspect
from contextlib import contextmanager
from typing import Any, Callable, Iterator

from detectron2.data import DatasetCatalog, build
from detectron2.data.samplers import RepeatFactorTrainingSampler

from lightcoco._base import log
from lightcoco._base.patching import can_divert, divert, rebind
from lightcoco._containers import SharedList, frameworks
from lightcoco._serve.detectron2 import catalog, sampling, training
from lightcoco._serve.detectron2.known import counterpart_of
from lightcoco._serve.detectron2.lists import parts_of, readable


def install() -> None:
    catalog.install()
    frameworks.adapt_detectron2()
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
            with _catalog_giving(functools.partial(_warning_of_stand_ins, DatasetCatalog.get)):
                return original(*arguments, **keywords)
        options = dict(inspect.signature(original).bind(*arguments, **keywords).arguments)
        names = options.pop("names")
        names = [names] if isinstance(names, str) else names
        datasets = [DatasetCatalog.get(name) for name in names]
        if training.should_join(datasets):
            return training.join(names, datasets, **options)
        with _catalog_giving(lambda name: datasets.pop(0)):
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


@contextmanager
def _catalog_giving(get: Callable[[str], Any]) -> Iterator[None]:
    attributes = vars(DatasetCatalog)
    before = attributes.get("get")
    attributes["get"] = get
    try:
        yield
    finally:
        del attributes["get"]
        if before:
            attributes["get"] = before


def _from_the_index(original: Callable[..., Any]) -> Callable[..., Any]:
    def repeat_factors(*arguments: Any, **keywords: Any) -> Any:
        bound = inspect.signature(original).bind(*arguments, **keywords)
        if counterpart_of(original) != "repeat factors":
            return original(*arguments, **keywords)
        records, *options = bound.args
        parts = parts_of(records)
        if any(part.twin is not None for part in parts):
            return sampling.repeat_factors(parts, *options)
        return original(readable(records), *options)

    return repeat_factors
