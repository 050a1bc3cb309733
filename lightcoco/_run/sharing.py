"""Calls that go through `share`, with the job's options and notices."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable

from lightcoco._run import job
from lightcoco._share import Options, is_building, wrap
from lightcoco._share.build import tripwires

# Called when a builder has returned. Each gives a container that `share` would not find in the result by itself.
to_be_mapped: list[Callable[[], Any]] = []


class MustRunInPlace(Exception):
    """Raised in a builder's child, with the reason."""


def call_shared(call: functools.partial[Any], what: str, unasked: bool, remark: str = "") -> Any:
    if is_building() or job.is_leaving():
        return call()
    reasons = []

    def in_place(reason: str) -> None:
        reasons.append(reason)
        job.left_alone(what, reason)

    options = Options(cache=job.options.cache, unasked=unasked, in_place=in_place, effects=_Effects())
    try:
        result = wrap(call.func, options)(*call.args, **call.keywords)
    except MustRunInPlace as error:
        in_place(str(error))
    else:
        if not reasons:
            job.serving(f"sharing {what}{remark}")
        return result
    return call()


class _Effects:
    """What a builder does besides returning. `before` and `after` run in its child, and `replay` in each rank."""

    def before(self) -> Any:
        # Converting a file for --pycocotools draws names for its scratch files, which no record shows.
        tripwires._BYSTANDERS.update(("_convert", "_store"))
        opened: set[Any] = set()
        if job.options.leave:
            sys.addaudithook(lambda event, arguments: opened.add(arguments[0]) if event == "open" else None)
        if "detectron2.data.catalog" not in sys.modules:
            return opened, None
        from lightcoco._run.detectron2.metadata import Watch

        return opened, Watch()

    def after(self, before: Any) -> Any:
        opened, watch = before
        for file in [os.fsdecode(each) for each in list(opened) if not isinstance(each, int)]:
            if job.leaves_file(file):
                raise MustRunInPlace(f"it reads {file!r}, which --leave names")
        if watch is None and "detectron2.data.catalog" in sys.modules:
            raise MustRunInPlace("it imports detectron2, so what it registers cannot be told apart")
        return watch and watch.changes(), [give() for give in to_be_mapped]

    def replay(self, captured: Any) -> None:
        if metadata := captured[0]:
            from lightcoco._run.detectron2.metadata import replay

            replay(metadata)
