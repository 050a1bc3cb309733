"""Reading a stretch of an array as whole, valid records, or saying what is wrong with it."""

from __future__ import annotations

import json
import os
import re
from typing import NamedTuple

import numpy as np

from lightcoco import _kernel
from lightcoco._base.errors import shown
from lightcoco._convert import limits
from lightcoco._convert.limits import Fault
from lightcoco._kernel.layout import ROW, Ending, Role

WHITESPACE = b" \t\r\n"
_LONGEST_TOKEN = len("\\ud83d\\ude00")  # other than a number
_CONTEXT = 20  # bytes that an error shows on each side of a fault
_OVERHANG = 1 << 16  # read past a chunk's stop, for the record that crosses it
_LOOK_BACK = 256  # read before a chunk's start, for the end of the record before it
_GUESSES = 1000  # of where a chunk's first record starts, before giving up
_BETWEEN_RECORDS = {True: re.compile(rb"\}[ \t\r\n]*,[ \t\r\n]*\{"), False: re.compile(rb"\}[ \t\r\n]*\{")}


class Elements(NamedTuple):
    """What is scanned: an array's elements, or values that follow one another to the file's end, as JSON Lines."""

    path: str
    in_array: bool
    role: Role
    keys: tuple[str, ...]


class Chunk:
    """What one call of the kernel's `scan` gave. Its offsets count from `offset` of the file."""

    def __init__(self, elements: Elements, text: bytes, offset: int, start: int, stop: int, is_last: bool) -> None:
        self.elements, self.text, self.offset = elements, text, offset
        scanned = _kernel.backend.scan(text, start - offset, stop - offset, elements.in_array, is_last, *elements[2:])
        self.ending, self.next, self.fault_at, spans, rows, self.packed, self.spelled_keys, key_counts = scanned
        self.spans = np.frombuffer(spans, np.int64).reshape(-1, 2)
        self.rows = np.frombuffer(bytearray(rows), ROW)
        self.key_counts = np.frombuffer(key_counts, np.int64)

    def record_text(self, index: int) -> bytes:
        start, end = self.spans[index].tolist()
        return self.text[start:end]


def read_chunk(elements: Elements, start: int, stop: int) -> Chunk:
    """The element that is known to be at `start`, and those that start before `stop`.

    It ends sooner at one that is invalid or very long. The next call starts there, and raises a Fault or reads more.
    """
    size = stop - start + _OVERHANG
    while True:
        text = _read(elements.path, start, size)
        chunk = Chunk(elements, text, start, start, stop, is_last=len(text) < size)
        if len(chunk.spans):
            break
        # A fault in the last token may only mean that the read stopped inside it. Numbers can be of any length.
        at, is_cut = start + chunk.next, chunk.fault_at >= len(text.rstrip(b"0123456789.eE+-")) - _LONGEST_TOKEN
        if chunk.ending == Ending.TOO_DEEP:
            raise Fault(at, limits.TOO_DEEP, 0)
        if len(text) < size or not is_cut:
            end = chunk.fault_at + _OVERHANG
            raise _syntax_fault(text[chunk.next : end], at, len(text) < min(size, end))
        if size > limits.RECORD_BYTES:
            raise Fault(at, limits.TOO_LARGE, 0)
        size = min(size * 4, limits.RECORD_BYTES + _OVERHANG)
    for index in np.flatnonzero(np.diff(chunk.spans) > limits.RECORD_BYTES)[:1].tolist():
        raise Fault(start + int(chunk.spans[index, 0]), limits.TOO_LARGE, index)
    return chunk


def guess_chunk(elements: Elements, low: int, stop: int) -> Chunk | None:
    """As `read_chunk`, but from a guess of where the first element after `low` starts. The caller must check it."""
    offset = max(low - _LOOK_BACK, 0)
    size = stop + _OVERHANG - offset
    text, at = _read(elements.path, offset, size), 0
    for _ in range(_GUESSES):
        match = _BETWEEN_RECORDS[elements.in_array].search(text, at, stop - offset)
        if match is None:
            break
        at = match.end()
        if (start := offset + at - 1) >= low:
            chunk = Chunk(elements, text, offset, start, stop, is_last=len(text) < size)
            # A guess inside a record, such as in its list of segments, soon runs into that list's end.
            if len(chunk.spans) and chunk.next - at >= (stop - start) // 4:
                return chunk if np.diff(chunk.spans).max() <= limits.RECORD_BYTES else None
            at = max(at, chunk.next - 1)
    return None


def _read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)


def _syntax_fault(text: bytes, offset: int, is_last_text: bool) -> Fault:
    """Put into words why the scanner stopped. Python's `json` defines what is valid, because pycocotools uses it.

    `text` lies at `offset` of the file, and starts with an element that is invalid or has a wrong byte after it.
    """

    def fault(position: int, problem: str) -> Fault:
        near = text[max(position - _CONTEXT, 0) : position + _CONTEXT].decode(errors="replace")
        return Fault(offset + position, f"invalid JSON: {problem} near {shown(near)}. Correct the file there", 0)

    ends_early = Fault(offset + len(text), limits.ENDS_EARLY, 0)
    letters = text.decode("latin-1")  # a letter for each byte, so that positions are offsets
    try:
        end = json.JSONDecoder().raw_decode(letters)[1]
        position = len(text) - len(text[end:].lstrip(WHITESPACE))
        problem = "a } closes an array" if letters[position : position + 1] == "}" else "a comma is missing"
        is_cut = not text[end:].rstrip(WHITESPACE).strip(b".eE+-")
    except json.JSONDecodeError as error:
        position, problem = error.pos, error.msg.replace(" starting at", "")
        if letters[:1] in ("]", ","):
            problem = "a value is missing, as after a trailing comma,"
        rest = letters[position:].rstrip()
        is_cut = error.msg.startswith("Unterminated") or (len(rest) <= _LONGEST_TOKEN and not set(rest) & set("]},"))
        position = len(text) if error.msg.startswith("Unterminated") else position
    except ValueError:
        return Fault(offset, "an integer has more digits than Python reads. Write it as a string", 0)
    try:
        text[:position].decode()
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":
            cause = f"byte {text[error.start]:#x} is not UTF-8. Save the file as UTF-8, for example with iconv"
            return Fault(offset + error.start, cause, 0)
    return ends_early if is_cut and is_last_text else fault(position, problem)
