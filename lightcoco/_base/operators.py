"""Operators that give a stand-in's user the result that a real list or dict would."""

from __future__ import annotations

import dis
import sys
from collections.abc import KeysView, Set
from types import FrameType
from typing import Any, Callable

_INSTRUCTIONS = {"BINARY_ADD": "+", "INPLACE_ADD": "+=", "BINARY_MULTIPLY": "*", "INPLACE_MULTIPLY": "*="}
_BINARY_OP_ARGUMENTS = {0: "+", 13: "+=", 5: "*", 18: "*="}  # from Python 3.11 on, one instruction does them all
_IN_PLACE_ADDERS = {"iadd", "__iadd__"}
_ADDERS = {"sum", "add", "__add__", *_IN_PLACE_ADDERS}


def operator_in(frame: FrameType) -> str | None:
    """Which of + += * *= the frame is carrying out. Python does not tell the method that it calls."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    name = dis.opname[operation]
    return _BINARY_OP_ARGUMENTS.get(argument) if name == "BINARY_OP" else _INSTRUCTIONS.get(name)


def adds_in_place(frame: FrameType) -> bool:
    """Whether the frame is at `real += lazy`. Python asks `lazy.__radd__` even then, which must decline."""
    if symbol := operator_in(frame):
        return symbol == "+="
    # A function in C is adding, and has no frame. Take it for the one that the caller named last.
    if _IN_PLACE_ADDERS.isdisjoint(frame.f_code.co_names):
        return False
    before = (step for step in dis.get_instructions(frame.f_code) if step.offset < frame.f_lasti)
    named = [step.argval for step in before if step.opcode in dis.hasname and step.argval in _ADDERS]
    return bool(named) and named[-1] in _IN_PLACE_ADDERS


def _on_real_keys(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        return getattr(_real(self), name)(_real(other))

    return method


def _real(value: Any) -> Any:
    return dict.fromkeys(value).keys() if isinstance(value, Keys) else value


class Keys(KeysView):
    """A set's order follows from how it was made, so these make theirs as a real dict's keys do."""

    __sub__, __rsub__ = _on_real_keys("__sub__"), _on_real_keys("__rsub__")
    __or__, __ror__ = _on_real_keys("__or__"), _on_real_keys("__ror__")
    __xor__, __rxor__ = _on_real_keys("__xor__"), _on_real_keys("__rxor__")

    def __and__(self, other: Any) -> Any:
        return super().__and__(other) if self._is_only_looked_up(other) else _real(self) & _real(other)

    def __rand__(self, other: Any) -> Any:
        return super().__and__(other) if self._is_only_looked_up(other) else _real(self).__rand__(_real(other))

    def _is_only_looked_up(self, other: Any) -> bool:
        """From 3.9 on, & walks `other` unless that is a set at least as large. So does the inherited method."""
        return sys.version_info >= (3, 9) and not (isinstance(other, Set) and len(other) >= len(self))
