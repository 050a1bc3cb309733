"""What each Python process below `lightcoco run` does at start-up."""

from __future__ import annotations

import atexit
import logging
import os
import re
import sys
from importlib import import_module
from types import ModuleType
from typing import Any, Callable

from lightcoco._base import log
from lightcoco._base.patching import after_import
from lightcoco._move import loading
from lightcoco._run import job, named, summary
from lightcoco._serve.coco import classes as coco_classes

# A library's module, and ours that hooks it.
_HOOKS = {
    "torch.utils.data": "datasets",
    "detectron2.data": "detectron2",
    **dict.fromkeys(coco_classes.CLASSES, "pycocotools"),
    "mmengine.dataset.base_dataset": "mmengine",
    "lightcoco._containers": "scans",
}
_NAMES_OF_STAND_INS = re.compile(r"Shared(List|Tuple|\w*Dict)|StoreList|from lightcoco")


def install() -> None:
    log.logger.addHandler(logging.StreamHandler())
    log.logger.setLevel(logging.INFO)
    log.logger.propagate = False
    log.job_folder = job.options.folder
    atexit.register(job.say_what_is_unmet)
    summary.install()
    _explain_errors()
    _hook_json()
    after_import("lightcoco._move.turns", lambda turns: setattr(turns, "memory_limit", job.options.memory))
    for library, hooks in _HOOKS.items():
        after_import(library, _installer(hooks))
    named.install()


def _hook_json() -> None:
    leaves_any_file = any(map(os.path.isfile, dict(job.options.leave).values()))

    def is_left(file: Any) -> bool:
        """A text does not say which file it is from, so it may be from any that --leave names."""
        return job.is_leaving() or (leaves_any_file if file is None else job.leaves_file(file))

    def note_load(waited: float) -> None:
        job.met(job.SERVED)
        summary.note_build()  # a script may load first, and make its dataset afterwards
        summary.seconds["turns"] += waited

    loading.install(is_left)
    loading.before_large_load = note_load


def _installer(hooks: str) -> Callable[[ModuleType], None]:
    return lambda library: import_module(f"lightcoco._run.{hooks}").install(library)


def _explain_errors() -> None:
    """C code that needs a real list or dict raises when it is given a stand-in."""
    report = sys.excepthook

    def excepthook(kind: Any, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if not isinstance(error, ImportError) and _NAMES_OF_STAND_INS.search(str(error)):
            advice = "To give the script the real one, pass --leave with the name of that dataset, or with its file."
            print(f"lightcoco: this error is about what stands in for a list or a dict. {advice}", file=sys.stderr)

    sys.excepthook = excepthook
