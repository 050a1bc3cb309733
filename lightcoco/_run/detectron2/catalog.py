"""`DatasetCatalog.get` under `lightcoco run`."""

from __future__ import annotations

import functools
from typing import Any

from detectron2.data import DatasetCatalog

from lightcoco._run import ground_truth, job
from lightcoco._run.detectron2 import hooks
from lightcoco._run.detectron2.edits import InPlaceOfList
from lightcoco._run.detectron2.takeover import NoCounterpart, from_store

_loading: list[str] = []


def install() -> None:
    hooks.install()
    original = type(DatasetCatalog).get

    @functools.wraps(original)
    def get(catalog: Any, name: str) -> Any:
        registered = catalog.data.get(name)
        if registered is None or _loading or isinstance(registered, hooks._Loaded):
            return original(catalog, name)
        _loading.append(name)
        try:
            if job.leaves(name):
                raise NoCounterpart("--leave names it")
            return from_store(name, registered, lambda lazy: InPlaceOfList._in_format(lazy._format, lazy._store))
        except NoCounterpart as reason:
            job.left_alone(repr(name), str(reason))
            with ground_truth.suspended():
                return registered()
        finally:
            _loading.pop()

    type(DatasetCatalog).get = get
