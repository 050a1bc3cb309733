"""What each Python process below `lightcoco run` does at start-up."""

from __future__ import annotations

import atexit
import logging
from importlib import import_module
from types import ModuleType
from typing import Callable

from lightcoco._base.imports import after_import
from lightcoco._run import job, named, parsing, stand_ins

# A library's module, and ours that hooks it.
_HOOKS = {
    "detectron2.data": "detectron2.catalog",
    "pycocotools.coco": "pycocotools.hook",
    "mmengine.dataset.base_dataset": "mmengine",
}


def install() -> None:
    job.logger.addHandler(logging.StreamHandler())
    job.logger.setLevel(logging.INFO)
    job.logger.propagate = False
    atexit.register(job.say_what_is_unmet)
    parsing.install()
    stand_ins.install()
    for library, hooks in _HOOKS.items():
        after_import(library, _installer(hooks))
    named.install()


def _installer(hooks: str) -> Callable[[ModuleType], None]:
    return lambda library: import_module(f"lightcoco._run.{hooks}").install(library)
