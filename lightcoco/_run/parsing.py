"""The notice for a large annotation file that a process parses by itself.

pycocotools, faster-coco-eval, xtcocotools and lvis all end in `json.loads`, as `json.load` does.
"""

from __future__ import annotations

import functools
import json
import logging
import sys
from types import FrameType
from typing import Any, Iterator

from lightcoco._run import job

LARGE = 16 << 20

_PYCOCOTOOLS = "pycocotools"
_READERS = ("json", _PYCOCOTOOLS, "faster_coco_eval", "xtcocotools", "lvis", "mmengine.fileio")
# Below these, a file is parsed once for all ranks, or --share has named the code already.
_ACCOUNTED_FOR = ("lightcoco._share.build", "lightcoco._convert", "lightcoco._store", "lightcoco._run.named")


def install() -> None:
    original = json.loads

    @functools.wraps(original)
    def loads(s: Any, **options: Any) -> Any:
        if isinstance(s, (str, bytes, bytearray)) and len(s) >= LARGE:
            _notice(len(s), list(_callers(sys._getframe(1))))  # first, since the parse may exhaust the memory
        return original(s, **options)

    json.loads = loads


def _notice(size: int, frames: list[FrameType]) -> None:
    if any(_within(frame, _ACCOUNTED_FOR) or frame.f_code.co_name in ("loadRes", "load_res") for frame in frames):
        return
    file = getattr(frames[0].f_locals.get("fp"), "name", None) if _within(frames[0], ("json",)) else None
    if job.is_leaving() or job.leaves_file(file):
        return
    outside = [frame for frame in frames if not _within(frame, (*_READERS, "lightcoco"))]
    target = _builder(outside)
    advice = f"--share {target} would" if target else "In a function that --share MODULE:NAME names, it would"
    message = f"each process parses {repr(file) if file else 'some JSON'} ({size >> 20:,} MiB) by itself. "
    message += f"{advice} load it once on each node"
    if not job.options.pycocotools and any(_within(frame, (_PYCOCOTOOLS,)) for frame in frames):
        message += ", and --pycocotools would serve it from a store"
    job.say(f"{message}.", logging.WARNING)


def _builder(frames: list[FrameType]) -> str | None:
    """MODULE:NAME of the class whose object is being constructed, or else of the innermost function with a name."""
    for place, frame in enumerate(frames):
        name, owner = frame.f_code.co_name, frame.f_locals.get("self")
        if name == "<module>":
            return None
        if owner is None:
            function = frame.f_globals.get(name)
            if callable(function):
                return _target(frame.f_globals["__name__"], name)
        elif "<" not in type(owner).__qualname__ and hasattr(type(owner), name):
            methods = {each.f_code.co_name for each in frames[place:] if each.f_locals.get("self") is owner}
            path = type(owner).__qualname__
            return _target(type(owner).__module__, path if "__init__" in methods else f"{path}.{name}")
    return None


def _target(module: str, name: str) -> str:
    return f"{'__main__' if module == '__mp_main__' else module}:{name}"


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _within(frame: FrameType, packages: tuple[str, ...]) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return any(module.startswith(f"{package}.") for package in packages)
