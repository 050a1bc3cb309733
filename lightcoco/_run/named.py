"""`--share MODULE:NAME`."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType
from typing import Any, Callable

from lightcoco._base.errors import LightCocoError
from lightcoco._base.introspection import module_name
from lightcoco._base.patching import after_import, can_divert, divert, like, rebind
from lightcoco._move import job


def install() -> None:
    in_main = [target for target in job.options.share if target.startswith("__main__:")]
    for target in job.options.share:
        if target not in in_main:
            after_import(target.partition(":")[0], functools.partial(_share_in_module, target))
    if in_main:
        _when_defined_in_main(in_main)


def _share_in_module(target: str, module: Any) -> None:
    first = _path(target)[0]
    if not hasattr(module, first):
        raise LightCocoError(f"--share {target}: {module.__name__} has no {first}.")
    _share(target, {first: getattr(module, first)})


def _when_defined_in_main(targets: list[str]) -> None:
    """The script is never imported, and uses what it defines before it ends. So follow its top-level lines."""
    earlier_tracer = sys.gettrace()

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        for target in [each for each in targets if _path(each)[0] in frame.f_globals]:
            targets.remove(target)
            _share(target, frame.f_globals)
        if targets:
            return on_line
        frame.f_trace = None
        if sys.gettrace() is on_call:  # else the script has set a tracer of its own
            sys.settrace(earlier_tracer)
        return None

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        is_script = frame.f_code.co_name == "<module>" and module_name(frame.f_globals.get("__name__")) == "__main__"
        return on_line if is_script else None

    sys.settrace(on_call)


def _path(target: str) -> list[str]:
    return target.partition(":")[2].split(".")


def _share(target: str, namespace: dict[str, Any]) -> None:
    name, *inner = _path(target)
    owner, value = None, namespace[name]
    for name in inner:
        owner, value = value, getattr(value, name, None)
    if not callable(value):
        raise LightCocoError(f"--share {target}: that is not a function or a class.")
    if hasattr(value, "cache_info") and can_divert(value.__wrapped__):  # below its cache, so that this still holds
        owner, value = None, value.__wrapped__
    if isinstance(value, type):  # it stays the same class, for isinstance, subclasses and registries
        owner, name = value, "__init__"
    if isinstance(owner, type):
        member = inspect.getattr_static(owner, name)
        kind: Any = type(member) if isinstance(member, (staticmethod, classmethod)) else lambda function: function
        setattr(owner, name, kind(_shared(target, getattr(member, "__func__", member))))
    elif can_divert(value):
        divert(value, functools.partial(_shared, target))
    elif owner is not None:
        setattr(owner, name, _shared(target, value))
    else:
        namespace[name] = _shared(target, value)
        rebind(name, value, namespace[name])


def _shared(target: str, function: Any) -> Callable[..., Any]:
    @like(function)
    def shared(*arguments: Any, **keywords: Any) -> Any:
        from lightcoco._move.builders import call_shared  # not at start-up, since it imports numpy

        job.met(target)
        result = call_shared(functools.partial(function, *arguments, **keywords), target)
        return iter(result) if inspect.isgeneratorfunction(function) else result

    return shared
