"""Making `pycocotools.coco.COCO(file)` return a `lightcoco.COCO`, in evaluators or everywhere.

The hook is the class's `__new__`, so it holds under whichever name a module imported the class.
"""

from __future__ import annotations

import logging
import os
import sys
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Iterator

from lightcoco._base.errors import LightCocoError
from lightcoco._run import job

logger = logging.getLogger("lightcoco")

_EVALUATORS = ("detectron2.evaluation.", "adet.evaluation.")


class _Policy:
    files: frozenset[str] = frozenset()  # served to evaluators
    in_evaluators = False
    everywhere = False
    suspended = False


def serve_to_evaluators(file: str) -> None:
    _Policy.files |= {os.path.abspath(file)}
    _hook()


def install() -> None:
    _Policy.in_evaluators, _Policy.everywhere = True, job.options.pycocotools
    _hook()


@contextmanager
def suspended() -> Iterator[None]:
    """For code that must see pycocotools itself."""
    before, _Policy.suspended = _Policy.suspended, True
    try:
        yield
    finally:
        _Policy.suspended = before


def _hook() -> None:
    original = import_module("pycocotools.coco")

    def new(cls: type, annotation_file: Any = None, *_: Any, **__: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if cls is original.COCO and _is_served(annotation_file, caller):
            from lightcoco import COCO

            cls = COCO  # a subclass, so Python goes on to call its __init__
        return object.__new__(cls)

    original.COCO.__new__ = staticmethod(new)


def _is_served(file: Any, caller: str) -> bool:
    if _Policy.suspended or not isinstance(file, (str, os.PathLike)):
        return False
    chosen = _Policy.in_evaluators or os.path.abspath(file) in _Policy.files
    if not (_Policy.everywhere or (chosen and caller.startswith(_EVALUATORS))):
        return False
    from lightcoco._open import open_store

    try:
        store = open_store(file)
    except LightCocoError as error:
        logger.warning("lightcoco: left COCO(%r) alone: %s", os.fspath(file), error)
        return False
    job.serving(f"serving COCO({os.fspath(file)!r}) from {store.path}")
    return True
