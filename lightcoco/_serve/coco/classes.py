"""Noticing that a file is given to the COCO class of pycocotools, or of a library like it.

The hook is the class's `__init__`, so it holds for subclasses, and under whichever name a module imported the class.
Most calls are not served, so this imports only the standard library. serving.py does the serving.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import Any, Callable

from lightcoco._base.patching import like

CLASSES = {
    "pycocotools.coco": "COCO",
    "faster_coco_eval.core.coco": "COCO",
    "xtcocotools.coco": "COCO",
    "lvis.lvis": "LVIS",
}
_FILE_ARGUMENTS = ("annotation_file", "annotation_path")
_HARMLESS_ARGUMENTS = ("use_deepcopy", "print_function")  # any other that is set may need real records
_EVALUATORS = ("detectron2.evaluation.", "adet.evaluation.")

registered: set[str] = set()  # absolute names that the user gave to lightcoco, which need not be plain files
originals: dict[ModuleType, Any] = {}  # the `__init__` of each hooked class


def label(library: ModuleType, file: str) -> str:
    return f"{CLASSES[library.__name__]}({file!r})"


def hook(store_for: Callable[[ModuleType, str, bool], Any], library: ModuleType) -> None:
    """The first hook on a class is the only one.

    `store_for` is given the library, the file, and whether that is registered ground truth which an evaluator asks for.
    It gives the store, or None if the class is to load the file itself.
    """
    if library in originals or library.__name__ not in CLASSES:  # another library may have taken the name
        return
    kind = getattr(library, CLASSES[library.__name__])
    original = originals[library] = kind.__init__

    @like(original)
    def __init__(self: Any, /, *arguments: Any, **named: Any) -> None:
        given = [*arguments[:1], *(named[name] for name in _FILE_ARGUMENTS if name in named)]
        others = {name: value for name, value in named.items() if name not in _FILE_ARGUMENTS}
        options = [*arguments[1:], *(others[name] for name in others if name not in _HARMLESS_ARGUMENTS)]
        file = os.fspath(given[0]) if len(given) == 1 and isinstance(given[0], (str, os.PathLike)) else None

        def construct(name: Any) -> None:
            return original(self, *arguments, **named) if name == file else original(self, name, **others)

        if not isinstance(file, str) or any(each is not None and each is not False for each in options):
            return construct(file)
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        is_registered = caller.startswith(_EVALUATORS) and os.path.abspath(file) in registered
        store = store_for(library, file, is_registered)
        if store is None and not is_registered:
            return construct(file)
        from lightcoco._serve.coco.serving import initialise

        initialise(library, self, file, store, construct)

    kind.__init__ = __init__
