"""The few loops that decide the speed: compiled from c/, or else the plain Python that they must equal.

plain.py      each function in Python, which also says what it does. The stand-ins' twins are in _containers
layout.py     the constants that Python and C share
reference.py  a short reader of packed records, which the format's documentation prints

In c/, module.c gathers the functions that the other files list, and kernel.h has what those files share.

converting    scan.c > pack.c > numbers.c, avx2.c; facts.c     packed.h has the encoding
reading       read.c > unpack.c, json.c; curves.c
json.load     load.c > pack.c, unpack.c > equal.h
stand-ins     lookup.c > keeper.c > flat.c, edits.c, equal.h
moving        move.c
"""

from __future__ import annotations

import json
from importlib import import_module
from typing import Any

import orjson

try:
    backend: Any = import_module("lightcoco._kernel._native")
except ImportError:  # installed without a compiler
    backend = import_module("lightcoco._kernel.plain")

_AS_JSON_DOES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


def is_compiled() -> bool:
    return backend.__name__ == "lightcoco._kernel._native"


def dumps(value: Any) -> bytes:
    """ASCII JSON that `json.loads` reads back equal. pycocotools reads files in the locale's encoding."""
    try:
        text = orjson.dumps(value, option=_AS_JSON_DOES)
        if text.isascii() and b"null" not in text:  # orjson writes NaN as null
            return bytes(memoryview(text))  # its own result holds on to kilobytes of spare room
    except orjson.JSONEncodeError:
        pass
    return json.dumps(value).encode()
