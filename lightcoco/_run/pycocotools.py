"""Making `pycocotools.coco.COCO(file)` read from a store, in evaluators or everywhere.

The hook is the class's `__init__`, so it holds for subclasses, and under whichever name a module imported the class.
"""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any

from lightcoco._base.errors import LightCocoError
from lightcoco._base.patching import after_import, keep_old_name
from lightcoco._run import job

_EVALUATORS = ("detectron2.evaluation.", "adet.evaluation.")

_registered: set[str] = set()


def serve_to_evaluators(file: str) -> None:
    """Without `lightcoco run`, only these files are served."""
    _registered.add(os.path.abspath(file))
    after_import("pycocotools.coco", install)


@functools.lru_cache(maxsize=None)  # once a process
def install(module: ModuleType) -> None:
    if module.__name__ != "pycocotools.coco":
        if job.options.pycocotools:
            job.left_alone("pycocotools", f"{module.__name__} has taken its place")
        return
    original = module.COCO.__init__

    @functools.wraps(original)
    def __init__(self: Any, annotation_file: Any = None, *others: Any, **named: Any) -> None:
        is_wanted = not (others or named) and _is_wanted(annotation_file, sys._getframe(1).f_globals.get("__name__"))
        if is_wanted:
            original(self)
            try:
                _serve(self, os.fspath(annotation_file), module)
                return
            except LightCocoError as error:
                job.left_alone(f"COCO({os.fspath(annotation_file)!r})", str(error))
        original(self, annotation_file, *others, **named)

    module.COCO.__init__ = __init__


def _serve(coco: Any, file: str, module: ModuleType) -> None:
    from lightcoco._coco import fill
    from lightcoco._open import open_store

    store = open_store(file)
    if reason := fill(coco, store, module):
        job.left_alone(f"the index of COCO({file!r})", reason)
    else:
        job.serving(f"serving COCO({file!r}) from {store.path}")


def _is_wanted(file: Any, caller: str | None) -> bool:
    if not isinstance(file, (str, os.PathLike)) or job.is_leaving():
        return False
    is_chosen = job.is_running() or os.path.abspath(file) in _registered
    if not (job.options.pycocotools or (is_chosen and str(caller).startswith(_EVALUATORS))):
        return False
    if job.leaves_ground_truth(file):
        job.left_alone(f"COCO({os.fspath(file)!r})", "--leave covers it")
        return False
    return True


# In lightcoco 0.2, this module was a package.
_KEYS = ("ImageIds", "AnnotationIds", "AnnotatedImageIds", "CategoryIds")
keep_old_name(f"{__name__}.contents", "lightcoco._coco.editable", "_Indexed", "_IndexedDefault")
keep_old_name(f"{__name__}.records", "lightcoco._coco.editable", "Records", "ImageIdsByCategory", *_KEYS)
