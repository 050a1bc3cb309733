"""Ids as integers that agree exactly when Python's dict would join the ids."""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np
import xxhash

INT64 = range(-(2**63), 2**63)


def hashed(data: bytes | memoryview) -> tuple[int, int]:
    """A (key, check) pair. The check is never 0, which tells it from an integer's pair."""
    key, check = struct.unpack(">qq", xxhash.xxh3_128_digest(data))
    return key, check | 1


def identity(value: object) -> tuple[int, int] | None:
    """The (key, check) pair of an id, or None for a value that cannot be one.

    `1`, `1.0` and `True` give (1, 0); `"1"` gives a hash.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and int(value) in INT64:
        return int(value), 0
    if isinstance(value, str):
        return hashed(b"s" + value.encode("utf-8", "surrogatepass"))
    if value is None or isinstance(value, (int, float)):
        return hashed(b"n" + repr(value).encode())
    return None


def respelled(key: Any) -> Any:
    """An id in quotes as a number, and a number in quotes. Any other value stays."""
    if isinstance(key, str):
        return int(key) if re.fullmatch(r"\s*-?[0-9]{1,99}\s*", key, re.ASCII) else key
    return str(key) if type(key) is int else key
