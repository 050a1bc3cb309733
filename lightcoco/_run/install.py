"""What each Python process below `lightcoco run` does at start-up. It imports the rest only when there is work."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import re
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from lightcoco._base import log
from lightcoco._base.patching import after_import
from lightcoco._move import heap, job, loading
from lightcoco._run import named
from lightcoco._serve.coco import classes as coco_classes

# A library's module, and ours that hooks it.
_HOOKS = {
    "torch.utils.data": "datasets",
    "detectron2.data": "detectron2",
    **dict.fromkeys(coco_classes.CLASSES, "pycocotools"),
    "mmengine.dataset.base_dataset": "mmengine",
}
_NAMES_OF_STAND_INS = re.compile(r"Shared(List|Tuple|\w*Dict)|StoreList|from lightcoco")


def install() -> None:
    log.logger.addHandler(logging.StreamHandler())
    log.logger.setLevel(logging.INFO)
    log.logger.propagate = False
    log.job_folder = job.options.folder
    atexit.register(_at_exit)
    sys.excepthook = functools.partial(_explain_error, sys.excepthook)
    loading.install(job.leaves_json)
    after_import("multiprocessing.process", _look_before_workers_start)
    after_import("lightcoco._containers", lambda _: import_module("lightcoco._move.scans").install())
    for library, hooks in _HOOKS.items():
        after_import(library, functools.partial(_install_hooks, hooks))
    named.install()


def _install_hooks(hooks: str, library: ModuleType) -> None:
    import_module(f"lightcoco._run.{hooks}").install(library)


def _look_before_workers_start(module: ModuleType) -> None:
    """In a framework other than torch, that is the sign that loading is over."""
    original = module.BaseProcess.start

    @functools.wraps(original)
    def start(self: Any) -> None:
        # The look imports numpy, before which the script may have settings to make.
        if "numpy" in sys.modules and "torch.utils.data" not in sys.modules and heap.size() >= heap.MUCH:
            from lightcoco._move import summary

            if not summary.has_begun_to_build():
                summary.look_for_data()
        original(self)

    module.BaseProcess.start = start


def _at_exit() -> None:
    if heap.size() >= heap.MUCH:
        from lightcoco._move import folders, summary

        if summary.look_for_data():
            folders.run_exit_tasks()  # it is too late for atexit to take them
    if os.getpid() == job.options.pid:
        job.say_what_is_unmet()


def _explain_error(report: Any, kind: Any, error: BaseException, traceback: Any) -> None:
    """C code that needs a real list or dict raises when it is given a stand-in."""
    report(kind, error, traceback)
    if not isinstance(error, ImportError) and _NAMES_OF_STAND_INS.search(str(error)):
        advice = "To give the script the real one, pass --leave with the name of that dataset, or with its file."
        print(f"lightcoco: this error is about what stands in for a list or a dict. {advice}", file=sys.stderr)
