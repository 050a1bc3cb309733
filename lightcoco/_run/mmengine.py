"""Every mmengine dataset loads in its `full_init`, and its attributes are what it has built."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from lightcoco._run import job

_loading: set[int] = set()  # ids of the datasets whose outermost `full_init` is running


def install(module: ModuleType) -> None:
    base = module.BaseDataset

    # mmdet's and mmpose's classes have a `full_init` of their own, which need not call their base's.
    def __init_subclass__(kind: Any, **named: Any) -> None:
        super(base, kind).__init_subclass__(**named)
        _hook(kind)

    base.__init_subclass__ = classmethod(__init_subclass__)
    _hook(base)


def _hook(kind: Any) -> None:
    original = vars(kind).get("full_init")
    if original is None:
        return

    @functools.wraps(original)
    def full_init(self: Any, *arguments: Any, **named: Any) -> Any:
        call = functools.partial(original, self, *arguments, **named)
        if getattr(self, "_fully_initialized", False) or id(self) in _loading:
            return call()
        _loading.add(id(self))
        try:
            return _load(self, call)
        finally:
            _loading.remove(id(self))

    kind.full_init = full_init


def _load(dataset: Any, call: functools.partial[Any]) -> Any:
    from lightcoco._run.sharing import call_shared

    kind, file = type(dataset), getattr(dataset, "ann_file", None)
    if any(base.__module__ == "lightcoco.mmdet" for base in kind.__mro__) and not dataset._customisations():
        job.met(job.SERVED)
        return call()
    what = f"{kind.__name__}({file!r})"
    if not job.leaves(kind.__name__) and not job.leaves_file(file):
        return call_shared(call, what, unasked=True)
    with job.leaving(what):
        return call()
