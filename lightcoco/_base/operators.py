"""Which operator a frame is carrying out, where Python does not tell the method that it calls."""

from __future__ import annotations

import dis
import operator
from types import FrameType

_INSTRUCTIONS = {"BINARY_ADD": "+", "INPLACE_ADD": "+=", "BINARY_MULTIPLY": "*", "INPLACE_MULTIPLY": "*="}
_BINARY_OP_ARGUMENTS = {0: "+", 13: "+=", 5: "*", 18: "*="}  # from Python 3.11 on, one instruction does them all


def operator_in(frame: FrameType) -> str | None:
    """One of + += * *=, or None."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    name = dis.opname[operation]
    return _BINARY_OP_ARGUMENTS.get(argument) if name == "BINARY_OP" else _INSTRUCTIONS.get(name)


def adds_in_place(frame: FrameType) -> bool:
    """Python asks `lazy.__radd__` even for `real += lazy`. It must decline then, or the real list is not extended."""
    if symbol := operator_in(frame):
        return symbol == "+="
    # A function in C is adding, such as `sum` or `operator.iadd`, and it has no frame of its own.
    return "iadd" in frame.f_code.co_names or any(each is operator.iadd for each in frame.f_locals.values())
