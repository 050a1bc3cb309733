"""Putting into words why the scanner stopped. Python's `json` defines what is valid, because pycocotools uses it."""

from __future__ import annotations

import json

from lightcoco._base.errors import shown
from lightcoco._convert import limits
from lightcoco._convert.limits import Fault

WHITESPACE = b" \t\r\n"
_CONTEXT = 20
LONGEST_TOKEN = len("\\ud83d\\ude00")  # other than a number


def syntax_fault(text: bytes, offset: int, is_last_text: bool, record: int | None = None) -> Fault:
    """`text` lies at `offset` of the file, and starts with an element that is invalid or has a wrong byte after it."""

    def fault(position: int, problem: str) -> Fault:
        near = text[max(position - _CONTEXT, 0) : position + _CONTEXT].decode(errors="replace")
        return Fault(offset + position, f"invalid JSON: {problem} near {shown(near)}. Correct the file there", record)

    ends_early = Fault(offset + len(text), limits.ENDS_EARLY, record)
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
        is_cut = error.msg.startswith("Unterminated") or (len(rest) <= LONGEST_TOKEN and not set(rest) & set("]},"))
        position = len(text) if error.msg.startswith("Unterminated") else position
    except ValueError:
        return Fault(offset, "an integer has more digits than Python reads. Write it as a string", record)
    try:
        text[:position].decode()
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":
            cause = f"byte {text[error.start]:#x} is not UTF-8. Save the file as UTF-8, for example with iconv"
            return Fault(offset + error.start, cause, record)
    return ends_early if is_cut and is_last_text else fault(position, problem)
