"""Noticing that a file is given to the COCO class of pycocotools, or of a library like it.

The hook is the class's `__init__`, so it holds for subclasses, and under whichever name a module imported the class.
Most calls are not served, so this imports only the standard library. `_serve/coco/serving.py` does the serving.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from types import ModuleType
from typing import Any, Callable, NamedTuple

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


class Call(NamedTuple):
    library: ModuleType
    file: str
    coco: Any
    caller: str  # the name of its module
    initialise: Callable[..., None]  # runs the original, with another file if it is given one

    @property
    def is_for_registered_truth(self) -> bool:
        return self.caller.startswith(_EVALUATORS) and os.path.abspath(self.file) in registered


def label(library: ModuleType, file: str) -> str:
    return f"{CLASSES[library.__name__]}({file!r})"


def hook(serve: Callable[[Call], bool], library: ModuleType) -> None:
    """`serve` tells whether it has initialised the object. The first hook on a class is the only one."""
    if library in originals or library.__name__ not in CLASSES:  # another library may have taken the name
        return
    kind = getattr(library, CLASSES[library.__name__])
    original = originals[library] = kind.__init__

    def __init__(self: Any, /, *arguments: Any, **named: Any) -> None:
        given = [*arguments[:1], *(named[name] for name in _FILE_ARGUMENTS if name in named)]
        others = {name: value for name, value in named.items() if name not in _FILE_ARGUMENTS}
        options = [*arguments[1:], *(others[name] for name in others if name not in _HARMLESS_ARGUMENTS)]
        file = os.fspath(given[0]) if len(given) == 1 and isinstance(given[0], (str, os.PathLike)) else None

        def initialise(instead: str | None = None) -> None:
            if instead in (None, file):
                return original(self, *arguments, **named)
            return original(self, instead, **others)

        is_servable = isinstance(file, str) and all(each is None or each is False for each in options)
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if not (is_servable and serve(Call(library, str(file), self, caller, initialise))):
            original(self, *arguments, **named)

    kind.__init__ = functools.update_wrapper(__init__, original)
    kind.__init__.__signature__ = inspect.signature(original)  # `getfullargspec` does not unwrap
