"""A digest of what a function does: its code, and the project's functions and tables that it names.

Comments, docstrings, layout and the version of Python make no difference.
"""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import linecache
import warnings
from types import CodeType, FunctionType, ModuleType
from typing import Any, Collection

from lightcoco._base.introspection import codes_in, package_of

_TABLES = (dict, list, tuple, set, frozenset, str, bytes, int, float, bool, type(None))
_LAYOUT = ("ctx", "kind", "type_comment", "decorator_list")


class _NoSource(Exception):
    pass


def fingerprint(function: Any, without: Collection[str] = ()) -> str | None:
    """`without` are global names to leave out. None if the code that runs is not that of a source file."""
    while type(function) is FunctionType and package_of(function) == "lightcoco" and hasattr(function, "__wrapped__"):
        function = function.__wrapped__  # one of our own hooks
    if type(function) is not FunctionType:
        return None
    try:
        description = _function(function, without, ())
    except _NoSource:
        return None
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


def _function(function: Any, without: Collection[str], callers: tuple[Any, ...]) -> Any:
    code, namespace = function.__code__, function.__globals__
    if set(code.co_freevars) - {"__class__"}:  # that one is what `super()` uses
        raise _NoSource
    linecache.checkcache(code.co_filename)
    syntax = _syntax(code, "".join(linecache.getlines(code.co_filename, namespace)))
    named = {
        step.argval for each in codes_in(code) for step in dis.get_instructions(each) if step.opname == "LOAD_GLOBAL"
    }
    values = {}
    for name in sorted(named.intersection(namespace).difference(without)):
        value = namespace[name]
        is_projects = type(value) is FunctionType and package_of(value) == package_of(function)
        is_new = is_projects and value is not function and value not in callers
        values[name] = _function(value, without, (*callers, function)) if is_new else _value(value)
    return syntax, values


def _value(value: Any) -> Any:
    if type(value) in _TABLES:
        return value
    if isinstance(value, ModuleType):
        return value.__name__
    named = value if hasattr(value, "__qualname__") else type(value)
    return package_of(named), named.__qualname__


@functools.lru_cache(maxsize=32)
def _syntax(code: CodeType, source: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            compiled = compile(source, code.co_filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        raise _NoSource from None
    # The file may have been edited since it was imported.
    if code in codes_in(compiled):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if (node.name, first_line) == (code.co_name, code.co_firstlineno):
                    return _plain(node)
    raise _NoSource


def _plain(node: Any) -> Any:
    """A syntax tree as tuples, without what differs between versions of Python."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_remark(each)]
    if not isinstance(node, ast.AST):
        return node
    kind, fields = type(node).__name__, dict(ast.iter_fields(node))
    if kind == "Index":  # Python 3.8 wraps subscripts
        return _plain(fields["value"])
    if kind == "ExtSlice":
        kind, fields = "Tuple", {"elts": fields["dims"]}
    if kind == "JoinedStr":  # Python 3.12 may add empty pieces
        fields["values"] = [each for each in fields["values"] if getattr(each, "value", None) != ""]
    return kind, [
        (name, _plain(value))
        for name, value in sorted(fields.items())
        if name not in _LAYOUT and value is not None and value != []
    ]


def _is_remark(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_unpatched(cls: type, module: ModuleType, *names: str) -> bool:
    """Whether these methods of a library's class, or else all, are those that its file gives it, or lightcoco's."""
    methods = [value for value in (getattr(cls, name) for name in names or vars(cls)) if callable(value)]
    return cls.__module__ == module.__name__ and all(
        type(method) is FunctionType and (method.__globals__ is vars(module) or package_of(method) == "lightcoco")
        for method in methods
    )
