"""`DatasetCatalog.get` under `lightcoco run`: from a store, or else shared, or else left alone."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

from detectron2.data import DatasetCatalog, MetadataCatalog

from lightcoco._run import job
from lightcoco._run.detectron2 import hooks
from lightcoco._run.detectron2.builders import builder_of
from lightcoco._run.detectron2.lists import StoreList
from lightcoco._run.detectron2.takeover import NoCounterpart, from_store
from lightcoco._run.sharing import call_shared
from lightcoco._share import is_building

_loading: list[str] = []


def install(module: ModuleType) -> None:
    hooks.install()
    job.files_of_dataset.append(_files_of)
    original = type(DatasetCatalog).get

    @functools.wraps(original)
    def get(catalog: Any, name: str) -> Any:
        registered = catalog.data.get(name)
        # A function that builds on another dataset is taken over or shared as a whole.
        if registered is None or _loading or is_building():
            return original(catalog, name)
        _loading.append(name)
        try:
            return _load(name, registered)
        finally:
            _loading.pop()

    type(DatasetCatalog).get = get


def _load(name: str, registered: Callable[[], Any]) -> Any:
    if getattr(registered, "__module__", None) == "lightcoco.detectron2":
        job.met(job.SERVED)
        return registered()
    if job.leaves(name) or any(map(job.leaves_file, _files_of(name))):
        with job.leaving(repr(name)):
            return registered()
    try:
        return from_store(name, registered, StoreList.over)
    except NoCounterpart as error:
        remark = f" (not from a store: {error})"
    return call_shared(functools.partial(builder_of(registered)), repr(name), unasked=True, remark=remark)


def _files_of(name: str) -> list[Any]:
    metadata = vars(MetadataCatalog.data[name]) if name in MetadataCatalog.data else {}
    return [metadata.get("json_file"), metadata.get("panoptic_json")]
