"""Passing `isinstance(x, list)` without being a list.

A real subclass with empty storage would look empty to C code, silently. This way, Python code takes the branch that it
took before, and C code that needs the real thing raises.
"""

from __future__ import annotations

from typing import Any


def disguise(kind: type) -> Any:
    """A value for `__class__`. Errors such as json's print its name, so the name says what to do."""
    name = f"mapped {kind.__name__} (from lightcoco: pass {kind.__name__}(it) where a real one is needed)"
    named = type(name, (kind,), {"__new__": lambda cls, *values, **names: kind(*values, **names)})
    return property(lambda self: named)
