"""Finding out which loader a registered function calls, and with what, without loading anything."""

from __future__ import annotations

import dis
import functools
import inspect
from itertools import takewhile
from types import CodeType
from typing import Any, Callable, Iterator, NamedTuple

LOADERS = ("load_coco_json", "load_lvis_json", "load_text_json", "load_coco_panoptic_json")
_NO_EFFECT = ("RESUME", "COPY_FREE_VARS", "PUSH_NULL", "NOP", "EXTENDED_ARG")


class Call(NamedTuple):
    name: str
    loader: Callable[..., Any]
    arguments: inspect.BoundArguments


def probe(registered: Callable[[], Any]) -> Call | None:
    """The call, if `registered` is nothing but `return loader(...)`. Any other function might edit or keep the list."""

    def note(name: str, loader: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Call:
        return Call(name, loader, inspect.signature(loader).bind(*arguments, **keywords))

    if isinstance(registered, functools.partial):
        name = getattr(registered.func, "__name__", "")
        return note(name, registered.func, *registered.args, **registered.keywords) if name in LOADERS else None
    if not inspect.isfunction(registered) or not (names := _returned_callee(registered)) or names[-1] not in LOADERS:
        return None
    namespace = registered.__globals__
    for name in names[:-1]:
        namespace = vars(namespace[name])
    loader = namespace[names[-1]]
    namespace[names[-1]] = functools.partial(note, names[-1], loader)
    try:
        call = registered()
    finally:
        namespace[names[-1]] = loader
    return call if isinstance(call, Call) else None


def strings_in(function: Callable[..., Any]) -> set[str]:
    """The string constants of a function's code, and so the keys that it may read."""

    def walk(constant: Any) -> Iterator[str]:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, (CodeType, tuple, frozenset)):
            for item in constant.co_consts if isinstance(constant, CodeType) else constant:
                yield from walk(item)

    return set(walk(getattr(inspect.unwrap(function), "__code__", None)))


def _returned_callee(function: Callable[[], Any]) -> list[str]:
    """["coco", "load"] for a function that is only `return coco.load(...)`; otherwise nothing."""
    steps = [step for step in dis.get_instructions(function) if step.opname not in _NO_EFFECT]
    is_one_expression = not any(step.opname.startswith(("STORE", "POP_TOP", "RETURN")) for step in steps[:-1])
    if not (is_one_expression and steps[0].opname == "LOAD_GLOBAL" and steps[-2].opname.startswith("CALL")):
        return []
    attributes = takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[1:])
    return [step.argval for step in (steps[0], *attributes)]
