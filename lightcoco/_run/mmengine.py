"""Every mmengine dataset loads through `BaseDataset.full_init`, and its attributes are what it has built."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from lightcoco._run import job


def install(module: ModuleType) -> None:
    original = module.BaseDataset.full_init

    @functools.wraps(original)
    def full_init(self: Any) -> None:
        from lightcoco._run.sharing import call_shared

        if self._fully_initialized:
            return original(self)
        kind, file = type(self), getattr(self, "ann_file", None)
        if any(base.__module__ == "lightcoco.mmdet" for base in kind.__mro__):
            job.met(job.SERVED)
            return original(self)
        what = f"{kind.__name__}({file!r})"
        if kind.__name__ not in job.options.leave and not job.leaves_file(file):
            return call_shared(functools.partial(original, self), what, unasked=True)
        with job.leaving(what):
            return original(self)

    module.BaseDataset.full_init = full_init
