"""`DatasetCatalog.get` under `lightcoco run`: from a store if the loader is known, and else as any builder."""

from __future__ import annotations

import functools
import logging
from types import ModuleType
from typing import Any, Callable

from lightcoco._base import log
from lightcoco._move import builders, job
from lightcoco._move.once.api import is_building_for_all
from lightcoco._serve.detectron2.catalog import listed
from lightcoco._serve.detectron2.lists import StoreList
from lightcoco._serve.detectron2.takeover import NoCounterpart, from_store
from lightcoco._serve.records.dataset import LightCocoDataset

_loading: list[str] = []


def install(module: ModuleType) -> None:
    original = type(module.DatasetCatalog).get

    @functools.wraps(original)
    def get(catalog: Any, name: str) -> Any:
        registered = catalog.data.get(name)
        # A function that builds on another dataset is one builder as a whole.
        if registered is None or _loading or is_building_for_all():
            return original(catalog, name)
        _loading.append(name)
        try:
            is_left = job.leaves(name) or any(map(job.leaves_file, job.files_of_dataset(name)))
            return listed(name, lambda: _load(name, registered, is_left))
        finally:
            _loading.pop()

    type(module.DatasetCatalog).get = get


def _load(name: str, registered: Callable[[], Any], is_left: bool) -> Any:
    if getattr(registered, "__module__", None) == "lightcoco.detectron2":
        job.met(job.SERVED)
        return registered()
    function: Any = registered
    while isinstance(function, functools.partial):
        function = function.func
    is_left = is_left or job.is_leaving() or job.leaves_code(function)

    def served(records: Any) -> Any:
        job.serving(f"serving {name!r} from {records.path} ({len(records)} images)")
        return StoreList.over(records)

    if not is_left:
        try:
            return from_store(registered, served, job.leaves_file)
        except NoCounterpart as error:
            log.say(f"{name!r} does not come from a store: {error}", logging.DEBUG)
    box: list[Any] = []
    with builders.building(repr(name), box, function, is_left):
        if job.options.cache:  # which has to see all that the function does
            box.append(builders.call_shared(functools.partial(_named_as(function, registered)), repr(name), True))
        else:
            box.append(registered())
    if isinstance(box[0], LightCocoDataset):
        job.met(job.SERVED)
    return box.pop()


def _named_as(function: Any, registered: Callable[[], Any]) -> Callable[[], Any]:
    """`share` tells a builder by its name, and would take the `self` of a bound method for a part of the result."""

    @functools.wraps(getattr(function, "__func__", function), updated=())
    def build() -> Any:
        return registered()

    return build
