"""Calls that go through `share`, with the job's options and notices."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable

from lightcoco._run import job
from lightcoco._share import Options, Unshareable, is_building, wrap

# Called when a builder has returned. Each gives a container that `share` would not find in the result by itself.
to_be_mapped: list[Callable[[], Any]] = []


def call_shared(call: functools.partial[Any], what: str, unasked: bool, remark: str = "") -> Any:
    if is_building() or job.is_leaving():
        return call()
    reasons = []

    def in_place(reason: str) -> None:
        reasons.append(reason)
        job.left_alone(what, reason)

    options = Options(cache=job.options.cache, unasked=unasked, in_place=in_place, effects=_Effects())
    result = wrap(call.func, options)(*call.args, **call.keywords)
    if not reasons:
        job.serving(f"sharing {what}{remark}")
    return result


class _Effects:
    def before(self) -> set[Any]:
        opened: set[Any] = set()
        if job.options.leave:
            sys.addaudithook(lambda event, arguments: opened.add(arguments[0]) if event == "open" else None)
        return opened

    def after(self, opened: set[Any]) -> Any:
        for file in [os.fsdecode(each) for each in list(opened) if not isinstance(each, int)]:
            if job.leaves_file(file):
                raise Unshareable(f"it reads {file!r}, which --leave names")
        return [give() for give in to_be_mapped]
