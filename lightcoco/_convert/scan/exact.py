"""Valid JSON that the fast parsers refuse or alter, and the wording of syntax errors.

The standard library's parser defines what a file means, because pycocotools uses it.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import orjson

from lightcoco._base.errors import shown
from lightcoco._convert import limits
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan import structure
from lightcoco._store.ids import INT64

_LONG_NUMBER = 19  # digits of 2**63


def parse_exactly(text: bytes, offset: int, record: int | None = None) -> tuple[Any, bool]:
    """The value at `offset` of the file, and whether only the standard library reads it right."""
    odd: list[float] = []

    def integer(digits: str) -> int:
        if (value := int(digits)) not in INT64:
            odd.append(value)
        return value

    def real(digits: str) -> float:
        if not math.isfinite(value := float(digits)):
            odd.append(value)
        return value

    try:
        value = json.loads(text.decode(), parse_int=integer, parse_float=real, parse_constant=real)
    except ValueError as error:
        raise syntax_fault(error, text, offset, record) from None
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return value, True
    return value, bool(odd)


def syntax_fault(error: ValueError, text: bytes, offset: int, record: int | None) -> Fault:
    if isinstance(error, UnicodeDecodeError):
        cause = f"byte {text[error.start]:#x} is not UTF-8. Save the file as UTF-8, for example with iconv"
        return Fault(offset + error.start, cause, record)
    if not isinstance(error, json.JSONDecodeError):
        return Fault(offset, "an integer has more digits than Python reads. Write it as a string", record)
    position = len(error.doc[: error.pos].encode())
    if not text.strip(structure.WHITESPACE):
        problem = "a value is missing, as after a trailing comma"
    else:
        problem = "a comma is missing" if error.msg == "Extra data" else error.msg.replace(" starting at", "")
        problem += f" near {shown(error.doc[max(error.pos - 20, 0) : error.pos + 20])}"
    return Fault(offset + position, f"invalid JSON: {problem}. Correct the file there", record)


def unfinished_fault(text: bytes, offset: int, at_end: bool, record: int | None) -> Fault:
    """Why a value does not end within `text`: a syntax error in it, the file's end, or its size."""
    head = text[: limits.MIB]  # parsing more could take many times its size in memory
    try:
        json.loads(head.decode(errors="replace"))
    except json.JSONDecodeError as error:
        cut_off = error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip()) - len("-Infinity")
        if not cut_off:
            return syntax_fault(error, head, offset, record)
    except ValueError as error:
        return syntax_fault(error, head, offset, record)
    return Fault(offset + len(text), limits.ENDS_EARLY, record) if at_end else Fault(offset, limits.TOO_LARGE, record)


def suspects(text: bytes | bytearray, starts: np.ndarray) -> list[int]:
    """The records that may need `parse_exactly` or be nested too deep. Skipping a field checks neither."""
    data = np.frombuffer(text, np.uint8)
    found = [np.empty(0, np.int64)]
    for low, piece in structure.cache_sized(data, overlap=_LONG_NUMBER + 1):
        digit = piece - ord("0") < 10
        found += [low + hits for hits in (_long_numbers(piece, digit), _large_exponents(piece, digit)) if len(hits)]
    if b"\\" in text:
        escapes = np.flatnonzero(data[:-2] == ord("\\"))
        found.append(escapes[(data[escapes + 1] == ord("u")) & (data[escapes + 2] | 0x20 == ord("d"))])
    if not text.isascii():
        try:
            text.decode()
        except UnicodeDecodeError as error:
            found.append(np.array([error.start]))
    (bracketed,) = np.nonzero(structure.totals(data, starts, structure.is_opener) > limits.NESTING)
    owners = np.searchsorted(starts, np.concatenate(found), side="right") - 1
    return sorted({*np.maximum(owners, 0).tolist(), *bracketed.tolist()})


def _long_numbers(piece: np.ndarray, digit: np.ndarray) -> np.ndarray:
    # A long number covers four aligned words of four digits in a row, which most text rules out quickly.
    words = digit[: len(digit) // 4 * 4].view(np.uint32) == 0x01010101
    if not (words[:-3] & words[1:-2] & words[2:-1] & words[3:]).any():
        return np.empty(0, np.int64)
    run = digit
    for shift in (1, 2, 4, 8, _LONG_NUMBER - 16):
        run = run[:-shift] & run[shift:]
    hits = np.flatnonzero(run[1:])
    return hits[~digit[hits] & (piece[hits] != ord("."))] + 1  # a long fraction is read right


def _large_exponents(piece: np.ndarray, digit: np.ndarray) -> np.ndarray:
    exponents = digit[:-5] & (piece[1:-4] | 0x20 == ord("e"))
    if not exponents.any():
        return np.empty(0, np.int64)
    hits = np.flatnonzero(exponents)
    first = hits + 2 + (piece[hits + 2] == ord("+"))
    return hits[digit[first] & digit[first + 1] & digit[first + 2]]
